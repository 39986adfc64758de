"""Reads a YAML file that a user wrote."""

from pathlib import Path
from typing import Any

import yaml

from helmray.errors import InputError


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
