"""Prices an API model's missing requests before any is sent."""

import logging

import polars as pl

from helmray.models.api.backend import ApiModel
from helmray.models.model import Model
from helmray.pipeline.blocks import Backlog
from helmray.store.plans import Plans

log = logging.getLogger("helmray")

# OpenAI's rule of thumb for English.
_BYTES_A_TOKEN = 4


def price(model: Model, backlog: Backlog | None, plans: Plans) -> float | None:
    """In US dollars, if every reply runs to its limit. None for a model that has no prices."""
    if not isinstance(model, ApiModel) or model.settings.input_price is None:
        return None
    if backlog is None or backlog.missing.is_empty():
        return 0.0
    settings, missing = model.settings, backlog.missing
    read = float(missing["num_prompt_tokens"].cast(pl.Int64).sum())
    if model.window.tokenizer_file is None:
        log.info(f"{model.name} has no tokenizer=, so its price takes a token to be {_BYTES_A_TOKEN} bytes.")
        for (plan, shard), frame in missing.group_by("plan", "shard"):
            prompts = pl.Series(plans.request_table(backlog.plans[plan], shard)["prompt"]).gather(frame["row"])
            read += int(prompts.str.len_bytes().sum()) / _BYTES_A_TOKEN
    read += missing.height * len((settings.system_prompt or "").encode()) / _BYTES_A_TOKEN
    limit = pl.col("max_tokens").cast(pl.Int64).clip(settings.answer_tokens or 0) + settings.reasoning_allowance
    written = missing.filter(pl.col("max_tokens") > 0).select((limit * pl.col("num_completions")).sum()).item()
    return settings.price(read, written)
