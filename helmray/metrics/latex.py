"""Accuracy on MATH: whether two answers in LaTeX are equal, by the rules of Hendrycks et al. 2021."""

import re

from helmray.metrics.matching import text_match

_REWRITES = (
    *(("\n", ""), ("\\!", ""), ("\\\\", "\\"), ("tfrac", "frac"), ("dfrac", "frac")),
    *((each, "") for each in ("\\left", "\\right", "^{\\circ}", "^\\circ", "\\$")),
)
_RATIO = re.compile(r"(0|-?[1-9][0-9]*)/(0|-?[1-9][0-9]*)")
_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")


def _canonical(answer: str) -> str:
    """Raises ValueError for LaTeX that the rules cannot read."""
    for old, new in _REWRITES:
        answer = answer.replace(old, new)
    answer, *units = answer.split("\\text{ ")
    if len(units) > 1:
        raise ValueError("several units")
    answer = answer.replace("\\%", "").replace(" .", " 0.").replace("{.", "{0.")
    if answer.startswith("."):
        answer = "0" + answer
    if answer.count("=") == 1 and answer.index("=") <= 2:
        answer = answer.partition("=")[2]
    head, *roots = answer.split("\\sqrt")
    answer = "\\sqrt".join([head, *map(_braced, roots)]).replace(" ", "")
    answer = _braced_fractions(answer)
    ratio = _RATIO.fullmatch("1/2" if answer == "0.5" else answer)
    return f"\\frac{{{ratio[1]}}}{{{ratio[2]}}}" if ratio else answer


def _braced(text: str) -> str:
    """Puts braces round an argument of one character."""
    if not text:
        raise ValueError("a command has no argument")
    return text if text[0] == "{" else f"{{{text[0]}}}{text[1:]}"


def _braced_fractions(answer: str) -> str:
    result, *fractions = answer.split("\\frac")
    for each in fractions:
        if len(each) == 1 and each != "{":
            return answer
        result += "\\frac" + (each if each.startswith("{") else _braced(each[:1]) + _braced(each[1:]))
    return result


def _group(text: str) -> str | None:
    """What lies between an opening brace at the start and its partner."""
    depth = 0
    for brace in re.finditer("[{}]", text) if text.startswith("{") else ():
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[1 : brace.start()]
    return None


def _helm_boxed(solution: str) -> str | None:
    _, box, rest = solution.rpartition("\\boxed")
    return _group(rest) if box else None


def _boxed(solution: str) -> str | None:
    """Also reads `\\fbox{3}` and `\\boxed 3`."""
    *before, rest = _BOX.split(solution)
    if not before:
        return None
    return _group(rest) if rest.startswith("{") else rest.partition("$")[0].strip()


@text_match("The answer is the right one, in any of the usual ways to write it in LaTeX.")
def math_equiv(gold: str, prediction: str) -> float:
    try:
        return _canonical(gold) == _canonical(prediction)
    except ValueError:
        return gold == prediction


def _same_box(gold: str, prediction: str) -> float:
    """Equivalence of the last boxed answers. A solution that has none is wrong."""
    wanted, given = _boxed(gold), _boxed(prediction)
    return math_equiv(wanted, given) if wanted and given else 0.0


@text_match("Equivalence of the last boxed answers.", corrected=_same_box)
def math_equiv_chain_of_thought(gold: str, prediction: str) -> float:
    wanted, given = _helm_boxed(gold), _helm_boxed(prediction)
    return wanted == given if wanted is None or given is None else math_equiv(wanted, given)
