"""`evaluate` and `load_results`, as a notebook or a Ray job calls them."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import helmray
from tests.own import no_plugins_left  # noqa: F401


def test_a_model_defined_in_a_notebook_runs_in_the_callers_ray_which_stays_up(ray_cluster, tmp_path):
    import ray

    @helmray.backend
    def guesser(request):
        if request.prompt.endswith("Four?\nAnswer:"):
            raise ValueError("too hard")
        return " Lima"

    (file := tmp_path / "a.csv").write_text(
        "question,answer,group\nOne?,Lima,x\nTwo?,Lima,x\nSix?,Oslo,y\nFour?,Rome,y\n"
    )

    async def cell():
        scenario = {"scenario": file, "data_augmentation": "none"}
        return helmray.evaluate(models=guesser, scenarios=[scenario], out=tmp_path / "out", toxicity="none")

    with ThreadPoolExecutor() as threads:
        results = threads.submit(asyncio.run, cell()).result()
    assert ray.is_initialized()
    accuracy = results.headline.filter(category="accuracy").row(0, named=True)
    assert (accuracy["value"], accuracy["n"], accuracy["n_failed"]) == (pytest.approx(2 / 3), 3, 1)
    groups = results.metrics.filter(pl.col("perturbation").is_null(), metric="exact_match").drop_nulls("sub_split")
    assert dict(groups.select("sub_split", "value").rows()) == {"x": 1, "y": 0}
    assert not results.summary["complete"] and "mean_win_rate" in results.win_rates.columns

    again = helmray.load_results(tmp_path / "out")
    assert again.completions(model="guesser")["completion"].to_list() == [" Lima", " Lima", " Lima", None]
    assert again.instances().filter(metric="exact_match").sort("instance_id")["value"].to_list() == [1, 1, 0]
    assert "plugin guesser raised ValueError: too hard" in again.instances()["error"].drop_nulls().item()
    with pytest.raises(helmray.InputError, match='The nearest is "guesser"'):
        again.instances(model="gueser")


def test_bad_input_raises(tmp_path):
    with pytest.raises(helmray.InputError, match="holds no helmray results"):
        helmray.load_results(tmp_path)
    with pytest.raises(helmray.InputError, match="print is not a plugin"):
        helmray.evaluate(print, "boolq", tmp_path)
    with pytest.raises(helmray.InputError, match='The nearest is "data_dir"'):
        helmray.evaluate("scripted:a", "boolq", tmp_path, datadir=tmp_path)


def test_importing_helmray_loads_no_library_and_every_public_name_exists():
    check = "import helmray, sys; print({'ray', 'torch', 'polars', 'pyarrow', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=Path(__file__).parents[1], text=True) == "set()\n"
    assert all(callable(getattr(helmray, name)) for name in helmray.__all__)
