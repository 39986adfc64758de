"""Finds the answer in a chatty reply. HELM's strict scores keep their names, and this one stands beside them."""

import re
from collections.abc import Sequence
from functools import lru_cache

from helmray.metrics.matching import careful_words, numbers
from helmray.metrics.registry import register
from helmray.metrics.scorer import Attempt, Metric, Scorer, Scores, Scoring, letters_of, one_by_one
from helmray.prompts.adapter import JOINT

EXTRACTED, UNREADABLE, UNFINISHED = "extracted_match", "unreadable_reply", "reasoning_unfinished"

_MARKUP = re.compile(r"\*+|`+|__|\\[()\[\]]")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}")
_ANNOUNCED = re.compile(
    r"\\boxed\{(?P<boxed>[^{}]*)\}|\b(?:answer|(?:correct|best|right) (?:option|choice))"
    r"(?: is\b:?| would be\b| should be\b|\"?\s*:)\s*(?=(?P<said>[^\n]*))",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,.;:!](?:\s|$)| because | since ")


def read_choice(reply: str, letters: Sequence[str], choices: Sequence[str]) -> int | None:
    """The position of the one choice that a reply gives, by its letter or its text. A last word overrules a first."""
    text = _plain(reply)
    leading, mentioned = _letter_patterns(tuple(letters))
    for span in [*reversed(_announced(text)), text]:
        bare = span.strip(" .:()[]\"'$").upper()
        if bare in (capitals := [letter.upper() for letter in letters]):
            return capitals.index(bare)
        spelled = [place for place, choice in enumerate(choices) if careful_words(choice) == careful_words(span)]
        if span and len(spelled) == 1:
            return spelled[0]
        # A reply that goes through the options one by one also begins with a letter.
        if (found := leading.match(span)) and sum(bool(leading.match(line)) for line in span.split("\n")) == 1:
            return letters.index(found[1])
    named = {first or second for first, second in mentioned.findall(text)}
    return letters.index(named.pop()) if len(named) == 1 and not re.search(r"\bnot\b|n't\b", text) else None


def read_answer(reply: str) -> str:
    """What a reply last announces as its answer, or else its first line."""
    text = _plain(reply)
    return next(filter(None, reversed(_announced(text))), text.partition("\n")[0])


def _plain(reply: str) -> str:
    return _LATEX_TEXT.sub(r"\1", _MARKUP.sub("", reply)).strip()


def _announced(text: str) -> list[str]:
    return [(found["boxed"] or found["said"] or "").strip() for found in _ANNOUNCED.finditer(text)]


@lru_cache(maxsize=64)
def _letter_patterns(letters: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    letter = f"(?:{'|'.join(map(re.escape, letters))})"
    hedge = rf"(?![)\]]?\s*(?:,|/|or\b|and\b)\s*\(?{letter}\b)"
    # "A" and "I" are also words, so a letter needs a mark after it, or a word that cannot follow an article.
    ending = r"(?=[)\].:,;\"'](?!\w)|\s*$|\s*\n|\s+(?:[-–(]|because\b|since\b|is (?:the )?(?:correct|right|best)\b))"
    return (
        re.compile(rf"(?:(?i:option|choice) )?[(\[\"']?({letter}){hedge}{ending}"),
        re.compile(rf"\(({letter})\)|\b(?i:option|choice) ({letter})\b"),
    )


def _score_answer(attempt: Attempt, scoring: Scoring) -> Scores:
    references, reply = attempt.instance.references, attempt.ranked[0].text
    if not attempt.golds:
        return {}
    if scoring.adapter.method == JOINT:
        letters = letters_of(scoring.adapter.reference_prefix, len(references))
        if (place := letters.get(reply.strip())) is None:
            place = read_choice(reply, list(letters), [each.text for each in references])
        return {EXTRACTED: place is not None and references[place].correct, UNREADABLE: place is None}
    answer = read_answer(reply)
    forms = {careful_words(form) for form in (reply, answer, _CLAUSE_END.split(answer)[0])} - {()}
    return {EXTRACTED: any(careful_words(gold) in forms for gold in attempt.golds), UNREADABLE: not answer}


def _score_number(attempt: Attempt, scoring: Scoring) -> Scores:
    """For golds that are worked solutions, which end in their result."""
    wanted = [number for gold in attempt.golds for number in numbers("".join(gold.split()[-1:]))[-1:]]
    if not wanted:
        return _score_answer(attempt, scoring)
    text = _plain(attempt.ranked[0].text)
    announced = [found[0] for span in _announced(text) if (found := numbers(span.rpartition("=")[2]))]
    given = (announced or numbers(text))[-1:]
    return {EXTRACTED: bool(given) and given[0] in wanted, UNREADABLE: not given}


def _score_reasoning(attempt: Attempt, scoring: Scoring) -> Scores:
    return {UNFINISHED: any(each.reasoning_unfinished for _, reply in attempt.usual for each in reply.completions)}


_METRICS = [
    Metric(EXTRACTED, 'The answer found in the reply, as in "The answer is (B).", is correct.'),
    Metric(UNREADABLE, "No answer could be found in the reply.", lower_is_better=True),
]
_WHY = "no instance has a correct answer"
register(Scorer(name="extracted_answer", metrics=_METRICS, each=one_by_one(_score_answer), why_missing=_WHY))
register(Scorer(name="extracted_number", metrics=_METRICS, each=one_by_one(_score_number), why_missing=_WHY))
register(
    Scorer(
        name="reasoning",
        metrics=[Metric(UNFINISHED, "The reasoning used up its tokens, and no answer came.", lower_is_better=True)],
        each=one_by_one(_score_reasoning),
    )
)
