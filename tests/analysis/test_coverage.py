"""`helmray coverage`: the grid, its percentages, and the reasons for its blanks."""

import json

import pytest

from helmray.pipeline.publish import publish
from helmray.store import Store
from helmray.store.runs import Skip
from tests.analysis.made import add_run, add_skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    store = Store.open(folder := tmp_path_factory.mktemp("coverage"), create=True)
    add_run(store, "a", "10", perturbed="11")
    add_run(store, "a", "1x", scenario="gsm")
    add_run(store, "a", "xx", scenario="imdb")
    add_run(store, "b", "10")
    add_skip(store, "b", "hellaswag", Skip("unsupported", "it gives no likelihoods"))
    add_skip(store, "b", "quac", Skip("no data", "the host is down"))
    add_run(store, "c", "10", scenario="my_quiz")
    publish(store)
    return folder


@pytest.fixture
def table(helmray, folder):
    return lambda *arguments: json.loads(helmray("coverage", folder, *arguments, "--format", "json").out)


def test_every_blank_has_its_reason(table):
    grid = {(row["model"], row["scenario"]): row for row in table()}
    assert len(grid) == 3 * 43
    assert {key: row["complete"] for key, row in grid.items() if row["covered"]} == {
        ("a", "boolq"): True, ("a", "gsm"): False, ("b", "boolq"): True, ("c", "my_quiz"): True,
    }  # fmt: skip
    assert {key: row["missing_kind"] for key, row in grid.items() if row["missing_kind"] not in (None, "not run")} == {
        ("a", "imdb"): "failed", ("b", "hellaswag"): "unsupported", ("b", "quac"): "no data",
    }  # fmt: skip
    assert all(row["missing_reason"] for row in grid.values() if not row["covered"])


def test_the_shares_of_scenarios_metrics_and_pairs(table):
    shares = [(row["kind"], row["covered"], row["total"]) for row in table("--show", "shares")]
    assert shares == [("core", 2, 48), ("targeted", 1, 78), ("extra", 1, 3)]
    pairs = table("--show", "metrics")
    assert len(pairs) == 112
    measured = {(row["scenario"], row["category"]): row["models"] for row in pairs if row["measured"]}
    assert measured == {("boolq", "accuracy"): 2, ("boolq", "calibration"): 2, ("boolq", "robustness"): 1}
    shared = [(row["model_a"], row["model_b"], row["shared"]) for row in table("--show", "pairs")]
    assert shared == [("a", "c", 0), ("b", "c", 0), ("a", "b", 1)]


@pytest.mark.parametrize(
    "text", ["Model,BoolQ,XSUM,QuAC\na,x,0.2,\nc,no,yes,-\n", "model,scenario\na,boolq\na,XSUM\nc,summarization_xsum\n"]
)
def test_before_and_after(helmray, table, folder, tmp_path, text):
    (tmp_path / "papers.csv").write_text(text)
    core = table("--show", "shares", "--before", "papers.csv")[0]
    assert (core["share_before"], core["share_after"]) == pytest.approx((3 / 48, 4 / 48))
    assert "Before: 6.2%. After, counting both: 8.3%" in helmray("coverage", folder, "--before", "papers.csv").out


def test_the_terminal_shows_the_grid_and_calls_out_models_with_nothing_in_common(helmray, folder):
    shown = helmray("coverage", folder).out
    assert "b      ■ · u · · · · · · · · d · · · ·  6%" in shown
    assert "No data: b on quac: the host is down" in shown
    assert "No scenario in common: a and c; b and c." in shown
    assert max(map(len, shown.splitlines())) <= 100
