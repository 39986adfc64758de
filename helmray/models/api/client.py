"""Gets one model's answers: every try goes through the gate, and what fails is retried, adapted or given up."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from helmray.errors import ModelStopped, first_line
from helmray.models.api.backend import CHAT_OVERHEAD, ApiModel
from helmray.models.api.connection import Connection
from helmray.models.api.credentials import Credentials
from helmray.models.api.dialect import Body, Dialect, output_limit, with_less_room
from helmray.models.api.faults import (
    Blocked,
    Fatal,
    Fault,
    Overloaded,
    Rejected,
    Throttled,
    Transient,
    Unreachable,
    classify,
    until_reset,
)
from helmray.models.api.gate import Gate
from helmray.models.api.ledger import Usage
from helmray.models.api.replies import NoEcho, Tokens, read_echoed, read_generated, read_usage
from helmray.models.api.slots import Crowding, Slots
from helmray.records import Completion, Failure, Request, Response

# Tries of one request, and the wait before the second, which then doubles. 429s are counted apart.
TRIES, FIRST_WAIT = 6, 0.25
_TRIES_THROTTLED, _TRIES_UNREACHED = 30, 2
# The model stops once so many requests have used up their tries while nothing was answered,
_PATIENCE = 5
# or it has had only 429s for longer than the minute of a quota.
THROTTLED_SECONDS = 90.0
_TIMEOUT, _REASONING_TIMEOUT = 120.0, 600.0
_LONGEST_PAUSE, _LONGEST_ERROR = 60.0, 500


@dataclass
class _Errand:
    """One request on its way to a response, which may take several calls."""

    request: Request
    started: float = field(default_factory=time.monotonic)
    completions: list[Completion] = field(default_factory=list)
    calls: list[Tokens] = field(default_factory=list)
    seconds: float = 0.0
    version: str | None = None
    in_front: float = 0.0
    faults: int = 0
    throttles: int = 0
    # Replies that were cut off, while the request is sent again to see whether they were reasoning.
    cut_off: list[Completion] = field(default_factory=list)


class Client:
    def __init__(self, model: ApiModel, variables: Mapping[str, str], gate: Gate, concurrency: int | None) -> None:
        """`variables` are the driver's. Raises ModelStopped if a key is set neither there nor here."""
        self._model, self._settings, self._gate = model, model.settings, gate
        self._credentials = Credentials(model.key_variable, model.settings, variables)
        self._connection = Connection(model, self._credentials)
        self._dialect = Dialect(model, lambda note: gate.report.notes.append(note))
        self._slots, self._one_feeder = Slots(concurrency), asyncio.Lock()
        self._hardware = f"API at {model.settings.provider or model.host}"
        # Until the server has counted some prompts, their tokens are guessed on the high side.
        self._bytes_counted, self._tokens_counted = 3.0, 1.0
        self._answered_at: float | None = None
        self._throttled_since: float | None = None
        self._crowding = Crowding()
        self._given_up, self._echoes_missed, self._no_echo = 0, 0, ""

    async def answer_all(
        self, requests: Iterable[Request], keep: Callable[[Request, Response | Failure], None], group: str = ""
    ) -> None:
        """Calls may overlap, and take turns at the slots. If the model stops, the rest of the requests are left out.

        Where the server may be queueing them, the first request of each `group` goes alone, to be timed.
        """

        async def one(request: Request) -> None:
            try:
                keep(request, await self._answer(request))
            except Exception as error:
                self._gate.stop(self._credentials.scrub_error(first_line(error)))
            finally:
                self._slots.give_back()

        async with asyncio.TaskGroup() as tasks, self._one_feeder:
            for request in () if self._gate.stopped else requests:
                if alone := self._crowding.wants_one_alone(group):
                    await self._slots.drained()
                    self._crowding.start_afresh()
                await self._slots.take()
                tasks.create_task(one(request))
                if alone:
                    await self._slots.drained()
                if self._gate.stopped:
                    break

    async def close(self) -> None:
        await self._connection.close()

    async def _answer(self, request: Request) -> Response | Failure:
        errand = _Errand(request)
        try:
            while len(errand.completions) < request.num_completions:
                try:
                    await self._try(errand)
                except Transient as fault:
                    await self._retry(errand, fault)
        except Fault as fault:
            if isinstance(fault, Blocked) and not request.echo:
                blocked = [Completion("", blocked=True)] * request.num_completions
                return Response([*errand.completions, *blocked][: len(blocked)], templated=self._settings.api == "chat")
            said = " ".join(self._credentials.scrub_error(str(fault)).split())[:_LONGEST_ERROR]
            if reason := self._reason_to_stop(fault, said, errand):
                raise ModelStopped(reason) from None
            return Failure(said)
        used = Tokens(*(None if None in counts else sum(counts) for counts in zip(*errand.calls, strict=True)))
        response = Response(
            errand.completions[: request.num_completions],
            batch_time=errand.seconds,
            hardware=self._hardware,
            templated=self._settings.api == "chat",
            model_version=errand.version,
            prompt_tokens=errand.calls[0].prompt,
            completion_tokens=used.completion,
            reasoning_tokens=used.reasoning,
            cost=self._cost(used),
            time_in_front=errand.in_front,
        )
        return self._credentials.scrub(response)

    async def _retry(self, errand: _Errand, first: Transient) -> None:
        """Takes over only after a fault, as tenacity would add a fifth to the cost of every request."""

        def spent(state: RetryCallState) -> bool:
            if isinstance(fault := _fault(state), Throttled):
                errand.throttles += 1
                others_pass = (self._answered_at or 0.0) > errand.started
                return (others_pass and errand.throttles >= _TRIES_THROTTLED) or self._only_throttled(errand)
            errand.faults += 1
            never_reached = isinstance(fault, Unreachable) and self._answered_at is None
            return errand.faults >= (_TRIES_UNREACHED if never_reached else TRIES)

        def wait(state: RetryCallState) -> float:
            if isinstance(fault := _fault(state), Throttled):  # The gate is paused.
                return 0.0
            return max(fault.wait or 0.0, FIRST_WAIT * 2 ** max(0, errand.faults - 1) * random.uniform(0.5, 1.0))

        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(Transient), stop=spent, wait=wait, reraise=True
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                await self._try(errand)

    async def _try(self, errand: _Errand) -> None:
        """Adds completions to the errand, or else changes what the next try will send."""
        request, had = errand.request, len(errand.completions)
        if request.echo and self._echoes_missed >= _PATIENCE:
            raise Fault(self._no_echo)
        body = self._dialect.body(request, had, probing=bool(errand.cut_off))
        try:
            reply, used, seconds = await self._call(body, errand)
            in_front = self._crowding.note(seconds)
        except Rejected as fault:
            if errand.cut_off:
                self._give_up_probing(errand, finished=False)
                return
            self._dialect.learn(fault, body)
            if self._dialect.body(request, had) == body:
                errand.request = with_less_room(request, fault)
            return
        try:
            completions = [self._read(choice, request, used, body) for choice in reply["choices"]]
        except (TypeError, KeyError, AttributeError, ValueError) as error:
            raise Fault(f"the reply is not in OpenAI's form ({first_line(error)})") from None
        if request.answer_start is not None and len(completions[0].tokens) < 2 and errand.seconds == 0:
            # As for a local model, a text of one token gets another before it, so that there is something to score.
            prefix = self._settings.prefix_token or self._model.window.prefix_token or "\n"
            errand.request = replace(request, prompt=prefix + request.prompt, answer_start=len(prefix))
            errand.seconds, errand.in_front = seconds, in_front
            return
        if errand.cut_off and not _reasoned(completions, used):
            self._give_up_probing(errand, finished=all(each.finish_reason != "length" for each in completions))
            return
        if errand.cut_off:  # This call takes the place of the one that was cut off.
            self._dialect.notice_reasoning()
            errand.cut_off, errand.seconds, errand.in_front = [], 0.0, 0.0
            errand.calls.pop()
        elif self._is_stale(request, had, body, completions, used):
            return
        elif request.chat and not _reasoned(completions, used):
            if any(each.finish_reason != "length" for each in completions):
                self._dialect.notice_plain_reply(finished=True)
            errand.cut_off = completions if self._dialect.may_reason_unseen else []
        errand.completions += [] if errand.cut_off else completions
        errand.calls.append(used)
        errand.seconds += seconds
        errand.in_front += in_front
        errand.version = reply["model"] if isinstance(reply.get("model"), str) else None

    def _is_stale(self, request: Request, had: int, body: Body, completions: list[Completion], used: Tokens) -> bool:
        """Whether a reply fell short for want of an allowance for reasoning that the model has since been given."""
        if reasoned := _reasoned(completions, used):
            self._dialect.notice_reasoning()
        # A stop string that was sent may have ended the reasoning, or the blank line after it.
        fell_short = any(each.finish_reason == "length" or (reasoned and not each.text) for each in completions)
        return fell_short and (reasoned or request.chat) and self._dialect.body(request, had) != body

    def _give_up_probing(self, errand: _Errand, finished: bool) -> None:
        """The replies that were cut off stand, as they would have with no second call."""
        self._dialect.notice_plain_reply(finished)
        errand.completions, errand.cut_off = errand.completions + errand.cut_off, []

    def _read(self, choice: Any, request: Request, used: Tokens, body: Body) -> Completion:
        if not request.echo:
            return read_generated(choice, request, used)
        try:
            completion = read_echoed(choice, request, used, output_limit(body))
        except NoEcho as fault:
            self._echoes_missed, self._no_echo = self._echoes_missed + 1, str(fault)
            raise
        self._echoes_missed = 0
        return completion

    async def _call(self, body: Body, errand: _Errand) -> tuple[Mapping[str, Any], Tokens, float]:
        """One paid call, under a permit. Gives a reply that has choices, what it used, and its seconds."""
        size = len(f"{self._settings.system_prompt or ''}{errand.request.prompt}".encode(errors="replace"))
        guess, output = size * self._tokens_counted / self._bytes_counted, output_limit(body)
        # No token is shorter than a byte.
        price = self._settings.price(max(size + CHAT_OVERHEAD, guess), output) or 0.0
        timeout = self._settings.timeout or (_REASONING_TIMEOUT if self._dialect.allowance else _TIMEOUT)
        await self._gate.enter(guess + output, price)
        sent_at, spent = time.monotonic(), 0.0
        try:
            status, headers, reply = await self._connection.post(body, timeout)
            seconds = time.monotonic() - sent_at
            reset = until_reset(headers, guess + output)
            if status != 200 or not isinstance(reply, dict) or not _has_choices(reply):
                fault = classify(status, reply, headers, self._model.key_variable)
                if isinstance(fault, Throttled) and fault.wait is None and reset:
                    fault.wait = min(reset, _LONGEST_PAUSE)
                raise fault
            used = read_usage(reply)
            cost = self._cost(used)
            spent = price if cost is None else cost
        except Transient as fault:
            spent = price if fault.went_unanswered else 0.0
            if isinstance(fault, Throttled):
                self._throttled_since = self._throttled_since or sent_at
                self._gate.refused(sent_at, fault.wait)
            # A stray 503 is no sign of overload. One for the same request again and again is.
            elif isinstance(fault, Overloaded) and (fault.went_unanswered or errand.faults >= 2):
                self._slots.halve(sent_at)
            raise
        finally:
            self._gate.leave(price, spent)

        self._answered_at, self._throttled_since, self._given_up = time.monotonic(), None, 0
        # The headers were written when the request arrived, so a short wait is over by now.
        if reset and reset > seconds:
            self._gate.pause(min(reset, _LONGEST_PAUSE))
        if seconds < timeout / 5 and self._gate.queued <= self._slots.limit / 2:
            self._slots.widen()
        if used.prompt:
            self._bytes_counted, self._tokens_counted = self._bytes_counted + size, self._tokens_counted + used.prompt
            self._gate.report.token_correction += used.prompt - guess
        versions = [self._credentials.scrub_error(reply["model"])] if isinstance(reply.get("model"), str) else []
        self._gate.report.usage.add(
            Usage(1, used.prompt or 0, used.completion or 0, used.reasoning or 0, cost, versions)
        )
        return reply, used, seconds

    def _cost(self, used: Tokens) -> float | None:
        if used.prompt is None or used.completion is None:
            return None
        return self._settings.price(used.prompt, used.completion, min(used.prompt, used.cached or 0))

    def _only_throttled(self, errand: _Errand) -> bool:
        since = self._throttled_since
        return since is not None and errand.throttles > 1 and time.monotonic() - since > THROTTLED_SECONDS

    def _reason_to_stop(self, fault: Fault, said: str, errand: _Errand) -> str | None:
        """Whether a request's last fault is the whole model's."""
        if isinstance(fault, Fatal):
            return said
        if isinstance(fault, Unreachable):
            return f"{self._model.base_url} cannot be reached. Check base_url, and that the server is up. {said}"
        if isinstance(fault, Throttled) and self._only_throttled(errand):
            return f"the server has refused every request for a long while. Check the account's limits. {said}"
        if not isinstance(fault, Transient) or (self._answered_at or 0.0) > errand.started:
            return None
        self._given_up += 1
        if self._given_up < _PATIENCE:
            return None
        return f"{self._model.base_url} answers no request. Run again when it is back. {said}"


def _reasoned(completions: Sequence[Completion], used: Tokens) -> bool:
    return bool(used.reasoning or any(each.reasoning for each in completions))


def _has_choices(reply: Mapping[str, Any]) -> bool:
    """OpenRouter reports a provider's failure inside the choice."""
    choices = reply.get("choices")
    if not isinstance(choices, Sequence) or not choices:
        return False
    return all(isinstance(each, dict) and each.get("finish_reason") != "error" for each in choices)


def _fault(state: RetryCallState) -> Transient:
    fault = state.outcome and state.outcome.exception()
    assert isinstance(fault, Transient)
    return fault
