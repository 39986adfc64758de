"""What planning needs to know of a tokenizer, read from its files."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from helmray.digests import cache_folder, digest, fingerprint
from helmray.errors import InputError, first_line
from helmray.models.checkpoints import Checkpoint
from helmray.prompts.window import load_tokenizer
from helmray.whole_files import write_whole

# transformers writes a huge number where a tokenizer has no limit.
_NO_LIMIT = 1_000_000


@dataclass(frozen=True)
class TokenizerFacts:
    file: str
    id: str
    max_length: int | None
    bos: str | None
    eos: str | None
    chat_template: str | None

    @classmethod
    def read(cls, checkpoint: Checkpoint, trust_remote_code: bool = False) -> Self:
        config = checkpoint.json("tokenizer_config.json")
        file = checkpoint.file("tokenizer.json") or _converted(checkpoint, trust_remote_code)
        template = config.get("chat_template")
        if separate := checkpoint.file("chat_template.jinja"):
            template = separate.read_text(encoding="utf-8")
        elif isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        length = int(config.get("model_max_length") or _NO_LIMIT)
        limit = length if length < _NO_LIMIT else None
        return cls(str(file), fingerprint(file), limit, _token(config, "bos"), _token(config, "eos"), template)

    def token(self, token_id: object) -> str | None:
        return load_tokenizer(self.file, self.id).id_to_token(token_id) if isinstance(token_id, int) else None

    def keeps_newlines(self) -> bool:
        tokenizer = load_tokenizer(self.file, self.id)
        return "\n" in tokenizer.decode(tokenizer.encode("a\nb").ids)

    def count(self, text: str) -> int:
        return len(load_tokenizer(self.file, self.id).encode(text, add_special_tokens=False))

    def chat_overhead(self, system_prompt: str | None) -> int:
        """The tokens that the template puts around a prompt, with two to spare for the seams."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            wrapped = environment.from_string(self.chat_template or "").render(
                messages=chat_messages("x", system_prompt),
                add_generation_prompt=True,
                bos_token=self.bos or "",
                eos_token=self.eos or "",
                strftime_now=datetime.now().strftime,
            )
        except (TemplateError, TypeError):  # It uses something that only transformers provides.
            return self.count(system_prompt or "") + 64
        return self.count(wrapped) + 1


def chat_messages(prompt: str, system_prompt: str | None) -> list[dict[str, str]]:
    """As in HELM, the whole prompt with its examples is one message."""
    system = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return [*system, {"role": "user", "content": prompt}]


def _token(config: dict[str, Any], role: str) -> str | None:
    token = config.get(f"{role}_token")
    return token.get("content") if isinstance(token, dict) else token


def _converted(checkpoint: Checkpoint, trust_remote_code: bool) -> Path:
    """A tokenizer.json for an older checkpoint that has none. Only this imports transformers, and only once."""
    file = cache_folder() / "tokenizers" / f"{digest(checkpoint.identity())}.json"
    if file.exists():
        return file
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.location, revision=checkpoint.commit, trust_remote_code=trust_remote_code
        )
        text = tokenizer.backend_tokenizer.to_str()
        # Given no vocabulary file at all, transformers makes a tokenizer of the special tokens alone.
        if len(json.loads(text)["model"]["vocab"]) <= len(tokenizer.all_special_ids) + 1:
            raise ValueError("there is no vocabulary")
    except Exception as error:
        raise InputError(
            f"{checkpoint.location} has no usable tokenizer ({first_line(error)}). Name one with tokenizer=NAME."
        ) from None
    write_whole(file, text.encode())
    return file
