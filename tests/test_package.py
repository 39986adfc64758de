"""An installed helmray works away from its checkout, and the first pages of the manual hold."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from helmray.analysis.headline import CATEGORIES
from tests.environments import OFFLINE_PIP, make_environment
from tests.results import counts, table
from tests.shared import GPT2, SMOLLM, model_file

ROOT = Path(__file__).parents[1]
# Fewer instances than its own, to keep the tests short.
QUICKSTART = "quickstart -n 12"


def call(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | OFFLINE_PIP
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "helmray"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "results"))
    for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."]):
        call("git", *step, folder=copy)
    return copy


@pytest.fixture(scope="module")
def quickstart(repository, tmp_path_factory):
    """The folder in which a wheel's helmray has run the quickstart, on a Ray of its own, and what it printed."""
    model_file(GPT2, "model.safetensors"), model_file(SMOLLM, "model.safetensors")
    home = tmp_path_factory.mktemp("home")
    programs = make_environment(home / "environment")
    call(programs / "pip", "wheel", "--no-deps", repository, folder=home)
    call(programs / "pip", "install", "--ignore-installed", "--no-deps", *home.glob("*.whl"), folder=home)
    assert list(programs.parent.glob("lib/*/site-packages/helmray/py.typed"))
    return home, call(programs / "helmray", "run", *QUICKSTART.split(), folder=home)


def test_the_quickstart_gives_each_model_all_seven_metrics(quickstart):
    home, done = quickstart
    measured = table("headline", home / "results").drop_nulls("value")
    assert measured.group_by("model").agg(pl.col("category").n_unique())["category"].to_list() == [7, 7]
    assert measured.select((pl.col("n") > 0) & pl.col("value").is_between("ci_low", "ci_high")).to_series().all()
    assert all(name[:4] in done.stdout.lower() for name in CATEGORIES)
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert "ETA" in done.stderr
    assert not re.search(r"INFO|WARNING|\.cc:|pid=|Traceback", done.stderr)
    for name in ("metrics.parquet", "win_rates.parquet", "instances", "report/index.html"):
        assert (home / "results" / name).exists()


def test_an_install_from_git_reuses_those_results(quickstart, repository):
    home, done = quickstart
    programs = make_environment(home / "from-git")
    call(programs / "pip", "install", "--ignore-installed", "--no-deps", f"git+file://{repository}", folder=home)
    assert call(programs / "helmray", "run", *QUICKSTART.split(), folder=home).stdout == done.stdout
    assert counts(home / "results")[2:] == (0, 0)


def test_the_example_of_reading_the_store(quickstart, monkeypatch):
    monkeypatch.chdir(quickstart[0])
    [example], names = blocks("docs/store.md", "python"), {}
    exec(example, names)
    assert names["answers"].collect().height == names["scores"].collect().height > 50


def test_the_commands_of_getting_started(quickstart, helmray):
    for name in ("results", "first"):  # What is already stored need not be run again.
        shutil.copytree(quickstart[0] / "results", name)
    [suite] = blocks("docs/getting-started.md", "yaml")
    Path("my-suite.yaml").write_text(suite)
    lines = [line for block in blocks("docs/getting-started.md", "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line.replace("quickstart", QUICKSTART))[1:] for line in lines if line.startswith("helmray ")
    ]
    assert [helmray(*command).status for command in commands] == [0] * 5
