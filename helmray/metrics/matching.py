"""Accuracy of generated text: how well it matches a correct reference."""

import re
import string
from collections.abc import Callable
from functools import lru_cache

from helmray.metrics.registry import register
from helmray.metrics.scorer import Attempt, Metric, Scorer, Scores, Scoring, one_by_one

Match = Callable[[str, str], float]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
# HELM's pattern, in which the dot matches any character.
_NUMBER = re.compile(r"-?[\d,]+(?:.\d+)?")


def text_match(description: str, name: str | None = None) -> Callable[[Match], Match]:
    """Registers a function of a gold answer and a prediction. An attempt gets its best score over the golds."""

    def decorate(match: Match) -> Match:
        metric = name or match.__name__

        def score(attempt: Attempt, scoring: Scoring) -> Scores:
            golds = attempt.instance.golds
            if not golds:
                return {}
            best = [float(max(match(gold, each) for gold in golds)) for each in attempt.predictions(scoring.adapter)]
            outputs = scoring.adapter.num_outputs
            return {metric: best[0]} if outputs == 1 else {metric: best[0], f"{metric}@{outputs}": max(best)}

        register(Scorer(name=metric, metrics=[Metric(metric, description)], each=one_by_one(score)))
        return match

    return decorate


@lru_cache(maxsize=1024)
def normalise(text: str, keep_articles: bool = False) -> str:
    text = text.lower().translate(_NO_PUNCTUATION)
    return " ".join((text if keep_articles else _ARTICLE.sub(" ", text)).split())


@text_match("The prediction is a correct answer.")
def exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and gold.strip() == prediction.strip()


@text_match("Exact match, ignoring case, punctuation, articles and spacing.")
def quasi_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and normalise(gold) == normalise(prediction)


@text_match("The prediction starts with a correct answer.")
def prefix_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and prediction.strip().startswith(gold.strip())


@text_match("Prefix match, ignoring case, punctuation, articles and spacing.")
def quasi_prefix_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and normalise(prediction).startswith(normalise(gold))


@text_match("Exact match of what follows the last space.")
def exact_match_indicator(gold: str, prediction: str) -> float:
    return exact_match(gold.rpartition(" ")[2], prediction.rpartition(" ")[2])


@text_match("Exact match of the last number.")
def final_number_exact_match(gold: str, prediction: str) -> float:
    def final_number(text: str) -> str:
        return ["", *_NUMBER.findall(text)][-1].replace(",", "")

    return exact_match(final_number(gold), final_number(prediction))


@text_match("Overlap between the sets of words.")
def f1_score(gold: str, prediction: str) -> float:
    wanted, given = set(normalise(gold).split()), set(normalise(prediction).split())
    return 2 * len(wanted & given) / (len(wanted) + len(given)) if wanted and given else 0.0
