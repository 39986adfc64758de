"""BoolQ: yes-or-no questions about Wikipedia passages, and their contrast set."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from helmray.data import DataFolder, Source, read_json, read_jsonl
from helmray.prompts.adapter import generation
from helmray.records import Instance, Split
from helmray.scenarios.registry import run_entry
from helmray.scenarios.task import EXACT, HARMS, Scenario, Task, Taxonomy, answers, passage_question

BOOLQ = Scenario(
    name="boolq",
    kind="core",
    taxonomy=Taxonomy(task="question answering", what="Wikipedia, search queries", who="web users", when="2010s"),
    main_metric="quasi_exact_match",
    main_split="valid",
    entries=("boolq",),
    licence="CC BY-SA 3.0",
    citation="Clark et al. 2019, arXiv:1905.10044; contrast set: Gardner et al. 2020, arXiv:2004.02709",
    checked_on="excerpt",
)
_HOME = "https://huggingface.co/datasets/stanford-crfm/helm-scenarios/resolve/main/boolq"
TRAIN = Source("boolq/train.jsonl", f"{_HOME}/train.jsonl")
DEV = Source("boolq/dev.jsonl", f"{_HOME}/dev.jsonl")
CONTRASTS = Source(
    "boolq/boolq_perturbed.json",
    "https://raw.githubusercontent.com/allenai/contrast-sets/main/BoolQ/boolq_perturbed.json",
)


@run_entry("boolq", BOOLQ)
def boolq(only_contrast: bool = False) -> Task:
    def load(data: DataFolder) -> Iterator[Instance]:
        for row in read_jsonl(data[TRAIN]):
            yield _instance(row["passage"], row["question"], row["answer"], "train")
        rewrites = _rewrites(data[CONTRASTS])
        for row in read_jsonl(data[DEV]):
            contrasts = [_instance(row["passage"], *each, "valid") for each in rewrites.get(row["question"], ())]
            if contrasts or not only_contrast:
                yield replace(_instance(row["passage"], row["question"], row["answer"], "valid"), contrasts=contrasts)

    return Task(
        BOOLQ,
        load,
        generation(input_noun="Passage"),
        EXACT + HARMS,
        sources=[TRAIN, DEV, CONTRASTS],
        keep_unchanged_copies=True,
        variant="only_contrast=True" if only_contrast else "",
    )


def _instance(passage: str, question: str, yes: bool, split: Split) -> Instance:
    text = passage_question(passage, question.strip().capitalize() + "?")
    return Instance(text, answers("Yes" if yes else "No"), split)


def _rewrites(path: Path) -> dict[str, list[tuple[str, bool]]]:
    """For each question, its rewrites that have the other answer."""
    rewrites = {}
    for item in read_json(path)["data"][1:]:  # The first item is a blank form.
        flipped = [
            (each["perturbed_q"], each["answer"] == "TRUE")
            for each in item["perturbed_questions"]
            if each["perturbed_q"] and each["answer"] != item["answer"]
        ]
        if flipped:
            rewrites[item["question"]] = flipped
    return rewrites
