"""Loads a model's weights onto a device."""

from typing import Any

import torch
import transformers

from helmray.errors import ModelStopped
from helmray.models.local.backend import LocalModel


def pick_device(wanted: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted == "auto":
        return torch.device(next(name for name in available if available[name]))
    if not available[wanted]:
        raise ModelStopped(f"torch {torch.__version__} sees no {wanted} device on this node. Try device=cpu.")
    return torch.device(wanted)


def load_tokenizer(model: LocalModel) -> Any:
    home = model.tokenizer
    return transformers.AutoTokenizer.from_pretrained(
        home.location, revision=home.commit, trust_remote_code=model.settings.trust_remote_code
    )


def load_network(model: LocalModel, device: torch.device) -> Any:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    kind: Any = (
        transformers.AutoModelForSeq2SeqLM if model.window.encoder_decoder else transformers.AutoModelForCausalLM
    )
    # Ray shows a replica only its own GPUs, so "auto" spreads the layers over just those.
    several = device.type == "cuda" and (model.settings.gpus or 1) > 1
    network, report = kind.from_pretrained(
        model.weights.location,
        revision=model.weights.commit,
        dtype=getattr(torch, model.dtype),
        device_map=None if device.type == "cpu" else "auto" if several else device.type,
        trust_remote_code=model.settings.trust_remote_code,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelStopped(
            f"{model.weights.location} lacks {len(missing)} of the model's weights, such as {missing[0]}."
        )
    if model.adapter is not None:
        from peft import PeftModel

        adapted: Any = PeftModel.from_pretrained(network, model.adapter.location, revision=model.adapter.commit)
        # In 16 bits, merging would round much of the adapter's change away.
        network = adapted.merge_and_unload() if model.dtype == "float32" else adapted.get_base_model()
    return network.eval().requires_grad_(False)
