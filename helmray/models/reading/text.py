"""A reply as plain text, and the parts of it that say where its answer is: boxes, announcements and bold type."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from typing import NamedTuple, Self


class Span(NamedTuple):
    start: int
    end: int


# Each character has one in its place, so positions hold in both texts.
USUAL_CHARACTERS: dict[int, int | str] = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys((0x2212, 0x2011, 0x2010), "-"),
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((0x3000, 0x0D), " "),
}
_STRESS = re.compile(
    r"\*\*\*(?=\w)([^\n*]+)\*\*\*|\*\*(?=\S)(.+?)(?<=\S)\*\*(?!\*)|(?<!\w)__(?=\S)(.+?)__(?!\w)|(?<!`)`([^`\n]+)`(?!`)"
    r"|<(?:b|strong)>(.+?)</(?:b|strong)>"
)
# All of a match but its groups is markup.
_MARKUP = re.compile(
    r"(?<![\w*])\*(?=\w)([^*\n]+)(?<=[\w.:])\*(?![\w*])|(?<!\w)_(?=[^\W_])([^_\n]+)_(?!\w)|(?<=\w)\\(_)"
    r"|^ {0,3}```[\w+-]* *$|^ {0,3}#{1,6} +(?=\S)|^ {0,3}-{3,} *$|</?(?:summary|p|response|output)>",
    re.MULTILINE,
)
_QUOTED = re.compile(r"^ {0,3}> (?=\S)", re.MULTILINE)
_LATEX = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}|\{(,)\}|\\([$%])|\\[()\[\]!,]|\\;|\$\$"
    r"|(?<![\w\\])\$(?![\s$])([^$\n]{1,80})(?<=[^\s\\])\$(?!\d)"
)
# Only so many of the last statements of an answer are looked at.
_MOST_STATED = 12
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(
    r"<answer>(.*?)(?:</answer>|\Z)|\"answer\"\s*:\s*(?:\"((?:[^\"\\]|\\.)*)\"|([^,}\n]+))", re.I | re.S
)
_HEADING = re.compile(r"^ {0,3}#{1,3} +\S.*$", re.MULTILINE)

_COURTESY = (
    r"(?:sure(?: thing)?|certainly|of course|okay|ok|alright|all right|got it|hello|hi(?: there)?|hmm+|well"
    r"|(?:that's |that is |what )?(?:an? )?(?:great|good|interesting|nice|excellent) (?:question|one)"
    r"|thanks?(?: you)? for [^.!\n]*|(?:i'm |i am |i'd be |i would be )?(?:happy|glad) to [^.!:\n]*"
    r"|i can (?:certainly )?(?:help|do|answer)[^.!:\n]*)"
)
_CHATTER = (
    # Courtesies before the answer, sentences that only introduce it, and offers of more help.
    re.compile(rf"\A(?:\s*{_COURTESY}(?:[.!,:]+(?=\s)| [-–—] ))+", re.IGNORECASE),
    re.compile(
        r"\A\s*(?:(?:here(?:'s| is| are| you go| it is| goes)|below (?:is|are))\b"
        r"[^\n:.]{0,150}(?::(?=\s)|[.!](?= *\n))"
        r"|(?:let's|let us|let me|i'll|i will) (?:think|see|work|solve|break|look|go|take|analy[sz]e|figure|check|walk"
        r"|consider|explain|help|answer|read)\b[^\n.:!]{0,120}[.:!]+)",
        re.IGNORECASE,
    ),
    re.compile(
        r"(?:^|(?<=[.!?] )| [–—] )[ (_*-]{0,4}(?:(?:please )?let me know|feel free to|would you like|do you want me"
        r"|(?:i )?hope (?:this|that|it) (?:\w+ )?(?:helps|is helpful)|is there anything|(?:need )?anything else"
        r"|happy to (?:help|explain)|(?<=\()note:"
        r"|if you (?:have|need|want|would like|'d like) (?:any|more|further|me|anything|a more))(?!\w).*\s*\Z",
        re.IGNORECASE | re.MULTILINE,
    ),
)
_ANNOUNCES = (
    r"(?<!this )(?<!that )\b(?:answer|my (?:choice|pick|guess)"
    r"|(?:correct|best|right|final) (?:option|choice|label|result|response|letter|output|value))"
    r"(?: (?:to|for) [^\n.:]{1,120}?| here| then)?"
    r"(?: (?:is|would be|should be|must be|will be|has to be|(?:seems|appears) to be)\b"
    r"(?! (?:based on|supported by|correct because|derived from|found in))"
    r"(?:,? (?:clearly|definitely|probably|most likely|likely|therefore|simply|actually|indeed)\b,?)?(?: ?:)?| ?[:=])"
    r"|^(?:final |my |the )?answer(?: *$| [-–—] )"
    r"|\bI(?:'d|'ll| would| will|'m| am)? (?:choose|pick|select|go with|going with|answer)\b:?"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta|antwoord|odpowiedź|cevap|ответ)"
    r"(?: correcte| correcta| correta| corretta)?(?: ?:| (?:ist|lautet|est|es|é|è|is|[-–—])(?= ):?)"
    r"|(?:答案|答え|正解|정답)(?:是|为|為|は|은)? ?:?|^#### "
    # These also head the steps of a working.
    r"|(?P<weak>^[ *•-]*(?:result|label|sentiment|category|classification|verdict|prediction|conclusion) ?:)"
)
_CORRECTS = re.compile(
    r"(?:^|(?<=[.!?…] ))(?:(?:no|oh|but|hmm),? )?"
    r"(?:(?P<sure>(?:sorry, )?i (?:misspoke|meant)|correction|oops)|wait|actually|on second thought)\b[,:.!]?",
    re.IGNORECASE | re.MULTILINE,
)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|suppose|supposing|assum\w+|might think|may think)\b[^.,;:!?\n]*\Z", re.IGNORECASE
)
_EXPLAINS = re.compile(
    r"(?:^|(?<=[.!] ))[ (*•-]{0,4}(?:(?:explanation|reason(?:ing)?|rationale|justification|notes?"
    r"|why|working|steps|check"
    r"|verification|evidence|source|checks)(?: ?[:?]| *$)|here(?:'s| is) (?:why|how|the (?:reason"
    r"|work|break|calc|step))"
    r"|(?:this|that)(?: is|'s) because|to (?:verify|check|confirm|see why)\b|let(?:'s| me) (?:verify|check)\b)",
    re.IGNORECASE | re.MULTILINE,
)
# A full stop ends no sentence after an initial or a common abbreviation.
_SENTENCE_END = re.compile(
    r"\n|[!?]+(?=\s|$)|。"
    r"|(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|vs))(?<!\b(?:Mrs|Inc|Ltd|Gen|e\.g|i\.e))\.(?=\s+[^\sa-z]|\s*$)"
)
CONCLUDES = re.compile(
    r"(?:so|therefore|thus|hence|overall|in (?:conclusion|short|summary)|actually|(?:that"
    r"|this) (?:means|leaves|gives))\b",
    re.IGNORECASE,
)


class Text:
    """`plain` is a reply less its markup. `body` is that with usual characters, and with blanks for the chatter."""

    def __init__(self, reply: str, cue: str = "", latex: bool = True, quotes: bool = True, ends: int = 0) -> None:
        """`cue` is the prompt's last words, which a reply may repeat.

        `latex` takes LaTeX's marks out too, and `quotes` the ">" that opens a quoted line. With `ends`, only so many
        characters at each end of a longer reply are kept.
        """
        self._cue = cue.strip(" \n$")
        # For each character of the plain text, its place in the reply.
        self.plain, self._places = reply, list(range(len(reply)))
        if ends and len(reply) > 2 * ends:
            self.plain, self._places = reply[:ends] + reply[-ends:], self._places[:ends] + self._places[-ends:]
        stressed = [self.in_reply(Span(*each.span(each.lastindex or 0))) for each in _STRESS.finditer(self.plain)]
        headings = [self.in_reply(Span(*each.span())) for each in _HEADING.finditer(self.plain)]
        for pattern in (_STRESS, _MARKUP, *[_QUOTED] * quotes, *[_LATEX] * (2 * latex)):
            self._take_out(pattern)
        self.body = self.plain.translate(USUAL_CHARACTERS)
        for pattern in (*_CHATTER, *_CHATTER[1:]):
            if (rest := pattern.sub(lambda found: re.sub(".", " ", found[0]), self.body)).strip():
                self.body = rest
        self.headings = [self._plain_span(*each) for each in headings]
        # A heading, or a label such as "Step 1:", is no answer.
        bold = [self.trimmed(self._plain_span(*each)) for each in stressed]
        self.bold = [each for each in bold if self[each] and not self._is_label(each)]

    def __getitem__(self, span: Span) -> str:
        return self.body[span.start : span.end]

    @property
    def whole(self) -> Span:
        return self.trimmed(Span(0, len(self.body)))

    def trimmed(self, span: Span, marks: str = "") -> Span:
        text, dropped = self[span], f" \t\n{marks}"
        start = span.start + len(text) - len(text.lstrip(dropped))
        return Span(start, start + len(text.strip(dropped)))

    def written(self, span: Span) -> str:
        return self.plain[span.start : span.end]

    def in_reply(self, span: Span) -> Span:
        return Span(self._places[span.start], self._places[span.end - 1] + 1)

    def only(self, span: Span) -> Self:
        """The same text, with nothing before or after a stretch of it."""
        part = copy(self)
        part.body, part.bold = (
            " " * span.start + self[span],
            [each for each in self.bold_in(span) if each.end <= span.end],
        )
        vars(part).pop("stated", None)
        return part

    def corrected(self) -> Self | None:
        """What follows the reply's last change of mind, if that comes to a conclusion of its own."""
        for found in list(_CORRECTS.finditer(self.body))[-1:]:
            rest = self.only(Span(found.end(), len(self.body)))
            last = rest.sentences(rest.whole)[-1:]
            if last and (found["sure"] or rest.stated or CONCLUDES.match(rest[last[0]])):
                return rest
        return None

    @cached_property
    def stated(self) -> list[Span]:
        """What the reply gives out as its answer, in order. Each runs to the end of its line or box."""
        tagged = [Span(*found.span(found.lastindex or 0)) for found in _TAGGED.finditer(self.body)]
        spans = (self.trimmed(each) for each in tagged or self.boxes() or self._announced())
        return [each for each in spans if self[each]]

    def boxes(self) -> list[Span]:
        spans = []
        for box in list(_BOX.finditer(self.body))[-_MOST_STATED:]:
            depth = 1
            for brace in re.compile(r"(?<!\\)[{}]").finditer(self.body, box.end(), box.end() + 2000):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    spans.append(Span(box.end(), brace.start()))
                    break
        return spans

    def before_explanation(self) -> Span:
        """All of it, unless an explanation follows something else."""
        whole = self.whole
        later = (found.start() for found in _EXPLAINS.finditer(self.body) if found.start() > whole.start)
        return self.trimmed(Span(whole.start, next(later, whole.end)))

    def lines(self, span: Span) -> list[Span]:
        """Those that have text, less the headings above it."""
        spans = [self.trimmed(Span(*found.span())) for found in re.compile(r"\S.*").finditer(self.body, *span)]
        return [each for each in spans if not self._in_heading(each)] or spans

    def sentences(self, span: Span) -> list[Span]:
        spans = []
        for line in self.lines(span):
            ends = [found.end() for found in _SENTENCE_END.finditer(self.body, *line)]
            spans += [self.trimmed(Span(*each)) for each in zip([line.start, *ends], [*ends, line.end], strict=True)]
        return [each for each in spans if self[each]]

    def bold_in(self, span: Span) -> list[Span]:
        return [each for each in self.bold if span.start <= each.start < span.end]

    def _announced(self) -> Iterator[Span]:
        found = list(_announcing(self._cue).finditer(self.body))[-_MOST_STATED:]
        concludes = found and any(CONCLUDES.match(self[each]) for each in self.sentences(self.whole)[1:][-1:])
        if concludes or not all(each["weak"] for each in found):
            found = [each for each in found if not each["weak"]]
        for each, following in zip(found, [*found[1:], None], strict=False):
            if _SUPPOSED.search(self.body, max(0, each.start() - 60), each.start()):
                continue
            if line := re.compile(r"\s*(.+)").match(self.body, each.end(), following.start() if following else 1 << 30):
                yield Span(*line.span(1))

    def _in_heading(self, span: Span) -> bool:
        return any(each.start <= span.start < each.end for each in self.headings)

    def _is_label(self, span: Span) -> bool:
        is_step = re.match(r"(?:step|part) \d+\b", self[span], re.IGNORECASE)
        return bool(is_step) or ":" in self.body[span.end - 1 : span.end + 1] or self._in_heading(span)

    def _take_out(self, pattern: re.Pattern[str]) -> None:
        kept, position = [], 0
        for found in pattern.finditer(self.plain):
            kept += [(position, found.start()), *([found.span(found.lastindex)] if found.lastindex else [])]
            position = found.end()
        if kept:
            kept.append((position, len(self.plain)))
            self._places = [place for start, end in kept for place in self._places[start:end]]
            self.plain = "".join(self.plain[start:end] for start, end in kept)

    def _plain_span(self, start: int, end: int) -> Span:
        return Span(bisect_left(self._places, start), bisect_left(self._places, end))


@lru_cache(maxsize=64)
def _announcing(cue: str) -> re.Pattern[str]:
    own = (
        rf"(?:^|(?<=  ))(?:the )?{re.escape(cue[:-1])}(?::| is\b(?! based))|"
        if re.fullmatch(r"[^\n]{2,30}:", cue)
        else ""
    )
    return re.compile(own + r"^(?-i:A):|" * (cue == "A:") + _ANNOUNCES, re.IGNORECASE | re.MULTILINE)


class Found(NamedTuple):
    """An answer, and where it stands in the plain text."""

    answer: str
    span: Span
    # Longer stretches around it. An answer that runs on past where it seems to end is matched whole against these.
    around: tuple[str, ...] = ()
    # Of a lettered choice or a label: its position among them.
    option: int | None = None
