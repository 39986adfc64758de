"""Decides how many replicas a local model gets, and what each holds of the cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from helmray.errors import InputError
from helmray.models.model import Model
from helmray.models.settings import LocalSettings

# Beside its weights, a replica on a CPU holds the libraries, a cache of keys and values, and activations.
_REPLICA_OVERHEAD = 1.4e9
_WEIGHT_FACTOR = 1.5
# Ray offers its tasks about this share of a node's memory.
_RAY_MEMORY_SHARE = 0.6


class Node(NamedTuple):
    cpus: float
    gpus: float
    # In bytes. Zero where it is unknown.
    memory: float
    # How many nodes are, or may become, like this one.
    copies: int = 1


@dataclass(frozen=True)
class Placement:
    device: str
    # The most that the cluster can hold, or the number that the user asked for.
    replicas: int
    cpus: int
    gpus: float = 0.0


def place(model: Model, nodes: Sequence[Node]) -> Placement:
    """Raises InputError, with the arithmetic, for what the cluster could never provide."""
    settings = model.settings if isinstance(model.settings, LocalSettings) else LocalSettings()
    on_gpus = settings.device == "cuda" or bool(settings.gpus)
    if settings.device == "auto" and settings.gpus is None:
        on_gpus = model.backend == "hf" and any(node.gpus for node in nodes)
    if on_gpus and settings.device in ("cpu", "mps"):
        raise InputError(f"{model.name}: gpus={settings.gpus:g} does not go with device={settings.device}.")
    if on_gpus:
        cpus, gpus, device = settings.threads or 0, settings.gpus or 1.0, "cuda"
    else:
        cpus, gpus = settings.threads or _threads(model, settings, nodes), 0.0
        device = "mps" if settings.device == "mps" else "cpu"

    room = sum(_replicas_on(node, cpus, gpus) * node.copies for node in nodes)
    wanted = settings.replicas or 1
    if room < wanted:
        unit, each = ("GPU", gpus) if gpus else ("CPU", cpus)
        amounts = [(node.gpus if gpus else node.cpus, node.copies) for node in nodes]
        raise InputError(
            f"{model.name} needs {wanted} replica{'s' * (wanted > 1)} × {each:g} {unit} = {wanted * each:g} {unit}"
            + (f" and {cpus} CPU each" if gpus and cpus else "")
            + f", but the cluster has {sum(amount * copies for amount, copies in amounts):g} {unit} in all and "
            f"{max(amount for amount, _ in amounts):g} on its largest node, which leaves room for {room}. "
            f"Lower {'gpus' if gpus else 'threads'}= or replicas={', or set device=cpu' if gpus else ''}."
        )
    return Placement(device, settings.replicas or (1 if device == "mps" else room), cpus, gpus)


def _replicas_on(node: Node, cpus: int, gpus: float) -> int:
    by_cpus = int(node.cpus // cpus) if cpus else math.inf
    by_gpus = math.inf
    if gpus:  # A fraction cannot span two GPUs.
        by_gpus = int(node.gpus) * int(1 / gpus + 1e-9) if gpus < 1 else int(node.gpus // gpus)
    return int(min(by_cpus, by_gpus))


def _threads(model: Model, settings: LocalSettings, nodes: Sequence[Node]) -> int:
    """One thread a replica is fastest, so a replica gets more only where memory allows fewer replicas than cores."""
    largest = max(nodes, key=lambda node: (node.cpus, node.memory))
    if largest.memory and model.size_bytes > (total := largest.memory / _RAY_MEMORY_SHARE):
        raise InputError(
            f"{model.name} has about {model.size_bytes / 1e9:.0f} GB of weights, but the largest node has no GPU and "
            f"about {total / 1e9:.0f} GB of memory. Use a larger node or smaller dtype, or set threads= to try anyway."
        )
    if settings.replicas:
        return max(
            1,
            int(largest.cpus) // math.ceil(settings.replicas / sum(n.copies for n in nodes if n.cpus or n is largest)),
        )
    fitting = largest.memory // (_WEIGHT_FACTOR * model.size_bytes + _REPLICA_OVERHEAD) if largest.memory else math.inf
    return max(1, math.ceil(largest.cpus / max(1, fitting)))
