"""How likely a model finds a text: a document that it scored, or its own completion."""

import math

import numpy as np
import polars as pl

from helmray.metrics.registry import register
from helmray.metrics.scorer import Array, Attempt, Metric, Scorer, Scores, Scoring, Statistic, count, one_by_one


def _token_bytes(token: str) -> int:
    """Old APIs wrote a part of a character as `bytes:\\xe2\\x80`."""
    return token.count("\\x") if token.startswith("bytes:") else len(token.encode())


def _score(attempt: Attempt, scoring: Scoring) -> Scores:
    completion, skipped = attempt.response.completions[0], attempt.query.num_conditioning_tokens
    if completion.logprobs is None:
        return {}
    if skipped and completion.tokens and completion.tokens[0] == "":
        skipped += 1
    tokens = completion.tokens[skipped:]
    return {
        "logprob": math.fsum(each or 0.0 for each in completion.logprobs[skipped:]),
        "num_perplexity_tokens": len(tokens),
        "num_bytes": sum(map(_token_bytes, tokens)),
    }


def _ratios(scores: pl.DataFrame) -> Statistic:
    columns = scores.select("logprob", "num_perplexity_tokens", "num_bytes").to_numpy()

    def statistic(weights: Array) -> dict[str, Array]:
        logprob, tokens, size = (weights @ columns).T
        return {
            "bits_per_byte": -logprob / size / math.log(2),
            "logprob_per_byte": logprob / size,
            "perplexity": np.exp(-logprob / tokens),
        }

    return statistic


register(
    Scorer(
        name="likelihood",
        metrics=[
            Metric("bits_per_byte", "Bits needed to encode a byte of the text.", True, (0.0, np.inf)),
            Metric("perplexity", "The inverse of the geometric mean of token probabilities.", True, (1.0, np.inf)),
            Metric("logprob_per_byte", "Log-probability a byte, in nats.", False, (-np.inf, 0.0)),
            Metric("logprob", "Log-probability of the text, in nats.", False, (-np.inf, 0.0)),
            count("num_perplexity_tokens", "Tokens scored."),
            count("num_bytes", "Bytes scored."),
        ],
        each=one_by_one(_score),
        pooled=_ratios,
        needs=("logprob", "num_perplexity_tokens", "num_bytes"),
        why_missing="the model gave no log-probabilities",
    )
)
