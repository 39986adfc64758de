"""Generates a batch of completions, a token at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from helmray.digests import digest
from helmray.models.local.codec import Codec
from helmray.models.local.runner import Row, Runner, logprobs
from helmray.models.stops import first_stop
from helmray.records import Completion, FinishReason, Request


@dataclass
class _Draft:
    """A completion under way."""

    request: Request
    limit: int
    generator: torch.Generator | None
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish_reason: FinishReason | None = None


def generate(
    runner: Runner, codec: Codec, rows: Sequence[Row], samples: Sequence[tuple[Request, int]]
) -> list[Completion]:
    """Each row is one numbered sample of a request. The request and that number alone seed its random choices."""
    logits = runner.begin(rows)
    drafts = [
        _Draft(request, min(request.max_tokens, row.room + 1), _generator(request, number, logits.device))
        for row, (request, number) in zip(rows, samples, strict=True)
    ]
    live = list(range(len(drafts)))
    while True:
        tokens = _choose(logits, [drafts[row] for row in live])
        for row, token, logprob in zip(live, tokens, logprobs(logits, range(len(live)), tokens), strict=True):
            _extend(drafts[row], token, logprob, codec)
        live = [row for row in live if drafts[row].finish_reason is None]
        if not live:
            return [_finish(draft, codec) for draft in drafts]
        logits = runner.advance({row: drafts[row].tokens[-1] for row in live})


def _generator(request: Request, number: int, device: torch.device) -> torch.Generator | None:
    if request.temperature == 0:
        return None
    return torch.Generator(device).manual_seed(int(digest(request.digest(), number)[:15], 16))


def _choose(logits: Tensor, drafts: Sequence[_Draft]) -> list[int]:
    """Samples by the Gumbel-max trick, under which rounding changes a choice only at a near-tie."""
    chosen = logits.argmax(-1)
    for place, draft in enumerate(drafts):
        if draft.generator is not None:
            uniform = torch.rand(logits.shape[-1], generator=draft.generator, device=logits.device)
            chosen[place] = (logits[place].float() / draft.request.temperature - (-uniform.log()).log()).argmax()
    return list(chosen.tolist())


def _extend(draft: _Draft, token: int, logprob: float, codec: Codec) -> None:
    if token in codec.ends or draft.limit == 0:
        draft.finish_reason = "endoftext" if draft.limit else "length"
        return
    draft.tokens.append(token)
    draft.logprobs.append(logprob)
    if stops := draft.request.stop_sequences:
        # A new match ends in the new token, and a token has at least one byte.
        recent = draft.tokens[-max(len(stop.encode()) for stop in stops) - 2 :]
        if first_stop(codec.decode(recent), stops) is not None:
            draft.finish_reason = "stop"
            return
    if len(draft.tokens) == draft.limit:
        draft.finish_reason = "length"


def _finish(draft: _Draft, codec: Codec) -> Completion:
    """Keeps the text before the stop, and the tokens that wrote any of it."""
    kept, text = len(draft.tokens), codec.decode(draft.tokens)
    if (cut := first_stop(text, draft.request.stop_sequences)) is not None:
        text = text[:cut]
        while kept and codec.decode(draft.tokens[: kept - 1]).startswith(text):
            kept -= 1
    chances = draft.logprobs[:kept]
    pieces = [codec.piece(token) for token in draft.tokens[:kept]]
    total = math.fsum(chances) if all(map(math.isfinite, draft.logprobs)) else math.nan
    return Completion(text, pieces, chances, total, draft.finish_reason or "unknown")
