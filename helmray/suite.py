"""A suite: which models to run on which scenarios, and how."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from helmray.errors import InputError, unknown
from helmray.helm_files.conf import read_conf
from helmray.options import parse_entry
from helmray.scenarios import registry
from helmray.shipped import CONFIGS
from helmray.validation import check_settings
from helmray.yaml_files import read_yaml

log = logging.getLogger("helmray")

# What helm-run calls them.
_HELM_KEYS = {
    "max_eval_instances": "max_instances",
    "num_train_trials": "trials",
    "models_to_run": "models",
    "run_entries": "scenarios",
}


class Suite(BaseModel):
    """The keys of a suite file. Options on the command line replace them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str = ""
    # Each is written as for `-m`, or is a mapping with that under `model` and the model's keys beside it.
    models: list[str | dict[str, Any]] = []
    scenarios: list[str | dict[str, Any]] = []
    # The paper's cap. An entry's own `max_eval_instances` comes first.
    max_instances: PositiveInt = 1000
    trials: PositiveInt | None = None
    seed: int = 0
    headline: Literal["helm", "corrected"] = "helm"
    toxicity: str = "alt-profanity-check"
    # The models, as `hf:REPO_OR_FOLDER`, of the two summarization metrics that need one.
    summac: str | None = None
    bertscore: str | None = None
    allow_code_execution: bool = False
    # US dollars that one invocation may spend on API models.
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    out: str = "results"
    data_dir: Path | None = None
    address: str | None = None

    @field_validator("models", "scenarios", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else [] if value is None else value

    @property
    def scoring_options(self) -> dict[str, Any]:
        return self.model_dump(include={"toxicity", "summac", "bertscore", "allow_code_execution"}, exclude_none=True)


def built_in_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / "suites").glob("*.yaml"))}


def load_suite(name: str | None, overrides: Mapping[str, Any] | None = None, priority: int | None = None) -> Suite:
    """`name` is a built-in suite, a YAML file or a HELM `.conf` file. Overrides that are None are left out."""
    values = {} if name is None else _read(name, priority)
    if values:
        check_settings(Suite, values, name or "", noun="key")
    given = {key: value for key, value in (overrides or {}).items() if value is not None and value != []}
    suite = check_settings(Suite, values | given, "options")
    if suite.data_dir is not None and not suite.data_dir.expanduser().is_dir():
        raise InputError(f"--data-dir {suite.data_dir} is not a folder.")
    return suite


def _read(name: str, priority: int | None) -> dict[str, Any]:
    path = Path(name).expanduser()
    if not path.is_file():
        if path.suffix in (".yaml", ".yml", ".conf") or "/" in name:
            raise InputError(f"{name} does not exist.")
        if name not in built_in_suites():
            hint = f" For the scenario, write -s {name}." if _is_ours(name) else ""
            raise InputError(f"{unknown('suite', name, built_in_suites())}{hint}")
        path = built_in_suites()[name]
    if path.suffix == ".conf":
        return {"scenarios": _conf_entries(path, priority)}
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{name} should hold keys such as `models:` and `scenarios:`.")
    return {_HELM_KEYS.get(str(key), str(key)): value for key, value in values.items()}


def _conf_entries(path: Path, priority: int | None) -> list[str]:
    entries = [each.entry for each in read_conf(path) if priority is None or (each.priority or priority) <= priority]
    if foreign := sorted({parse_entry(entry)[0] for entry in entries if not _is_ours(entry)}):
        log.warning(f"{path}: skipping the entries of scenarios that helmray does not have: {', '.join(foreign)}.")
    return [entry for entry in entries if _is_ours(entry)]


def _is_ours(entry: str) -> bool:
    name = entry.partition(":")[0]
    return name in registry.functions() or name in registry.scenarios()
