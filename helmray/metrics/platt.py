"""Platt scaling: a logistic regression of being right on the log-odds of the model's confidence."""

from typing import NamedTuple

import numpy as np

from helmray.metrics.scorer import Array

_FOLDS = 5


class Fit(NamedTuple):
    # The slope and the intercept, and how far each instance moves each of them.
    parameters: Array
    influence: Array
    scaled: Array


def _inputs(confidence: Array) -> Array:
    clipped = np.clip(confidence, 1e-12, 1 - 1e-12)
    return np.stack([np.log(clipped / (1 - clipped)), np.ones(len(clipped))])


def _sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits)))


def fit(confidence: Array, correct: Array) -> Fit:
    """HELM's fit. It stops short of the optimum, so this takes the same steps as scikit-learn's solver with C=1e10."""
    from scipy.optimize import minimize

    inputs, count = _inputs(confidence), len(correct)
    penalty = np.array([1 / (1e10 * count), 0.0])

    def loss(parameters: Array) -> tuple[float, Array]:
        logits = parameters @ inputs
        value = (np.logaddexp(0, logits).sum() - correct @ logits) / count + penalty @ parameters**2 / 2
        return value, inputs @ (_sigmoid(logits) - correct) / count + penalty * parameters

    options = {"maxiter": 100, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
    parameters = minimize(loss, np.zeros(2), method="L-BFGS-B", jac=True, options=options).x
    scaled = _sigmoid(parameters @ inputs)
    curvature = (inputs * scaled * (1 - scaled)) @ inputs.T + 1e-12 * np.eye(2)
    return Fit(parameters, np.linalg.pinv(curvature, hermitian=True) @ (inputs * (correct - scaled)), scaled)


def held_out(confidence: Array, correct: Array) -> Array:
    """Each instance's scaled confidence, from a fit on the four fifths of the instances that it is not among."""
    inputs, places = _inputs(confidence), np.arange(len(correct))
    used = places % _FOLDS != np.arange(_FOLDS)[:, None]
    # Platt's own targets stop short of 0 and 1, which keeps the fit finite where a threshold separates the classes.
    right, wrong = used @ correct, used @ (1 - correct)
    targets = np.where(correct > 0, ((right + 1) / (right + 2))[:, None], (1 / (wrong + 2))[:, None])
    products = (inputs[:, None] * inputs).reshape(4, -1).T
    parameters = np.zeros((_FOLDS, 2))
    for _ in range(25):  # Newton's method, on all folds at once.
        scaled = _sigmoid(parameters @ inputs)
        curvature = ((used * scaled * (1 - scaled)) @ products).reshape(-1, 2, 2) + 1e-6 * np.eye(2)
        step = np.linalg.solve(curvature, ((used * (targets - scaled)) @ inputs.T)[..., None])[..., 0]
        parameters += step
        if np.abs(step).max() < 1e-4:
            break
    return np.asarray(_sigmoid(parameters @ inputs)[places % _FOLDS, places])
