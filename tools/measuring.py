"""Times whole processes, and watches their memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

HELMRAY = (sys.executable, "-m", "helmray")
_LOOK_EVERY = 0.5


class Measured(NamedTuple):
    seconds: float
    # The peak of resident bytes, summed over all the processes, and of the first process alone.
    memory: int
    own_memory: int


def measure(
    *commands: Sequence[object],
    folder: Path,
    environment: Mapping[str, str] | None = None,
    allowed: Sequence[int] = (0,),
) -> Measured:
    """Runs the commands side by side."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        started, peak, own_peak = time.perf_counter(), 0, 0
        settings = {"cwd": folder, "env": {**os.environ, **(environment or {})}, "stdout": log, "stderr": log}
        running = [subprocess.Popen([str(each) for each in command], **settings) for command in commands]
        for process in running:
            while process.poll() is None:
                peak = max(peak, sum(_resident(each, children=True) for each in running))
                own_peak = max(own_peak, _resident(running[0], children=False))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOOK_EVERY)
        seconds = time.perf_counter() - started
        if any(process.returncode not in allowed for process in running):
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, commands[0]))} failed:\n{log.read()[-3000:]}")
    return Measured(seconds, peak, own_peak)


def _resident(started: subprocess.Popen[bytes], children: bool) -> int:
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(started.pid)
        for each in [process, *(process.children(recursive=True) if children else ())]:
            with suppress(psutil.Error):
                total += each.memory_info().rss
    return total
