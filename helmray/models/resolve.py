"""Turns what a user calls a model into a `Model`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from helmray.errors import InputError, unknown
from helmray.models.catalogue import catalogue
from helmray.models.model import Model, get_backend
from helmray.options import parse_options
from helmray.validation import check_settings


def resolve_model(text: str, more: Mapping[str, Any] | None = None) -> Model:
    """`text` is a catalogue name or `KIND:TARGET`, then any `,key=value`. A suite gives its keys as `more`."""
    head, _, typed = text.strip().partition(",")
    options: dict[str, Any] = {**parse_options(typed, head), **(more or {})}
    if ":" not in head:
        return _from_catalogue(head, options)
    kind, _, target = head.partition(":")
    backend = get_backend(kind)
    if not target:
        raise InputError(f'"{head}" names no model. Write {kind}:NAME.')
    return backend.resolve(target, check_settings(backend.settings, options, head))


def _from_catalogue(name: str, options: dict[str, Any]) -> Model:
    if name.isdigit():
        raise InputError(f"-m takes a model, not a count as in helm-run. For {name} instances, write -n {name}.")
    if name not in catalogue():
        other = f"hf:{name} for {'that folder' if Path(name).is_dir() else 'a Hugging Face model'}"
        raise InputError(f"{unknown('model', name, catalogue())} Write {other}, or openai:{name} for an API.")
    entry = catalogue()[name]
    defaults = {"name": name, **entry["run"]}
    if "max_context" in options:
        defaults.pop("max_request", None)
    model = resolve_model(defaults.pop("model"), defaults | options)
    return replace(model, facts={**{key: entry[key] for key in entry if key != "run"}, **model.facts})
