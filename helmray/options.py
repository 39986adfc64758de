"""The `name:key=value,key=value` syntax of HELM's run entries, which models and files use too."""

import re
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


def parse_model_options(text: str, where: str) -> dict[str, str]:
    """Also takes a mapping as a value, `key={...}`, in which commas do not split."""
    mappings = {}
    while found := re.search(r"(?:^|,)\s*(headers|extra_body)=(?=\{)", text):
        depth = 0
        for mark in re.compile(r"\"(?:\\.|[^\"\\])*\"|[{}]").finditer(text, found.end()):
            if not (depth := depth + {"{": 1, "}": -1}.get(mark[0], 0)):
                break
        else:  # The text is not quoted back, as it may hold a key.
            raise InputError(f"{where}: the braces of {found[1]} are not closed. Put the whole model in single quotes.")
        mappings[found[1]] = text[found.end() : mark.end()]
        text = (text[: found.start()] + text[mark.end() :]).removeprefix(",")
    return parse_options(text, where) | mappings


def parse_entry(entry: str) -> tuple[str, dict[str, str]]:
    name, _, options = entry.partition(":")
    return name.strip(), parse_options(options, entry)


def format_options(options: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in options.items())


def format_entry(name: str, options: Mapping[str, object]) -> str:
    return f"{name}:{format_options(options)}" if options else name


def model_target(text: str) -> str:
    """Of a model as it is given to `-m`, such as `hf:./tuned,dtype=float32`, the name that the tables use."""
    return text.partition(":")[2].partition(",")[0].removeprefix("./")
