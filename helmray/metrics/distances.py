"""Intervals for a sum of absolute gaps, such as ECE. Noise alone makes it positive, so resampling cannot reach 0."""

import math

import numpy as np

from helmray.metrics.scorer import ABOVE, BELOW, Array

_Z = 1.96
# A gap of this many standard errors has a known sign.
_CLEAR = 3.0
# The mean and the variance of the absolute value of a standard normal.
_MEAN, _VARIANCE = math.sqrt(2 / math.pi), 1 - 2 / math.pi


def margins(name: str, gaps: Array, errors: Array) -> dict[str, float]:
    """How far below and above the sum of `gaps` the truth may lie, given each gap's standard error.

    A gap that may be all noise adds the noise's absolute value, and a clear one adds noise of either sign.
    """
    clear = np.abs(gaps) > _CLEAR * errors
    variance = (errors**2 * np.where(clear, 1.0, _VARIANCE)).sum()
    # A sum of few absolute values has a long upper tail, for which the second term allows.
    below = _MEAN * errors[~clear].sum() + _Z * math.sqrt(variance) + 0.1 * errors[~clear].max(initial=0.0)
    return {BELOW + name: float(below), ABOVE + name: _Z * math.sqrt((errors**2).sum())}
