"""Finds which one of a closed set of answers a reply gives: a lettered choice, a label, or yes or no."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from helmray.models.reading.text import CONCLUDES, USUAL_CHARACTERS, Found, Span, Text

_YES = r"yes|yeah|yep|yup|affirmative|ja|oui|sí|sim|да|是的|是|はい"
_NO = r"no|nope|nah|nein|non|não|нет|不是|否|いいえ|(?:afraid|absolutely|certainly|definitely|of course|think) not|not at all"
# "No" is also a word before a noun, so it answers only where a clause ends after it.
_CLAUSE_ENDS = r"(?= *(?:[^\w\s'-]|$|\n| - )| (?:or|and|because|as|since|but|it|it's|they|there|we|you|I|the|that)\b)"
_YES_OR_NO = re.compile(rf"(?<![\w-])(?:({_YES})(?!\w)|({_NO})(?!\w){_CLAUSE_ENDS})", re.IGNORECASE)
_TRUE_OR_FALSE = re.compile(
    r"\b(?:(true|(?:^|(?<=that's )|(?<=that is ))(?:correct|right)(?=[.!,]|$))|(false|untrue|incorrect))\b",
    re.IGNORECASE,
)
_BINARY = ({"yes", "no"}, {"true", "false"})

_DENIED = re.compile(
    r"(?:\bnot|n't|\bcannot|\bnever|\bneither|\bnor|rather than|instead of|rul\w+ out|eliminat\w+|exclud\w+|\bunlike)"
    r"(?: (?:be|an?|the|really|very|quite|at all|seem|sound|think|say|it's|it is|option|choice))* *[(\[\"']?\Z",
    re.IGNORECASE,
)
_VERDICT = r"[)\]\"'.]*(?:[^\n.;]{0,60}?(?: (?:is|are|seems|looks|would be)| ?[-–—:(,]))? ?(?:also |clearly )?"
_REJECTED = re.compile(
    rf"{_VERDICT}(?:wrong|incorrect|not (?:the )?(?:correct|right|it|answer)|unlikely|ruled out|❌|✗)"
    r"|[)\]\"']* (?:isn't|is not|doesn't|does not|can't|cannot)\b",
    re.IGNORECASE,
)
_ENDORSED = re.compile(rf"{_VERDICT}(?:(?:the |my )?(?:correct|right|best|answer)\b|✅|✓|✔)", re.IGNORECASE)
# What stands between the items of a list, or between the two sides of a doubt.
_JOINS = re.compile(
    r"(?:[\W_]|\b(?:or|and|vs|maybe|perhaps|possibly|either|option|choice|oder|ou)\b|或|\d+[.)])*", re.I
)
# "A" and "I" are words, and a capital after a noun is part of a name, as in "vitamin C".
_INTRODUCES = re.compile(
    r"(?:^|[^\w\s]|\n|\b(?:option|choice|letter|answer|is|be|was|with|choose|pick|select|say|or|and|not|nor|than|so"
    r"|of|out|leaves|to|therefore|thus|hence|clearly|definitely|probably|likely|maybe|perhaps|think|but|only)|'s"
    r"|[^\x00-\u024f])\s*\Z",
    re.IGNORECASE,
)
_ARTICLE = re.compile(r" (?!(?:is|or|and|because|since|as|seems|looks|fits|matches|best|here|for)\b)[\w\"']|'\w")


class _Mention(NamedTuple):
    span: Span
    option: int


def opening_yes_or_no(text: str) -> bool | None:
    """What a text says before anything else, if that is yes or no."""
    lead = re.match(r"\W*(?:(?:unfortunately|sorry|sadly|well|actually|i'm|i am|i)\b\W*)*", text, re.IGNORECASE)
    found = _YES_OR_NO.match(text, lead.end() if lead else 0)
    return found and bool(found[1])


def find_choice(text: Text, letters: Sequence[str], choices: Sequence[str], any_case: bool) -> Found | None:
    """By its letter or by its text. `any_case` also takes a small letter that stands alone."""
    spelled = list(_spellings(text, tuple(choices)))
    lettered = [each for each in _letters(text, letters, any_case) if not _inside(each, spelled)]
    # A choice's text after its letter is part of that mention, and so is another's: the letter decides.
    mentions: list[_Mention] = []
    for each in sorted([*lettered, *(each for each in spelled if each.span not in [x.span for x in lettered])]):
        last = mentions[-1] if mentions else None
        if last in lettered and last and re.fullmatch(r"[ .:)\]\-–—(\"']*", text[Span(last.span.end, each.span.start)]):
            if each not in lettered or each.option == last.option:
                mentions[-1] = _Mention(Span(last.span.start, each.span.end), last.option)
                continue
        mentions.append(each)
    letter_at = {each.span.start: each.span for each in lettered}
    by_letter = [each for each in mentions if each.span.start in letter_at]
    if (chosen := _decide(text, mentions) or (None if text.stated else _decide(text, by_letter))) is None:
        return None
    return Found(letters[chosen.option], letter_at.get(chosen.span.start, chosen.span), option=chosen.option)


def find_label(text: Text, labels: Sequence[str]) -> Found | None:
    names = [label.casefold() for label in labels]
    if set(names) not in _BINARY:
        chosen = _decide(text, list(_spellings(text, tuple(labels))))
    else:
        yes = names.index("yes" if "yes" in names else "true")
        plain, other = (
            [_Mention(Span(*found.span()), yes if found[1] else 1 - yes) for found in pattern.finditer(text.body)]
            for pattern in ((_YES_OR_NO, _TRUE_OR_FALSE) if "yes" in names else (_TRUE_OR_FALSE, _YES_OR_NO))
        )
        # Of two answers, to deny one is to give the other.
        plain, other = (
            [_Mention(_with_denial(text, each), each.option ^ _is_denied(text, each)) for each in mentions]
            for mentions in (plain, other)
        )
        chosen = _decide(text, plain or other)
    return chosen and Found(labels[chosen.option], chosen.span, option=chosen.option)


def _decide(text: Text, mentions: Sequence[_Mention]) -> _Mention | None:
    """The last statement of an answer decides. Without one, only a reply that singles an option out has an answer."""
    standing = [each for each in mentions if not _is_denied(text, each) and not _is_rejected(text, each, mentions)]
    listed = {
        each
        for left, right in pairwise(standing)
        if left.option != right.option and _JOINS.fullmatch(text.body, left.span.end, right.span.start)
        for each in (left, right)
    }
    for stated in reversed(text.stated):
        if inside := _within(standing, stated):
            doubted = len(inside) > 1 and inside[0] in listed and inside[1] in listed
            return None if doubted or _opens_a_list(text, inside[0], standing, listed) else inside[0]
    for part in dict.fromkeys([text.before_explanation(), text.whole]):
        if found := _singled_out(text, part, _within(standing, part), listed):
            return found
    return None


def _opens_a_list(text: Text, first: _Mention, standing: Sequence[_Mention], listed: set[_Mention]) -> bool:
    """As in "Answer:" above every option, each on its own line."""
    following = standing[standing.index(first) + 1 :][:1]
    return first in listed and any(each in listed and each.option == first.option + 1 for each in following)


def _singled_out(text: Text, part: Span, standing: Sequence[_Mention], listed: set[_Mention]) -> _Mention | None:
    free = [each for each in standing if each not in listed and not _is_asked(text, each)]
    lines, sentences = text.lines(part), text.sentences(part)
    if not standing or not lines:
        return None

    def alone_on(line: Span) -> list[_Mention]:
        return [each for each in _within(free, line) if text.trimmed(line, _MARKS) == text.trimmed(each.span, _MARKS)]

    heads = [each for line in lines for each in _within(standing, line) if _starts(text, line, each)]
    bold = [each for span in text.bold for each in _within(standing, span)]
    signs = (
        [each for line in (lines[0], lines[-1]) for each in alone_on(line)][-1:] if len(heads) < 3 else [],
        [each for each in standing if _ENDORSED.match(text.body, each.span.end, _next_start(text, each, standing))],
        bold if len(listed.intersection(bold)) < 2 else [],
        _within(free, sentences[-1]) if CONCLUDES.match(text[sentences[-1]]) else [],
        alone_on(lines[0]) or alone_on(lines[-1]),
        [each for each in heads if each in free] if heads and _starts(text, lines[0], heads[0]) else [],
        free,
    )
    return next((each[0] for each in signs if len({mention.option for mention in each}) == 1), None)


_MARKS = ".:!()[]\"'$。-"


def _starts(text: Text, line: Span, mention: _Mention) -> bool:
    return not re.sub(r"(?i)option|choice|\W", "", text[Span(line.start, mention.span.start)])


def _within(mentions: Sequence[_Mention], span: Span) -> list[_Mention]:
    return [each for each in mentions if span.start <= each.span.start < span.end]


def _inside(letter: _Mention, spelled: Sequence[_Mention]) -> bool:
    return any(each.span != letter.span and _within([letter], each.span) for each in spelled)


def _next_start(text: Text, mention: _Mention, mentions: Sequence[_Mention]) -> int:
    later = (each.span.start for each in mentions if each > mention and each.option != mention.option)
    return next(later, len(text.body))


def _denial(text: Text, mention: _Mention) -> re.Match[str] | None:
    return _DENIED.search(text.body, max(0, mention.span.start - 40), mention.span.start)


def _is_denied(text: Text, mention: _Mention) -> bool:
    return _denial(text, mention) is not None


def _with_denial(text: Text, mention: _Mention) -> Span:
    denial = _denial(text, mention)
    return Span(denial.start(), mention.span.end) if denial else mention.span


def _is_rejected(text: Text, mention: _Mention, mentions: Sequence[_Mention]) -> bool:
    """What follows an announced answer is its explanation, and "No, that is wrong" is an answer."""
    if any(not re.search(r"\w", text[Span(s.start, mention.span.start)]) for s in text.stated if s <= mention.span):
        return False
    if _YES_OR_NO.match(text.body, mention.span.start) or _TRUE_OR_FALSE.match(text.body, mention.span.start):
        return False
    return bool(_REJECTED.match(text.body, mention.span.end, _next_start(text, mention, mentions)))


def _is_asked(text: Text, mention: _Mention) -> bool:
    return text.body.startswith("?", mention.span.end) and bool(text.body[mention.span.end + 1 :].strip())


def _letters(text: Text, letters: Sequence[str], any_case: bool) -> Iterator[_Mention]:
    body, places = text.body, {letter: place for place, letter in enumerate(letters)}
    for found in re.finditer(
        r"(?<![A-Za-z0-9°/'-])(?<![A-Za-z]\.)[A-Za-z0-9](?![A-Za-z0-9+#]|\.\w|-\w)|(?<=[A-Z]/)[A-Z]\b", body
    ):
        start, end = found.span()
        if found[0] in places:
            is_word = found[0] in "AI" and _ARTICLE.match(body, end) and Span(start, end) not in text.bold
            is_word = is_word and not re.search(r"(?i)(?:option|choice) \Z", body[max(0, start - 7) : start])
            if not is_word and (_INTRODUCES.search(body[max(0, start - 12) : start]) or Span(start, end) in text.bold):
                yield _Mention(Span(start, end), places[found[0]])
        elif any_case and found[0].upper() in places:
            whole = [text.trimmed(each, _MARKS) for each in (text.whole, *text.stated, *text.bold)]
            opens = any(each.start == start for each in whole) and body[end : end + 1] in (")", ".")
            if Span(start, end) in whole or opens or body[max(0, start - 1) : end + 1] == f"({found[0]})":
                yield _Mention(Span(start, end), places[found[0].upper()])


def _spellings(text: Text, options: tuple[str, ...]) -> Iterator[_Mention]:
    """Where options are written out. The longest wins, and of those that differ only in case, the exact one."""
    pattern, order = _spelling_pattern(options)
    for found in pattern.finditer(text.body):
        option = options.index(found[0]) if found[0] in options else order[(found.lastindex or 1) - 1]
        is_word = found[0] in ("A", "I", "a") and _ARTICLE.match(text.body, found.end())
        if not is_word:
            yield _Mention(Span(*found.span()), option)


@lru_cache(maxsize=256)
def _spelling_pattern(options: tuple[str, ...]) -> tuple[re.Pattern[str], list[int]]:
    def spelled(option: str) -> str:
        plain = Text(option).plain.translate(USUAL_CHARACTERS).strip()
        words = re.split(r"(?<=\w)[\s_-]+(?=\w)|\s+", plain.rstrip(".") or plain)
        return r"[\s_-]+".join(map(re.escape, words)) if plain else "(?!)"

    order = sorted(range(len(options)), key=lambda place: -len(options[place]))
    # Scripts that put no space between words need no gap around an option.
    letter = r"[^\W\u0e00-\u9fff]"
    either = "|".join(f"({spelled(options[place])})" for place in order) or "(?!)"
    edge = rf"(?<!{letter})(?<!\d[.,/])(?<![^\s]-)(?!(?<=-)\d)(?:{either})(?!{letter}|[+#]|[.,/]\d|-(?:\W|$))"
    return re.compile(edge, re.IGNORECASE), order
