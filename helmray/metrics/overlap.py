"""Accuracy by shared runs of words: ROUGE (Lin 2004) and BLEU (Papineni et al. 2002)."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from helmray.metrics.matching import f_measure, text_match
from helmray.metrics.words import words


def _grams(tokens: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(order)), strict=False))


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer

    return lru_cache(maxsize=1 << 16)(PorterStemmer().stem)


@lru_cache(maxsize=1024)
def _stems(text: str) -> tuple[str, ...]:
    """The tokens of Google's `rouge-score`, which HELM uses."""
    stem = _stemmer()
    return tuple(stem(word) if len(word) > 3 else word for word in re.findall("[a-z0-9]+", text.lower()))


def _rouge(gold: str, prediction: str, order: int) -> float:
    wanted, given = _grams(_stems(gold), order), _grams(_stems(prediction), order)
    return f_measure((wanted & given).total(), wanted.total(), given.total())


@text_match("F1 of the stemmed words.")
def rouge_1(gold: str, prediction: str) -> float:
    return _rouge(gold, prediction, 1)


@text_match("F1 of the pairs of stemmed words.")
def rouge_2(gold: str, prediction: str) -> float:
    return _rouge(gold, prediction, 2)


@text_match("F1 of the longest common subsequence of stemmed words.")
def rouge_l(gold: str, prediction: str) -> float:
    from rapidfuzz.distance import LCSseq

    wanted, given = _stems(gold), _stems(prediction)
    return f_measure(LCSseq.similarity(wanted, given), len(wanted), len(given))


def _bleu(gold: str, prediction: str, orders: Sequence[int]) -> float:
    wanted, given = words(gold), words(prediction)
    product = 1.0
    for order in orders:
        if not (shared := (_grams(wanted, order) & _grams(given, order)).total()):
            return 0.0
        product *= shared / (len(given) - order + 1)
    return math.exp(min(0.0, 1 - len(wanted) / len(given))) * math.pow(product, 1 / len(orders))


def _standard_bleu(gold: str, prediction: str) -> float:
    """Standard BLEU-4: the geometric mean of the precisions of runs of one to four words."""
    return _bleu(gold, prediction, (1, 2, 3, 4))


@text_match("Precision of the words, with a penalty for brevity.")
def bleu_1(gold: str, prediction: str) -> float:
    return _bleu(gold, prediction, (1,))


@text_match("Precision of the runs of four words, with a penalty for brevity.", corrected=_standard_bleu)
def bleu_4(gold: str, prediction: str) -> float:
    return _bleu(gold, prediction, (4,))
