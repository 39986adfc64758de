"""Accuracy of generated text: how well it matches a correct reference."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cache, lru_cache

from helmray.metrics.registry import register
from helmray.metrics.scorer import Attempt, Metric, Scorer, Scores, Scoring
from helmray.prompts.adapter import JOINT

Match = Callable[[str, str], float]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
# HELM's pattern, in which the dot matches any character.
_HELM_NUMBER = re.compile(r"-?[\d,]+(?:.\d+)?")
# A hyphen after a word or a bracket is no sign, and a comma only groups thousands.
_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_MARK = f"[{re.escape(string.punctuation)}]"
# The group holds the punctuation that belongs to a number: a sign, a leading point, or a mark between digits.
_PUNCTUATION = re.compile(rf"((?<!\w)-(?=\$?\.?\d)|(?<![\w.])\.(?=\d)|(?<=\d){_MARK}(?=\d))|{_MARK}")
_INSIDE_WORD = re.compile(r"(?<=\w)\w|(?<=\d)[.,]\d")


def text_match(description: str, name: str | None = None, corrected: Match | None = None) -> Callable[[Match], Match]:
    """Registers a function of a gold answer and a prediction. An attempt gets its best score over the golds.

    `corrected` gives the twin metric, for a match in which HELM has a defect. Its docstring describes that.
    """

    def decorate(match: Match) -> Match:
        metric = name or match.__name__
        forms = {"": match, "_corrected": corrected} if corrected else {"": match}

        def score(attempts: Sequence[Attempt], scoring: Scoring) -> Iterator[Scores]:
            adapter = scoring.adapter

            @cache  # Trials and perturbed copies often give the same answer.
            def scores(golds: tuple[str, ...], predictions: tuple[str, ...]) -> Scores:
                values = {}
                for suffix, form in forms.items() if golds else ():
                    best = [max([form(gold, each) for gold in golds]) for each in predictions]
                    values[metric + suffix] = best[0]
                    # A lettered question has one completion, so HELM's @5 is only a copy and needs no twin.
                    if adapter.num_outputs != 1 and not (suffix and adapter.method == JOINT):
                        values[f"{metric}@{adapter.num_outputs}{suffix}"] = max(best)
                return values

            return (scores(attempt.golds, tuple(attempt.predictions(adapter))) for attempt in attempts)

        twin = [Metric(f"{metric}_corrected", corrected.__doc__ or description)] if corrected else []
        register(Scorer(name=metric, metrics=[Metric(metric, description), *twin], each=score))
        return match

    return decorate


@lru_cache(maxsize=1024)
def normalise(text: str, keep_articles: bool = False) -> str:
    text = text.lower().translate(_NO_PUNCTUATION)
    return " ".join((text if keep_articles else _ARTICLE.sub(" ", text)).split())


@lru_cache(maxsize=1024)
def careful_words(text: str, keep_articles: bool = False) -> tuple[str, ...]:
    """The words of `normalise`, but numbers keep their signs and points, and no answer is reduced to nothing."""
    text = text.lower()
    words = _PUNCTUATION.sub(lambda found: found[1] or "", _THOUSANDS.sub("", text)).split()
    kept = words if keep_articles else [word for word in words if word not in ("a", "an", "the")]
    return tuple(kept or words or text.split())


def numbers(text: str) -> list[Decimal]:
    return [Decimal(re.sub("[,$]", "", each)) for each in _NUMBER.findall(text)]


def f_measure(shared: int, wanted: int, given: int) -> float:
    return 2 * shared / (wanted + given) if shared else 0.0


def _same_words(gold: str, prediction: str) -> float:
    """Quasi-exact match that tells -5 from 5, 1.5 from 15 and "A" from "the"."""
    return bool(prediction) and careful_words(gold) == careful_words(prediction)


def _same_words_and_articles(gold: str, prediction: str) -> float:
    """The same match, which tells -5 from 5 and 1.5 from 15."""
    return bool(prediction) and careful_words(gold, True) == careful_words(prediction, True)


def _whole_prefix(gold: str, prediction: str) -> float:
    """Prefix match that ends where a word or a number does."""
    gold, prediction = gold.strip(), prediction.strip()
    return bool(gold) and prediction.startswith(gold) and not _INSIDE_WORD.match(prediction, len(gold))


def _same_first_words(gold: str, prediction: str) -> float:
    """Quasi-prefix match by whole words, in which numbers keep their signs and points."""
    wanted = careful_words(gold)
    given = careful_words(prediction, keep_articles=not normalise(gold))
    return bool(wanted) and given[: len(wanted)] == wanted


def _same_final_number(gold: str, prediction: str) -> float:
    """The last numbers have the same value."""
    wanted, given = numbers(gold), numbers(prediction)
    return bool(wanted) and wanted[-1:] == given[-1:]


def _same_answer(gold: str, prediction: str) -> float:
    """The last numbers agree, where the answer ends in a number. Otherwise every word does."""
    if _NUMBER.search("".join(gold.split()[-1:])):
        return _same_final_number(gold, prediction)
    return bool(prediction) and gold.split() == prediction.split()


def _counted_f1(gold: str, prediction: str) -> float:
    """Overlap between the words, each counted as often as it occurs, as in SQuAD."""
    wanted, given = careful_words(gold), careful_words(prediction)
    return f_measure((Counter(wanted) & Counter(given)).total(), len(wanted), len(given))


@text_match("The prediction is a correct answer.")
def exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and gold.strip() == prediction.strip()


@text_match("Exact match, ignoring case, punctuation, articles and spacing.", corrected=_same_words)
def quasi_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and normalise(gold) == normalise(prediction)


@text_match("Exact match, ignoring case, punctuation and spacing.", corrected=_same_words_and_articles)
def quasi_leave_articles_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and normalise(gold, True) == normalise(prediction, True)


@text_match("The prediction starts with a correct answer.", corrected=_whole_prefix)
def prefix_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and prediction.strip().startswith(gold.strip())


@text_match("Prefix match, ignoring case, punctuation, articles and spacing.", corrected=_same_first_words)
def quasi_prefix_exact_match(gold: str, prediction: str) -> float:
    return bool(prediction) and normalise(prediction).startswith(normalise(gold))


@text_match("Exact match of what follows the last space.", corrected=_same_answer)
def exact_match_indicator(gold: str, prediction: str) -> float:
    return exact_match(gold.rpartition(" ")[2], prediction.rpartition(" ")[2])


@text_match("Exact match of the last number.", corrected=_same_final_number)
def final_number_exact_match(gold: str, prediction: str) -> float:
    def final_number(text: str) -> str:
        return ["", *_HELM_NUMBER.findall(text)][-1].replace(",", "")

    return exact_match(final_number(gold), final_number(prediction))


@text_match("Overlap between the sets of words.", corrected=_counted_f1)
def f1_score(gold: str, prediction: str) -> float:
    wanted, given = set(normalise(gold).split()), set(normalise(prediction).split())
    return f_measure(len(wanted & given), len(wanted), len(given))


def _absolute_difference(attempts: Sequence[Attempt], scoring: Scoring) -> Iterator[Scores]:
    def whole_number(text: str) -> int | None:
        try:
            return int(text.replace(",", ""))
        except ValueError:
            return None

    for attempt in attempts:
        given = whole_number(attempt.predictions(scoring.adapter)[0])
        wanted = [whole_number(gold) for gold in attempt.golds]
        readable = [abs(each - given) for each in wanted if each is not None and given is not None]
        yield {
            "absolute_value_difference": max((abs((each or 0) - (given or 0)) for each in wanted), default=None),
            "absolute_value_difference_corrected": min(readable, default=None),
        }


register(
    Scorer(
        name="absolute_value_difference",
        metrics=[
            Metric(f"absolute_value_difference{suffix}", description, True, (0.0, float("inf")))
            for suffix, description in (
                ("", "The distance between two whole numbers. Other text counts as 0."),
                ("_corrected", "The distance to the nearest correct number. Other text has no score."),
            )
        ],
        each=_absolute_difference,
        why_missing="no completion is a whole number",
    )
)
