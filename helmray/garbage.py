"""Tunes Python's cycle collector in the processes that are helmray's own."""

import atexit
import gc


def collect_rarely() -> None:
    """At Python's default, about a fifth of the time of importing torch goes into looking for cycles."""
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)  # Spares the collections of a process that is ending anyway.
