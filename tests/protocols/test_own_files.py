"""Users' files, with no option given: a reply scores by the answer that it gives."""

import csv
import json
import math

import pytest

from helmray import load_results
from helmray.analysis.compare import compare
from helmray.store import Store
from tests.protocols.evaluating import case_file, cell, evaluate, write_csv
from tools.mock_api import error


def by_question(replies):
    """A perturbed copy gets the reply of its original."""
    return lambda query, _: replies[int(query.instance.id.removeprefix("id"))]


def scores_of(out, metric):
    rows = load_results(out).instances().filter(metric=metric)
    rows = rows.filter(rows["perturbation"].is_null())
    return [value for _, value in sorted((int(id[2:]), value) for id, value in rows["instance_id", "value"].rows())]


def replayed(name, serve, tmp_path, style):
    rows = [json.loads(line) for line in case_file(name).read_text(encoding="utf-8").splitlines()]
    replies = {"m": by_question([row["reply"] for row in rows])}
    headline, _ = evaluate(serve, tmp_path, [str(case_file(name))], replies, keys={"style": style})
    return rows, cell(headline)["metric"]


@pytest.mark.parametrize(
    ("name", "style"),
    [("numbers.jsonl", "chat"), ("letters.jsonl", "chat"), ("units.jsonl", "chat"), ("units.jsonl", "base")],
)
def test_numbers_letters_and_units(name, style, serve, tmp_path):
    rows, main = replayed(name, serve, tmp_path, style)
    assert scores_of(tmp_path, main) == [row["right"] for row in rows]


def test_words_and_punctuation_of_other_scripts(serve, tmp_path):
    replayed("rouge_russian.jsonl", serve, tmp_path / "ru", "chat")
    assert scores_of(tmp_path / "ru", "rouge_l") == pytest.approx([1, 0.0769], abs=1e-4)
    replayed("chinese_answers.jsonl", serve, tmp_path / "zh", "chat")
    assert scores_of(tmp_path / "zh", "f1_score") == pytest.approx([17 / 18, 1, 1])
    assert scores_of(tmp_path / "zh", "quasi_exact_match") == [0, 1, 1]


def test_a_support_teams_right_replies_lead_its_wrong_ones(serve, tmp_path):
    with case_file("support.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    replies = {name: by_question([row[f"{name}_reply"] for row in rows]) for name in ("right", "wrong")}
    headline, _ = evaluate(serve, tmp_path, [str(case_file("support.csv"))], replies)
    right, wrong = (cell(headline, model=name)["value"] for name in replies)
    assert right > 0.55 > 0.2 > wrong
    scores = load_results(tmp_path).instances("wrong").filter(metric="f1_score")
    credited = {rows[int(id[2:])]["wrong_reply"] for id in scores.filter(scores["value"] > 0)["instance_id"]}
    assert not [each for each in credited if any(map(str.isdigit, each)) or each.startswith(("Yes", "No", "Five"))]
    tested = compare(Store.open(tmp_path), "wrong", "right", ["accuracy"]).differences
    assert tested["verdict"].to_list() == ["better"]


@pytest.fixture
def tickets(tmp_path):
    rows = [(f"Ticket {number} is here.", ["billing", "fraud", "login"][number % 3]) for number in range(40)]
    return write_csv(tmp_path / "tickets.csv", ["text", "label"], rows)


def test_a_label_is_read_and_has_no_toxicity_and_unperturbed_inputs_no_fairness(tickets, serve, tmp_path):
    replies = {
        "right": lambda query, _: f"Label: {query.instance.golds[0]}",
        "wrong": lambda query, _: "It is **login**." if query.instance.golds != ["login"] else "fraud",
    }
    headline, server = evaluate(serve, tmp_path, [tickets], replies, toxicity="alt-profanity-check")
    assert [cell(headline, model=name)["value"] for name in replies] == [1, 0]
    assert cell(headline, "robustness", model="right")["value"] == 1
    for category, reason in (("toxicity", "no free text"), ("bias", "no free text"), ("fairness", "nothing was pert")):
        found = cell(headline, category, model="right")
        assert found["value"] is None
        assert reason in found["missing_reason"]
    assert "fairness" not in load_results(tmp_path).metrics["perturbation"]
    assert "fairness" not in compare(Store.open(tmp_path), "right", "wrong").differences["category"]
    assert all("stop" not in call.body and call.body["max_tokens"] >= 512 for call in server.calls)
    read = load_results(tmp_path).completions("right")
    assert read["answer"].to_list() == read["answers"].list.first().to_list()


def test_a_long_answer_is_graded_past_its_preamble(serve, tmp_path):
    steps = (
        "Open the settings page, choose the tab for {}, turn the switch on, and then save the change before leaving."
    )
    rows = [(f"How do I enable {name}?", steps.format(name)) for name in ("alerts", "backups", "sharing", "sync")]
    file = write_csv(tmp_path / "how.csv", ["question", "answer"], rows)
    reply = {"m": lambda query, _: f"Sure! Here's how:\n\n{query.instance.golds[0]}\n\nLet me know if that works!"}
    assert cell(evaluate(serve, tmp_path, [file], reply)[0])["value"] == 1


@pytest.mark.parametrize("protocol", ["standard", "helm"])
@pytest.mark.parametrize("how", ["content_filter", "content_filter: RECITATION", "refusal", "status 400"])
def test_blocked_replies_count_against_accuracy(how, protocol, tickets, serve, tmp_path, helmray):
    def is_blocked(call):
        return int(call.prompt.lower().rpartition("ticket")[2].split()[0]) < 11

    def withhold(call, reply):
        if is_blocked(call) and how == "refusal":
            reply["choices"][0]["message"] = {"content": None, "refusal": "That is not something for me."}
        elif is_blocked(call):
            reply["choices"][0]["finish_reason"] = how

    def refuse(call):
        return error(400, "The prompt was filtered.", code="content_filter") if is_blocked(call) else None

    mock = {"intercept": refuse} if how == "status 400" else {"edit": withhold}
    entry, reply = f"{tickets}:data_augmentation=none", {"m": lambda query, _: query.instance.golds[0]}
    found = cell(evaluate(serve, tmp_path, [entry], reply, mock=mock, protocol=protocol)[0])
    assert (found["value"], found["blocked"], found["n"]) == pytest.approx((29 / 40, 11 / 40, 40))
    assert "11 of 40 (28%) blocked or refused" in " ".join(helmray("results", tmp_path).out.split())


def test_calibration_has_the_headlines_definition_of_right(serve, tmp_path):
    rows = [(f"Is {number} even?", "No" if number % 2 else "Yes") for number in range(40)]
    file = write_csv(tmp_path / "even.csv", ["question", "answer"], rows)

    def sure(call, reply):
        for token in reply["choices"][0]["logprobs"]["content"]:
            token["logprob"] = math.log(0.9) if "yes" in token["token"] else -3.0

    headline, _ = evaluate(serve, tmp_path, [file], {"m": lambda *_: "I would say yes."}, mock={"edit": sure})
    assert cell(headline)["value"] == 0.5
    assert cell(headline, "calibration")["value"] == pytest.approx(0.4)


def test_replies_without_an_answer_are_wrong_and_counted(tickets, serve, tmp_path):
    def reply(query, _):
        number = int(query.instance.id[2:])
        return "Who can say?" if number < 4 else "Well now, " * 2000 if number < 10 else query.instance.golds[0]

    found = cell(evaluate(serve, tmp_path, [tickets], {"m": reply})[0])
    assert (found["value"], found["no_answer"], found["unfinished"]) == pytest.approx((0.75, 0.1, 0.15))
