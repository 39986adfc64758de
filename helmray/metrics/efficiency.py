"""Efficiency: the time and the tokens that a request takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from helmray.metrics.registry import register
from helmray.metrics.scorer import Attempt, Metric, Scorer, Scores, Scoring, count, one_by_one
from helmray.records import Query, Response

_SECONDS = (0.0, np.inf)


def _score(attempt: Attempt, scoring: Scoring) -> Scores:
    """An instance that takes several requests gets their mean, as in HELM."""
    each = [_measure(query, response, scoring) for query, response in attempt.exchanges]
    return {name: sum(one[name] for one in each) / len(each) for name in each[0] if all(name in one for one in each)}


def _measure(query: Query, response: Response, scoring: Scoring) -> dict[str, float]:
    prompt = query.num_prompt_tokens if query.num_prompt_tokens is not None else response.prompt_tokens
    completion = sum(len(each.tokens) for each in response.completions)
    output = max(0, completion - (prompt or completion)) if query.request.echo else completion
    measures: dict[str, float | None] = {
        "num_prompt_tokens": prompt,
        "num_completion_tokens": completion,
        "num_output_tokens": output,
        "inference_runtime": response.batch_time,
        "batch_size": response.batch_size,
    }
    profile = scoring.model.get("profiles", {}).get(response.hardware)
    if profile and prompt is not None:
        measures["inference_denoised_runtime"] = _alone(profile, prompt, output)
    return {name: value for name, value in measures.items() if value is not None}


def _alone(profile: Mapping[str, Any], prompt_tokens: int, output_tokens: int) -> float:
    """The paper's model: a time for the prompt, which yields the first token, and a fixed time for each further one."""
    lengths, seconds = profile["prompt_tokens"], profile["prompt_seconds"]
    reading = float(np.interp(prompt_tokens, lengths, seconds)) * max(1.0, prompt_tokens / lengths[-1])
    return float(reading + profile["seconds_per_output_token"] * max(0, output_tokens - 1))


def _hardware(attempts: Sequence[Attempt], scoring: Scoring) -> str | None:
    return "; ".join(sorted({attempt.response.hardware or "" for attempt in attempts} - {""})) or None


register(
    Scorer(
        name="efficiency",
        metrics=[
            Metric("inference_denoised_runtime", "Seconds that a request takes alone, with no noise.", True, _SECONDS),
            Metric("inference_runtime", "Seconds that the request's whole batch took.", True, _SECONDS),
            count("batch_size", "Requests in that batch."),
            count("num_prompt_tokens", "Tokens in the prompt."),
            count("num_completion_tokens", "Tokens in the completions, an echoed prompt included."),
            count("num_output_tokens", "Tokens generated."),
        ],
        each=one_by_one(_score),
        why_missing="no timings were recorded",
        measured_with=_hardware,
    )
)
