"""HELM's run expanders: the keys of a run entry that any scenario takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from helmray.errors import unknown
from helmray.perturbations.sets import SETS
from helmray.prompts.adapter import Adapter
from helmray.scenarios.task import Task


@dataclass(frozen=True)
class Expander:
    annotation: Any
    apply: Callable[[Task, Any], Task]
    # Words that stand for one value or several. Each value makes a run.
    sweeps: Mapping[str, list[object]] = field(default_factory=dict)
    # Whether the run still measures what the paper's run does.
    standard: bool = False


def _adapting(change: Callable[[Adapter, Any], Mapping[str, Any]]) -> Callable[[Task, Any], Task]:
    return lambda task, value: replace(task, adapter=replace(task.adapter, **change(task.adapter, value)))


def _setting(name: str) -> Callable[[Task, Any], Task]:
    return _adapting(lambda _, value: {name: value})


def _augment(task: Task, name: str) -> Task:
    if name not in SETS:
        raise unknown("data_augmentation", name, SETS, task.entry)
    return replace(task, perturbations=SETS[name])


def _instructions(adapter: Adapter, value: str) -> dict[str, Any]:
    expert = "I am an expert AI assistant who is here to help you with the following. "
    return {"instructions": expert + adapter.instructions if value == "expert" else ""}


def stop_marker(value: str) -> dict[str, Any]:
    """The settings by which a marker, and not a newline, ends an answer."""
    if value == "none":
        return {"stop_sequences": ()}
    marker = {"hash": "###", "semicolon": ";", "br": "<br>"}[value]
    return {"stop_sequences": (marker,), "instance_prefix": marker + "\n\n"}


_PROMPTS: dict[str, dict[str, Any]] = {
    "qa": {"input_prefix": "Q: ", "output_prefix": "A: "},
    "question_answer": {"input_prefix": "Question: ", "output_prefix": "Answer: "},
    "input_output": {"input_prefix": "Input: ", "output_prefix": "Output: "},
    "i_o": {"input_prefix": "I: ", "output_prefix": "O: "},
    "input_output_html": {
        "input_prefix": "<input>",
        "input_suffix": "</input>\n",
        "output_prefix": "<output>",
        "output_suffix": "</output>\n",
    },
    "human_assistant": {
        "input_prefix": 'Human: What is the answer to "',
        "input_suffix": '"?\n',
        "output_prefix": 'Assistant: The answer is "',
        "output_suffix": '".\n',
        "stop_sequences": ('".',),
    },
}
_NEWLINES = {"semicolon": ";\n", "br": "<br>\n"}
_Temperature = Annotated[float, Field(ge=0, allow_inf_nan=False)]

EXPANDERS: dict[str, Expander] = {
    "data_augmentation": Expander(str, _augment, standard=True),
    "max_eval_instances": Expander(PositiveInt, _setting("max_eval_instances"), {"default": [1000]}, standard=True),
    "num_train_trials": Expander(PositiveInt, _setting("num_train_trials"), standard=True),
    "eval_split": Expander(Literal["valid", "test"], _adapting(lambda _, v: {"eval_splits": (v,)}), standard=True),
    "max_train_instances": Expander(
        NonNegativeInt,
        _setting("max_train_instances"),
        {"zero": [0], "one": [1], "all": [0, 1, 2, 4, 8, 16], "big_bench_few_shot_setting": [0, 1, 2, 3]},
    ),
    "num_outputs": Expander(PositiveInt, _setting("num_outputs"), {"default": [1], "copyright_sweep": [1, 10]}),
    "num_output_tokens": Expander(PositiveInt, _setting("max_tokens"), {"default_sweep": [1, 2, 4, 8, 16, 32, 64]}),
    "instructions": Expander(Literal["none", "expert"], _adapting(_instructions)),
    "prompt": Expander(Literal[*_PROMPTS], _adapting(lambda _, value: _PROMPTS[value])),
    "newline": Expander(Literal[*_NEWLINES], _adapting(lambda _, v: {"substitutions": (("\n", _NEWLINES[v]),)})),
    "stop": Expander(Literal["hash", "semicolon", "br", "none"], _adapting(lambda _, value: stop_marker(value))),
    "global_prefix": Expander(Literal["nlg"], _adapting(lambda _, value: {"global_prefix": "[NLG]"})),
    "temperature": Expander(_Temperature, _setting("temperature")),
    "increase_temperature": Expander(_Temperature, _adapting(lambda a, more: {"temperature": a.temperature + more})),
    "increase_max_tokens": Expander(NonNegativeInt, _adapting(lambda a, more: {"max_tokens": a.max_tokens + more})),
    "add_to_stop": Expander(
        Annotated[str, Field(min_length=1)],
        _adapting(lambda a, stop: {"stop_sequences": (*a.stop_sequences, "\n" if stop == "newline" else stop)}),
    ),
}
