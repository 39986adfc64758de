"""Reads a checkpoint's small files, from a folder or the Hugging Face Hub, without importing torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from helmray.digests import digest, fingerprint
from helmray.errors import HelmrayError, InputError, first_line

# What a trainer leaves beside the weights changes no answer.
_LOADED = (".json", ".safetensors", ".bin", ".model", ".txt", ".jinja", ".py", ".tiktoken")
_NOT_LOADED = ("optimizer", "scheduler", "rng_state", "training_args", "trainer_state", "train_results", "all_results")
_SMALL = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


@dataclass(frozen=True)
class Checkpoint:
    # An absolute path, or a repository.
    location: str
    # None for a folder.
    commit: str | None = None

    @classmethod
    def find(cls, location: str, revision: str | None, anchor: str) -> Self:
        """`anchor` is a file that this kind of checkpoint must have."""
        folder = Path(location).expanduser()
        if folder.is_dir() and (folder / anchor).is_file():
            return cls(str(folder.resolve()))
        if means_folder(location):
            cause = f"has no {anchor}" if folder.is_dir() else "is not a folder"
            raise InputError(f"{location} {cause}. Give the folder that `save_pretrained` wrote.")
        return cls(location, _from_hub(location, anchor, revision).parent.name)

    def file(self, name: str) -> Path | None:
        if self.commit is None:
            return path if (path := Path(self.location, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.location, name, revision=self.commit))
        except errors.EntryNotFoundError:
            return None
        except Exception as error:
            raise InputError(f"{name} of {self.location} could not be downloaded: {first_line(error)}") from None

    def json(self, name: str) -> dict[str, Any]:
        path = self.file(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object: {error}.") from None

    def identity(self) -> str:
        """The commit, or a digest of the files. A folder may be moved or renamed, but not changed."""
        if self.commit:
            return self.commit
        files = sorted(each for each in Path(self.location).iterdir() if each.is_file() and each.suffix in _LOADED)
        return digest({each.name: fingerprint(each) for each in files if not each.name.startswith(_NOT_LOADED)})

    def download(self, weights: bool = True, code: bool = False) -> None:
        """Fetches one format of the weights, and nothing from subfolders."""
        from huggingface_hub import constants, list_repo_files, snapshot_download

        if self.commit is None or constants.HF_HUB_OFFLINE:
            return
        try:
            patterns = [*_SMALL, *(["*.py"] if code else [])]
            if weights:
                names = [name for name in list_repo_files(self.location, revision=self.commit) if "/" not in name]
                safe = [name for name in names if name.endswith(".safetensors") and not name.startswith("consolidated")]
                patterns += safe or ["pytorch_model*.bin", "adapter_model.bin"]
            snapshot_download(self.location, revision=self.commit, allow_patterns=patterns, ignore_patterns=["*/*"])
        except Exception as error:
            raise HelmrayError(f"{self.location} could not be downloaded: {first_line(error)}") from None


def means_folder(location: str) -> bool:
    """Whether it is written as no repository's name can be."""
    return location.startswith((".", "/", "~")) or location.count("/") > 1


def _from_hub(repository: str, name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except errors.GatedRepoError:
        cause = "is gated. Accept its terms on the Hugging Face Hub, and set HF_TOKEN"
    except errors.RevisionNotFoundError:
        cause = f'has no revision "{revision}"'
    except errors.LocalEntryNotFoundError:
        cause = "is not downloaded, and the Hugging Face Hub cannot be reached. Check the name, or `helmray fetch` it"
    except errors.EntryNotFoundError:
        cause = f"is not a folder, and the Hugging Face Hub has no {name} under that name"
    except errors.RepositoryNotFoundError:
        cause = "is neither a folder nor a repository on the Hugging Face Hub. A private one needs HF_TOKEN"
    except Exception as error:
        cause = f"is not a folder, and could not be had from the Hugging Face Hub: {first_line(error)}"
    raise InputError(f"{repository} {cause}.")
