"""Runs generated Python programs where they can do no harm."""

from helmray.metrics.sandbox.bubblewrap import SandboxError, run_job

__all__ = ["SandboxError", "run_job"]
