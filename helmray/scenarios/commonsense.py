"""HellaSwag and OpenBookQA, which share a run entry."""

from collections.abc import Iterator
from typing import Literal

from helmray.data import DataFolder, Source, read_jsonl
from helmray.prompts.adapter import CALIBRATED, SEPARATE, ChoiceMethod, multiple_choice
from helmray.records import Instance, Split
from helmray.scenarios.registry import run_entry
from helmray.scenarios.task import EXACT, Scenario, Task, Taxonomy, choices

HELLASWAG = Scenario(
    name="hellaswag",
    kind="core",
    evaluation="knowledge",
    taxonomy=Taxonomy(task="question answering", what="common sense", who="captioners, wikiHow", when="2019"),
    main_metric="exact_match",
    main_split="valid",
    entries=(f"commonsense:dataset=hellaswag,method={SEPARATE}",),
    licence="MIT",
    citation="Zellers et al. 2019, arXiv:1905.07830",
    checked_on="excerpt",
)
OPENBOOKQA = Scenario(
    name="openbookqa",
    kind="core",
    evaluation="knowledge",
    taxonomy=Taxonomy(task="question answering", what="school science", who="crowd workers", when="2018"),
    main_metric="exact_match",
    entries=(f"commonsense:dataset=openbookqa,method={CALIBRATED}",),
    licence="Apache-2.0",
    citation="Mihaylov et al. 2018, arXiv:1809.02789",
    checked_on="complete",
)
_HELLASWAG_HOME = "https://raw.githubusercontent.com/rowanz/hellaswag/master/data"
HELLASWAG_FILES: dict[Split, Source] = {
    "train": Source("hellaswag/hellaswag_train.jsonl", f"{_HELLASWAG_HOME}/hellaswag_train.jsonl"),
    "valid": Source("hellaswag/hellaswag_val.jsonl", f"{_HELLASWAG_HOME}/hellaswag_val.jsonl"),
}
OPENBOOKQA_DATA = Source(
    "openbookqa/OpenBookQA-V1-Sep2018",
    "https://ai2-public-datasets.s3.amazonaws.com/open-book-qa/OpenBookQA-V1-Sep2018.zip",
    unpack=True,
)
_INSTRUCTIONS = "The following are multiple choice questions (with answers) about common sense."


@run_entry("commonsense", HELLASWAG, OPENBOOKQA)
def commonsense(dataset: Literal["hellaswag", "openbookqa"], method: ChoiceMethod | None = None) -> Task:
    if dataset == "hellaswag":
        adapter = multiple_choice(method or SEPARATE, instructions=_INSTRUCTIONS)
        return Task(HELLASWAG, _hellaswag, adapter, EXACT, sources=list(HELLASWAG_FILES.values()))
    adapter = multiple_choice(method or CALIBRATED, instructions=_INSTRUCTIONS)
    return Task(OPENBOOKQA, _openbookqa, adapter, EXACT, sources=[OPENBOOKQA_DATA])


def _hellaswag(data: DataFolder) -> Iterator[Instance]:
    for split, source in HELLASWAG_FILES.items():
        for row in read_jsonl(data[source]):
            text = f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'][:1].upper()}{row['ctx_b'][1:]}"
            yield Instance(text, choices(row["endings"], row["label"]), split)


def _openbookqa(data: DataFolder) -> Iterator[Instance]:
    splits: tuple[Split, ...] = ("train", "test")
    for split in splits:
        for row in read_jsonl(data[OPENBOOKQA_DATA] / "Data" / "Main" / f"{split}.jsonl"):
            options = [choice["text"] for choice in row["question"]["choices"]]
            yield Instance(row["question"]["stem"], choices(options, "ABCD".index(row["answerKey"])), split)
