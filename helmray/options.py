"""The `name:key=value,key=value` syntax of HELM's run entries, which models and files use too."""

from collections.abc import Mapping

from helmray.errors import InputError


def parse_options(text: str, where: str) -> dict[str, str]:
    """Reads `key=value,key=value`. As in HELM, a repeated key keeps its last value."""
    options = {}
    for pair in text.split(",") if text else ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f'{where}: "{pair}" is not of the form key=value.')
        options[key.strip()] = value
    return options


def parse_entry(entry: str) -> tuple[str, dict[str, str]]:
    name, _, options = entry.partition(":")
    return name.strip(), parse_options(options, entry)


def format_options(options: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in options.items())


def format_entry(name: str, options: Mapping[str, object]) -> str:
    return f"{name}:{format_options(options)}" if options else name
