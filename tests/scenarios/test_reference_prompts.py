"""Every request equals the one that crfm-helm 0.5.16 makes of the same data."""

from dataclasses import replace

import pytest

from helmray.data import DataFolder
from helmray.helm_files.entries import resolve_entry
from tests.shared import REFERENCE, UPSTREAM, gpt2_window, read_gzipped, reference_index, require_shared

RUNS = reference_index("prompts")


def as_reference_row(query):
    instance, request = query.instance, query.request
    return {
        "instance_id": instance.id,
        "split": instance.split,
        "sub_split": instance.sub_split,
        "trial": query.trial,
        "perturbation": instance.perturbation,
        "reference_index": query.reference_index,
        "request_mode": query.mode,
        "prompt": request.prompt,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "num_completions": request.num_completions,
        "stop_sequences": list(request.stop_sequences),
        "echo": request.echo,
    }


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_requests_equal_helms(run):
    require_shared()
    [task] = resolve_entry(run["entry"])
    adapter = replace(
        task.adapter, max_eval_instances=run["max_eval_instances"], num_train_trials=run["num_train_trials"]
    )
    shards = replace(task, adapter=adapter).queries(DataFolder(UPSTREAM), gpt2_window())
    rows = sorted((as_reference_row(query) for shard in shards for query in shard), key=lambda row: row["trial"])

    expected = read_gzipped(REFERENCE / "prompts" / run["file"])
    assert task.scenario.name == run["group"]
    assert len(rows) == len(expected)
    for row, expected_row in zip(rows, expected, strict=True):
        assert row == expected_row
