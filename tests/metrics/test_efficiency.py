"""What a request takes, and what each figure was measured with."""

import random
from dataclasses import replace

import pytest

from helmray.records import Completion
from tests.metrics.scoring import asked, rows, table, values

DENOISED = "inference_denoised_runtime"


def request(number, prompt_tokens, output_tokens, **response):
    query, reply = asked(number, [], Completion("x" * output_tokens, ["x"] * output_tokens), **response)
    return replace(query, num_prompt_tokens=prompt_tokens), reply


def test_batching_changes_the_amortized_time_and_not_the_denoised_one():
    profile = {"prompt_tokens": [1, 101], "prompt_seconds": [0.1, 1.1], "seconds_per_output_token": 0.2}
    for size in (1, 8):
        batch = [request(0, 51, 4, batch_time=4.0, batch_size=size, hardware="H100")]
        found = rows(table(batch, model={"profiles": {"H100": profile}}))
        assert (found[DENOISED]["value"], found[DENOISED]["measured_with"]) == (pytest.approx(0.6 + 3 * 0.2), "H100")
        assert (found["inference_runtime"]["value"], found["inference_amortized_runtime"]["value"]) == (4, 4 / size)


def test_a_batch_with_no_profile_gives_no_denoised_runtime():
    found = rows(table([request(0, 10, 1, batch_time=4.0, batch_size=8, hardware="H100")]))[DENOISED]
    assert (found["value"], found["missing_reason"]) == (None, "no timings of lone requests were recorded")


def test_an_apis_denoised_runtime_is_its_latency_without_the_queueing():
    draw, requests, quiet = random.Random(0), [], []
    for number in range(400):
        prompt, output = draw.randrange(10, 2000), draw.randrange(1, 50)
        quiet.append(0.2 + 0.0001 * prompt + 0.02 * (output - 1))
        noise = draw.choice([0, 0, draw.expovariate(2), 30])
        requests.append(request(number, prompt, output, batch_time=quiet[-1] + noise, hardware="api.test"))
    found = rows(table([*requests, (request(400, 1, 1)[0], None)]))
    assert found[DENOISED]["value"] == pytest.approx(sum(quiet) / 400, rel=1e-3)
    assert (found[DENOISED]["n"], found[DENOISED]["measured_with"]) == (400, "api.test, fitted to observed latency")
    assert found["inference_runtime"]["value"] > 5


def test_a_reply_without_tokens_is_counted_as_its_server_counts_it():
    reply = asked(0, [], Completion("Yes indeed"), batch_time=0.7, prompt_tokens=12, completion_tokens=2, cost=0.01)
    found = values([reply])
    names = ("num_prompt_tokens", "num_output_tokens", "inference_cost", DENOISED)
    assert [found[name] for name in names] == pytest.approx([12, 2, 0.01, 0.7])


def test_what_is_not_known_is_null_with_a_reason():
    found = rows(table([asked(0, [], Completion("Yes"))]))
    for name in ("num_prompt_tokens", "num_output_tokens", "inference_cost", "training_co2_cost", DENOISED):
        assert found[name]["value"] is None
        assert found[name]["missing_reason"]


def test_training_costs_come_from_the_models_facts():
    found = values([request(0, 1, 1)], model={"training_energy_mwh": 1287.1, "training_co2_tonnes": 552.2})
    assert (found["training_energy_cost"], found["training_co2_cost"]) == (1287.1, 552.2)


DAVINCI = {
    "imported": True,
    "helm_runtimes": {
        "denoised": {
            "runtime_per_output_token": 0.03,
            "runtime_for_prompt_tokens": {"1": 0.03, "512": 0.045, "256": 9},
            "overhead": 0.183,
        },
        "idealized": {"runtime_per_output_token": 0.081, "runtime_for_prompt_tokens": {"320": 0.134, "1024": 9}},
    },
}


def test_an_imported_run_gets_helms_estimates():
    found = rows(table([request(0, 300, 5, batch_time=9.0)], model=DAVINCI))
    assert found[DENOISED]["value"] == pytest.approx(0.329367, abs=1e-6)
    assert found["inference_idealized_runtime"]["value"] == pytest.approx(0.449625)
    assert found[DENOISED]["measured_with"] == "HELM's timing tables"
    assert values([request(0, 1024, 0)], model=DAVINCI)[DENOISED] == pytest.approx(2 * 0.045 + 0.183)


def test_an_imported_batch_is_shared_among_its_requests_as_in_helm():
    found = rows(table([request(0, 300, 5, batch_time=8.0, batch_size=4)], model=DAVINCI))[DENOISED]
    assert (found["value"], found["measured_with"]) == (2, "HELM's batch times over their batch sizes")


def test_an_imported_run_without_tables_gets_no_fit_of_its_own():
    assert values([request(0, 300, 5, batch_time=9.0)], model={"imported": True})[DENOISED] is None
