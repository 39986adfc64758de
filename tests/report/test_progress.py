"""The estimate of the time left."""

import io
from types import SimpleNamespace

from rich.console import Console

from helmray.report import progress as module


def test_the_time_left_comes_from_whole_rounds_of_blocks(monkeypatch):
    clock, printed = SimpleNamespace(now=0), io.StringIO()
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    progress = module.TerminalProgress(Console(file=printed, force_terminal=False))

    def after_a_block(now):
        clock.now = now
        progress.status("m", "2 × 1 CPU")
        progress.advance("m", 10, 10)
        progress.log_running()
        return printed.getvalue().splitlines()[-1]

    progress.add("m", 100, 100)
    clock.now = 1000  # It was queued behind another model.
    progress.status("m", "starting 2 × 1 CPU")
    # Two replicas load for 10 seconds, and each takes 20 for a block: one request a second in all.
    assert "ETA --:--" in after_a_block(1030)
    assert "ETA --:--" in after_a_block(1032)
    assert "30/100 requests, ETA 1:10" in after_a_block(1050)
