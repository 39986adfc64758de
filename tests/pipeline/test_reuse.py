"""Nothing is computed twice, and nothing stale is reused."""

import subprocess
import sys
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import tests.scripted  # noqa: F401
from helmray.pipeline import plan, score
from tests.results import counts, scores, stored, table
from tests.shared import QUICK_TOXICITY
from tests.tiny_models import save_tiny

DYCK = "dyck_language:num_parenthesis_pairs=2"
READING = "sample_reading:data_augmentation=offline"


def stamps(pattern):
    return {path: path.stat().st_mtime_ns for path in Path("results").glob(pattern) if path.is_file()}


def test_only_new_work_is_run_planned_and_scored(run):
    run("-m", "scripted:a", "-s", DYCK, "-n", 6)
    assert counts() == (6, 0, 6, 0)
    old = stamps("store/plans/**/*") | stamps("store/runs/**/*") | stamps("instances/**/*")

    run("-m", "scripted:a", "-m", "scripted:b", "-s", DYCK, "-n", 6)
    assert (counts(model="a"), counts(model="b")) == ((6, 6, 0, 0), (6, 0, 6, 0))
    assert old.items() <= stamps("**/*").items()
    assert len(list(Path("results/store/plans").iterdir())) == 1

    run("-m", "scripted:a", "-s", DYCK, "-s", "sample_reading", "-n", 10)
    assert counts() == (20, 6, 14, 0)
    cells = table("headline", category="accuracy").select("model", "scenario", "n").rows()
    assert sorted(cells) == [("a", "dyck_language", 10), ("a", "sample_reading", 10), ("b", "dyck_language", 6)]


def test_other_sampling_settings_and_refresh_ask_again_and_remove_keeps_responses(run, helmray):
    run("-m", "scripted:a", "-s", DYCK, "-s", f"{DYCK},temperature=0.8,num_outputs=5", "-n", 3)
    assert counts() == (6, 0, 6, 0)
    assert table("headline", category="accuracy")["entries"].to_list() == [[DYCK]]

    run("-m", "scripted:a", "-s", DYCK, "-n", 3, "--refresh", "a")
    assert (counts(), stored().height) == ((3, 0, 3, 0), 9)
    assert helmray("remove", "results", "a").status == 0
    assert table("metrics").is_empty()
    run("-m", "scripted:a", "-s", DYCK, "-n", 3)
    assert counts() == (3, 3, 0, 0)

    assert helmray("remove", "results", "a", "--delete-responses").status == 0
    assert not stamps("store/responses/**/*")


NOTHING_TO_DO = """
import sys
from helmray.cli import main
try:
    main(sys.argv[1:])
finally:
    print("imported:", sorted({"ray", "torch", "transformers", "sklearn", "nltk", "openai"} & set(sys.modules)))
"""


def test_new_weights_run_again_and_a_rerun_starts_neither_ray_nor_torch(run):
    arguments = ["-m", "hf:./checkpoint", "-s", f"{DYCK},max_train_instances=0", "-n", "4", *QUICK_TOXICITY]
    save_tiny("checkpoint", seed=0)
    run(*arguments)
    first = table("metrics", metric="logprob", perturbation=None)
    save_tiny("checkpoint", seed=1)
    run(*arguments)
    second = table("metrics", metric="logprob", perturbation=None)
    assert counts() == (4, 0, 4, 0)
    assert second.height == 1 and second["value"][0] != first["value"][0]

    tables = stamps("*.parquet")
    said = subprocess.check_output([sys.executable, "-c", NOTHING_TO_DO, "run", *arguments], text=True)
    assert said.splitlines()[-1] == "imported: []"
    assert "checkpoint" in said
    assert (counts(), stamps("*.parquet")) == ((4, 4, 0, 0), tables)


def test_damaged_and_deleted_files_are_made_again(run):
    arguments = ["-m", "scripted:a", "-s", READING, "-s", DYCK, "-n", 5]
    run(*arguments)
    expected = scores()
    part = next(path for path in stamps("store/responses/**/*") if "Dyck" in pl.read_parquet(path)["prompt"][0])
    for path in (part, min(stamps("store/plans/*/queries*")), max(stamps("store/runs/**/*"))):
        path.write_bytes(path.read_bytes()[:200])
    Path("results/headline.parquet").unlink()
    assert part.name in run(*arguments).err
    assert counts()[2] == 5
    assert_frame_equal(scores(), expected)
    assert not table("headline").is_empty()


def test_planning_and_scoring_on_the_cluster_give_the_same_tables(run, monkeypatch):
    arguments = ["-m", "scripted:a", "-s", DYCK, "-s", READING, "-n", 9, "--trials", 2]
    run(*arguments, "-o", "here")
    monkeypatch.setattr(plan, "_PIECE", 4)
    monkeypatch.setattr(plan, "_WORTH_SPREADING", 0)
    monkeypatch.setattr(score, "_WORTH_SPREADING", 0)
    run(*arguments)
    assert len(stamps("store/plans/*/queries*")) == 6
    assert_frame_equal(scores(), scores("here"))
