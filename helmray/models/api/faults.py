"""Sorts what can go wrong with a call by what is to be done about it, and reads a server's rate-limit headers."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any


class Fault(Exception):
    """This request fails, and is not sent again in this run."""


class Transient(Fault):
    """Worth another try. The server may have charged for this one if it `went_unanswered`."""

    def __init__(self, message: str, wait: float | None = None, went_unanswered: bool = False) -> None:
        super().__init__(message)
        self.wait, self.went_unanswered = wait, went_unanswered


class Unreachable(Transient):
    """No connection was made."""


class Overloaded(Transient):
    """The server has more than it can do."""


class Throttled(Transient):
    """Over the quota."""


class Rejected(Fault):
    """A 400, which may be about one setting."""

    def __init__(self, message: str, parameter: str | None) -> None:
        super().__init__(message)
        self.parameter = parameter


class Blocked(Fault):
    """The provider's filter stopped the prompt. That is the model's answer, as its users would get it."""


class Fatal(Fault):
    """No request to this model can succeed."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Providers disagree on the status for these, so their words decide.
_NO_CREDIT = _any_of("insufficient[_ ](quota|credit|balance|funds)", "billing_", "credit balance", "out of credit")
_BAD_KEY = _any_of("invalid[_ ]api[_ ]key", "api key not valid", "incorrect api key")
_NO_MODEL = _any_of(
    "model_not_found",
    "(invalid|unknown|no such) model",
    "not a valid model",
    r"\bmodel \S+ (does not exist|not found|is not available)",
)
_FILTERED = _any_of(
    "moderation", "(input|prompt|content|request) (was|has been|is) flagged", "content[_ ](filter|policy)"
)
_NEVER_FITS = _any_of("request too large")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|h|m|s)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# A larger number in a reset header is a date, in seconds or in milliseconds.
_A_DATE = 1e9
_LONGEST_WAIT = 600


def classify(status: int, body: Any, headers: Mapping[str, str], key_variable: str | None) -> Fault:
    """`body` is the reply's JSON, or its text."""
    details = _details(body)
    if status == 200 and isinstance(details.get("code"), int):  # OpenRouter reports errors inside a 200.
        status = details["code"]
    said = f"HTTP {status}: {details.get('message') or body or 'no message'}"
    words = f"{said} {details.get('code')} {details.get('type')}"
    wait = retry_after(headers)

    if status == 402 or (status < 500 and _NO_CREDIT.search(words)):
        return Fatal(f"the account has no credit left. Top it up and run again. {said}")
    if status < 500 and status != 429 and _FILTERED.search(words):
        return Blocked(said)
    if status < 500 and _NEVER_FITS.search(words):
        return Fault(said)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(words)):
        if key_variable:
            return Fatal(f"the server refused the key in {key_variable}. {said}")
        return Fatal(f"the server wants a key. Name the variable that holds it with api_key_env=NAME. {said}")
    if status in (404, 405, 501) or (status in (400, 422) and _NO_MODEL.search(words)):
        return Fatal(f"no such model or path. Check the name, api=, and base_url, which usually ends in /v1. {said}")
    if 300 <= status < 400:
        return Fatal(f"the server redirects to {headers.get('location')}. If you trust that, make it the base_url.")
    if wait and wait > _LONGEST_WAIT:
        return Fatal(f"the server asks for a wait of {wait / 60:.0f} minutes. Run again then. {said}")
    if status == 429:
        return Throttled(said, wait)
    if status in (503, 529):
        return Overloaded(said, wait)
    if status >= 500 or status in (200, 408, 409):
        return Transient(said, wait)
    return Rejected(said, details["param"] if isinstance(details.get("param"), str) else None)


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    return _seconds(headers.get("retry-after"))


def until_reset(headers: Mapping[str, str], tokens: float) -> float | None:
    """Seconds until there is quota again, if the headers say that too little is left for another such request."""
    waits = []
    for kind, needed in (("-requests", 1), ("-tokens", tokens), ("", 1)):
        with suppress(ValueError, KeyError):
            if 0 <= float(headers[f"x-ratelimit-remaining{kind}"]) < needed:
                waits.append(_seconds(headers.get(f"x-ratelimit-reset{kind}")) or 0.0)
    return max(waits, default=None)


def _seconds(text: str | None) -> float | None:
    """Reads "1.5", "6m0s", "20ms", a Unix time or an HTTP date."""
    if not text:
        return None
    with suppress(ValueError):
        number = float(text)
        if number > _A_DATE:
            number = (number / 1000 if number > 1000 * _A_DATE else number) - time.time()
        return max(0.0, number) if math.isfinite(number) else None
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    parts = _DURATION.findall(text)
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts) if parts else None


def _details(body: Any) -> Mapping[str, Any]:
    """OpenAI nests an error under `error`, FastAPI under `detail`, and Gemini puts it in a list."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {}
    inner = body.get("error") or body.get("detail") or body
    return inner if isinstance(inner, dict) else {"message": str(inner)}
