"""Correlations, Pareto fronts, the targeted evaluations and the gaps between groups."""

import json

import numpy as np
import polars as pl
import pytest

from helmray.analysis.disparities import GROUP_SCORES, gaps, group_scores
from helmray.analysis.tradeoffs import _OWN_METRICS, correlations, overall_fronts, pareto_fronts, targeted
from helmray.analysis.win_rates import win_rates
from helmray.metrics.registry import metrics
from helmray.pipeline.publish import publish
from helmray.scenarios.registry import scenarios
from tests.analysis.made import add_run, cell, cells

POINTS = {"best": (0.9, 5.0), "slow": (0.7, 6.0), "quick": (0.6, 1.0), "twin": (0.6, 1.0), "worse": (0.5, 1.0)}
TIMED = {"category": "efficiency", "metric": "seconds", "lower_is_better": True}
TABLE = cells(
    *(cell(name, "s", accuracy) for name, (accuracy, _) in POINTS.items()),
    *(cell(name, "s", seconds, instrument="laptop", **TIMED) for name, (_, seconds) in POINTS.items()),
    cell("elsewhere", "s", 0.95),
    cell("elsewhere", "s", 0.1, instrument="cluster", **TIMED),
)


def test_correlations_are_pearsons_across_comparable_models():
    expected = np.corrcoef(np.array(list(POINTS.values())).T)[0, 1]
    assert correlations(TABLE).rows() == [("s", "accuracy", "efficiency", pytest.approx(expected), 5)]


def test_the_front_has_the_models_that_nothing_comparable_beats_on_both():
    for fronts in (pareto_fronts(TABLE), overall_fronts(win_rates(TABLE))):
        assert set(fronts.filter("on_front")["model"]) == {"best", "quick", "twin"}


def test_each_targeted_scenario_has_metrics_that_exist():
    assert {name for names in _OWN_METRICS.values() for name in names} <= set(metrics())
    assert all(each.main_metric or name in _OWN_METRICS for name, each in scenarios().items() if each.evaluation)


def test_targeted_evaluations_show_their_scenarios_own_metrics(store):
    add_run(store, "a", "1110", scenario="mmlu")
    add_run(store, "a", "10", scenario="boolq")
    add_run(store, "a", "10", scenario="bold", main_metric=None, scorers=["toxicity"], options={"toxicity": "none"})
    found = targeted(store)
    assert found.select("evaluation", "metric", "value").rows()[:2] == [
        ("knowledge", "exact_match", 0.75),
        ("toxicity", "toxic_frac", None),
    ]
    assert set(found["scenario"]) == {"mmlu", "bold"}


def test_gaps_between_demographic_subsets_and_between_a_files_groups(helmray, store):
    for group, marks in (("all", "00"), ("black", "1" * 10 + "0" * 30), ("white", "1" * 36 + "0" * 4)):
        facts = {"entry": f"civil_comments:demographic={group}", "subset": group, "arguments": {"demographic": group}}
        add_run(store, "a", marks, scenario="civil_comments", **facts)
    add_run(store, "a", "111100", groups="ffffmm", scenario="quiz", pool_sub_splits=True)
    found = gaps(group_scores(store)).select("scenario", "best_group", "worst_group", "gap")
    assert found.rows() == [("civil_comments", "white", "black", pytest.approx(0.65)), ("quiz", "f", "m", 1)]
    publish(store)
    assert json.loads(helmray("results", "--show", "gaps", "--format", "json").out)[0]["significant"]
    for table in ("gaps", "targeted", "correlations", "fronts", "win-rates", "metrics"):
        assert helmray("results", "--show", table).status == 0


def test_the_widest_of_many_gaps_needs_more_evidence():
    def gap(*values):
        rows = [
            {"group": str(i), "value": v, "ci_low": v - 0.05, "ci_high": v + 0.05, "lower_is_better": True}
            for i, v in enumerate(values)
        ]
        return gaps(pl.DataFrame(rows, GROUP_SCORES)).select("best_group", "significant").row(0)

    assert gap(1.0, 1.08) == ("0", True)
    assert gap(1.0, 1.02, 1.04, 1.06, 1.08) == ("0", False)
