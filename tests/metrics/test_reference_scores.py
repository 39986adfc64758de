"""Every figure that crfm-helm computed from the reference completions, against ours from the same completions."""

import math
import shutil

import polars as pl
import pytest

from tests.shared import REFERENCE, UPSTREAM, read_gzipped, reference_index, require_shared

CONTEXT = ("metric", "split", "sub_split", "perturbation", "computed_on")


def helm_figures(folder):
    figures = {}
    for stat in read_gzipped(folder / "stats.json.gz"):
        name, perturbation = stat["name"], stat["name"].get("perturbation", {})
        context = (name.get("split"), name.get("sub_split"), perturbation.get("name"), perturbation.get("computed_on"))
        figures[name["name"], *context] = stat.get("mean")
    return figures


def agree(ours, theirs):
    return ours == theirs if None in (ours, theirs) else math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-6)


def is_corrected_worst_case(key, ours, theirs):
    """The one exception on the differences page: HELM's worst runtime is the shortest, and ours the longest."""
    return key[0] == "inference_runtime" and key[-1] == "worst" and ours > theirs


@pytest.mark.parametrize("name", reference_index("scored"))
def test_imported_completions_get_helms_figures(name, helmray, tmp_path):
    require_shared()
    folder = REFERENCE / "scored" / name
    shutil.copytree(folder, tmp_path / "run", ignore=shutil.ignore_patterns("stats.*"), copy_function=shutil.copyfile)
    tests = ("--data-dir", UPSTREAM, "--allow-code-execution") if name.startswith("code_") else ()

    finished = helmray("import-helm", "run", "-o", "out", "--toxicity", "none", *tests)

    assert finished.status == 0, finished.err
    ours = {row[:-1]: row[-1] for row in pl.read_parquet("out/metrics.parquet").select(*CONTEXT, "value").rows()}
    theirs = helm_figures(folder)
    different = {key: (ours.get(key), value) for key, value in theirs.items() if not agree(ours.get(key), value)}
    assert theirs
    assert {key: values for key, values in different.items() if not is_corrected_worst_case(key, *values)} == {}
