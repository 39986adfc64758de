"""Reads a model's keys from the environment, and takes them out of whatever a server says."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, quote, urlsplit

from helmray.errors import ModelStopped
from helmray.models.api.settings import ApiSettings
from helmray.records import Completion, Response

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|passw|sig|credential", re.IGNORECASE)
# OpenAI answers a wrong key with its first and last characters.
_MASKED = re.compile(r"[\w-]+\*{3,}[\w-]+")
_HIDDEN = "[key]"
# Local servers take placeholders such as "EMPTY", which an honest completion may hold too.
_SHORTEST_IN_ANSWERS, _SHORTEST_IN_ERRORS = 8, 4


def is_secret(name: str, value: str) -> bool:
    """Whether a header, or a parameter of the URL, is a credential."""
    return bool(_SECRET_NAME.search(name) or _VARIABLE.search(value))


def key_variables(key_variable: str | None, settings: ApiSettings) -> dict[str, str]:
    """The variables that a model needs, as far as this process has them."""
    names = [key_variable or "", *_VARIABLE.findall(" ".join(settings.headers.values()))]
    return {name: os.environ[name] for name in names if os.environ.get(name, "").strip()}


class Credentials:
    """The driver's variables come first, and then this process's own."""

    def __init__(self, key_variable: str | None, settings: ApiSettings, driver: Mapping[str, str]) -> None:
        values = {name: value.strip() for name, value in {**key_variables(key_variable, settings), **driver}.items()}

        def value_of(name: str) -> str:
            if name not in values:
                raise ModelStopped(f"{name} is not set. Export it where helmray runs.")
            return values[name]

        self.key = value_of(key_variable) if key_variable else None
        self.headers = {n: _VARIABLE.sub(lambda m: value_of(m[1]), v).strip() for n, v in settings.headers.items()}
        for name, value in {key_variable or "": self.key or "", **self.headers}.items():
            if not (value.isascii() and value.isprintable()):
                raise ModelStopped(f"{name} has a character that cannot be sent in a header. Set it again.")
        sent = [*self.headers.items(), *parse_qsl(urlsplit(settings.base_url or "").query)]
        secrets = {*values.values(), *(value.rpartition(" ")[2] for name, value in sent if is_secret(name, value))}
        self._in_answers = _pattern(secrets, _SHORTEST_IN_ANSWERS)
        # A header of any name may be a credential, and an error loses little without it.
        long_headers = {value for value in self.headers.values() if len(value) >= _SHORTEST_IN_ANSWERS}
        self._in_errors = _pattern(secrets | long_headers, _SHORTEST_IN_ERRORS)

    def scrub_error(self, text: str) -> str:
        return _MASKED.sub(_HIDDEN, self._in_errors.sub(_HIDDEN, text) if self._in_errors else text)

    def scrub(self, response: Response) -> Response:
        pattern = self._in_answers
        if pattern is None:
            return response

        def clean(each: Completion) -> Completion:
            if not pattern.search(f"{each.text} {each.reasoning} {''.join(each.tokens)}"):
                return each
            # The tokens would spell the key out again.
            text, reasoning = pattern.sub(_HIDDEN, each.text), each.reasoning and pattern.sub(_HIDDEN, each.reasoning)
            return replace(each, text=text, reasoning=reasoning, tokens=[""] * len(each.tokens))

        version = response.model_version and pattern.sub(_HIDDEN, response.model_version)
        return replace(response, completions=[clean(each) for each in response.completions], model_version=version)


def _pattern(secrets: set[str], shortest: int) -> re.Pattern[str] | None:
    """Matches each secret as it is, and as a URL or JSON would write it."""
    forms = {form for s in secrets if len(s) >= shortest for form in (s, quote(s, safe=""), s.replace("/", "\\/"))}
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None
