"""The models that helmray knows by name."""

from functools import cache
from typing import Any

import yaml

from helmray.shipped import CONFIGS


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    listed = yaml.safe_load((CONFIGS / "models.yaml").read_text(encoding="utf-8"))["models"]
    return {entry["name"]: entry for entry in listed}
