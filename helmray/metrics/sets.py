"""Accuracy of a statement such as "The cat is big and red.", whose attributes may come in any order."""

import re
from collections.abc import Callable

from helmray.metrics.matching import f_measure, text_match

Comparison = Callable[[set[str], set[str]], float]


def _statement(text: str) -> tuple[str, set[str]]:
    """Its subject and its attributes."""
    if text == "Nothing.":
        return "", set()
    subject, _, attributes = text.replace(".", "").rpartition(" is ")
    return subject.strip().lower(), set(attributes.split(" and "))


def _said(text: str) -> tuple[list[str], set[str]]:
    """The words of its subject, and its attributes, whatever the case and the marks."""
    subject, _, attributes = " ".join(re.findall(r"[\w,]+", text.lower())).rpartition(" is ")
    named = set(re.split(r",? and |, ", attributes.removeprefix("both "))) - {""}
    return ([], set()) if attributes.startswith("nothing") or subject == "nothing" else (subject.split(), named)


def _set_match(name: str, description: str, compare: Comparison) -> None:
    def match(gold: str, prediction: str) -> float:
        wanted, given = _statement(gold)[1], _statement(prediction.partition("\n")[0])[1]
        return compare(wanted, given) if wanted else not given

    def corrected(gold: str, prediction: str) -> float:
        """The same match, but 0 for a statement about another subject."""
        subjects = {_statement(gold)[0], _statement(prediction.partition("\n")[0])[0]} - {""}
        return match(gold, prediction) if len(subjects) < 2 else 0.0

    def standard(gold: str, answer: str) -> float:
        (subject, wanted), (other, given) = _said(gold), _said(answer)
        if not wanted:
            return bool(re.search(r"(?i)\bnothing\b", answer)) and not (given and other)
        return compare(wanted, given) if other[-1:] in (subject[-1:], [], ["it"]) else 0.0

    text_match(description, name, corrected, standard)(match)


_set_match("exact_set_match", "The prediction names exactly the right attributes.", lambda a, b: a == b)
_set_match("iou_set_match", "Attributes in both, over attributes in either.", lambda a, b: len(a & b) / len(a | b))
_set_match("f1_set_match", "F1 of the attributes.", lambda a, b: f_measure(len(a & b), len(a), len(b)))
