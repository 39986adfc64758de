"""Reads a server's JSON as completions: the answer apart from the reasoning, and only the tokens that wrote it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from helmray.models.api.faults import Fault
from helmray.models.reading.turns import finished
from helmray.records import Completion, FinishReason, Request

Json = Mapping[str, Any]

# Gemini adds its cause, as in "content_filter: RECITATION".
_WITHHELD = re.compile("content_filter|refusal|safety|recitation|prohibited_content|guardrail", re.IGNORECASE)
_FINISH: dict[object, FinishReason] = {"stop": "stop", "length": "length", "eos": "endoftext"}
# OpenAI's mark for a token whose log-probability it does not give.
_NOT_GIVEN = -9999.0
# An echo is recognised by the last few of the prompt's ASCII letters and digits.
_NOT_SPELLED = re.compile(r"bytes:|\\x[0-9a-f]{2}|<0x[0-9A-F]{2}>|<\|\w+\|>|</?s>|[^A-Za-z0-9]")
_TAIL = 8


class NoEcho(Fault):
    """The reply does not score the prompt."""


class Tokens(NamedTuple):
    """What a server says that a call used."""

    prompt: int | None = None
    completion: int | None = None
    reasoning: int | None = None
    cached: int | None = None


def read_usage(reply: Json) -> Tokens:
    def section(parent: Json, name: str) -> Json:
        return found if isinstance(found := parent.get(name), dict) else {}

    usage = section(reply, "usage")
    reasoning = section(usage, "completion_tokens_details").get("reasoning_tokens")
    cached = section(usage, "prompt_tokens_details").get("cached_tokens")
    counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"), reasoning, cached)
    return Tokens(*(int(each) if isinstance(each, int | float) and 0 <= each < 2**31 else None for each in counts))


def read_generated(choice: Json, request: Request, used: Tokens) -> Completion:
    said = choice.get("finish_reason")
    if isinstance(said, str) and _WITHHELD.match(said):
        return Completion("", blocked=True)
    text, reasoning = _written(choice)
    tokens, logprobs = _logprobs(choice)
    refused = bool(choice.get("message", {}).get("refusal"))
    written = Completion(text, tokens, logprobs, None, _FINISH.get(said, "unknown"), None, reasoning, blocked=refused)
    return finished(written, request.stop_sequences, reasoned=bool(used.reasoning), chat=request.chat)


def read_echoed(choice: Json, request: Request, used: Tokens, max_tokens: int = 0) -> Completion:
    """Tokens are matched to the text from its end, since a server may put a start token before it."""
    tokens, logprobs = _logprobs(choice)
    if request.token_ids is not None:
        end = len(request.token_ids)
        is_echo = len(tokens) >= end and len(tokens) > (used.completion or 0)
    else:
        _, echoed, added = _text(choice.get("text") or "").partition(request.prompt)
        # Asked for no tokens, vLLM still counts one, which it does not list.
        written = (used.completion or _covering(tokens, len(added))) if added or max_tokens else 0
        end = max(0, len(tokens) - written)
        # Tokens seldom spell a prompt exactly: spaces are marked or dropped, and characters are split.
        spelled, wanted = (_NOT_SPELLED.sub("", text) for text in ("".join(tokens[:end]), request.prompt))
        is_echo = end > 0 and 2 * len(spelled) >= len(wanted) and spelled.endswith(wanted[-_TAIL:])
        is_echo &= bool(wanted or echoed)
    if not is_echo:
        raise NoEcho("the server ignores `echo`: it gave no log-probabilities for the prompt")

    tokens, logprobs, start = tokens[:end], logprobs[:end], request.answer_start
    answer = None if start is None else max(1, _covering(tokens, len(request.prompt) - start))
    scored = logprobs[1:]
    if None in scored[-(answer or 0) :] or (scored and not any(scored)):
        raise NoEcho("the server's log-probabilities for the prompt are missing or all zero")
    total = math.fsum(each for each in scored if each is not None)
    return Completion(request.prompt, tokens, [None, *scored], total, "length", answer)


def _written(choice: Json) -> tuple[str, str | None]:
    """The text, and the reasoning if the server has set that apart."""
    if "message" not in choice:
        return _text(choice["text"]), None
    message = choice["message"]
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return _text(content), reasoning if isinstance(reasoning, str) else None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("a text is expected")
    return value


def _logprobs(choice: Json) -> tuple[list[str], list[float | None]]:
    """Chat's form, which llama.cpp also uses for completions, or the older one. Empty if there are none."""
    given = choice.get("logprobs") or {}
    if given.get("content"):
        pairs = [(each["token"], each.get("logprob")) for each in given["content"]]
    else:
        pairs = list(zip(given.get("tokens") or (), given.get("token_logprobs") or (), strict=False))
    return [_text(token) for token, _ in pairs], [_logprob(value) for _, value in pairs]


def _logprob(value: object) -> float | None:
    # Rounding can leave a certain token a little above zero.
    return min(0.0, float(value)) if isinstance(value, int | float) and _NOT_GIVEN < value < 1e-3 else None


def _covering(tokens: Sequence[str], characters: int) -> int:
    """How many final tokens overlap so many final characters. One that spans the seam counts, as it does locally."""
    count = 0
    while characters > 0 and count < len(tokens):
        count += 1
        characters -= _length(tokens[-count])
    # Tokens with no text of their own begin the character that the next one completes.
    while 0 < count < len(tokens) - 1 and not tokens[-count - 1]:
        count += 1
    return count


def _length(token: str) -> int:
    """The characters that start in a token. A part of one is written as `bytes:\\xe2\\x80`."""
    if not token.startswith("bytes:"):
        return len(token)
    data = token.removeprefix("bytes:").encode().decode("unicode_escape").encode("latin-1")
    return sum(byte & 0xC0 != 0x80 for byte in data)
