"""Counts that say how a run went: examples kept, prompts cut, and why completions ended."""

from typing import get_args

from helmray.metrics.registry import register
from helmray.metrics.scorer import Attempt, Metric, Scorer, Scores, Scoring, count, one_by_one
from helmray.records import FinishReason

_REASONS = get_args(FinishReason)


def _score(attempt: Attempt, scoring: Scoring) -> Scores:
    requests = len(attempt.exchanges)
    reasons = [response.completions[0].finish_reason for _, response in attempt.exchanges]
    return {
        "num_references": len(attempt.instance.references),
        "num_train_trials": scoring.adapter.trials,
        "num_train_instances": sum(query.num_examples for query, _ in attempt.exchanges) / requests,
        "prompt_truncated": sum(query.truncated for query, _ in attempt.exchanges) / requests,
        **{f"finish_reason_{reason}": reasons.count(reason) / requests for reason in _REASONS},
    }


register(
    Scorer(
        name="bookkeeping",
        metrics=[
            count("num_instances", "Instances scored."),
            count("num_references", "References of an instance."),
            count("num_train_trials", "Trials, each with its own examples."),
            count("num_train_instances", "In-context examples that fitted the window."),
            Metric("prompt_truncated", "The prompt was cut even with no examples.", lower_is_better=None),
            *(Metric(f"finish_reason_{each}", f"The completion ended by: {each}.", None) for each in _REASONS),
        ],
        each=one_by_one(_score),
    )
)
