"""A results folder, and the version of its format."""

import os
import uuid
from collections.abc import Mapping
from typing import Any, Self

from helmray.digests import digest
from helmray.errors import InputError
from helmray.store.files import Files, StoreError
from helmray.store.migration import migrate
from helmray.store.plans import Plans
from helmray.store.responses import Responses
from helmray.store.runs import Runs

FORMAT_VERSION = 2
_FORMAT_FILE = "store/format.json"


class Store:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.plans = Plans(files)
        self.runs = Runs(files)

    @classmethod
    def open(cls, location: str | os.PathLike[str], create: bool = False) -> Self:
        store = cls(Files(location))
        try:
            found = store.check_format()
            if create:
                store.upgrade()
        except (StoreError, OSError) as error:
            raise InputError(f"{store.files.shown('')} cannot be used for results: {error}") from None
        if not found and not create:
            raise InputError(f"{store.files.shown('')} holds no helmray results. Make some with `helmray run -o DIR`.")
        return store

    def check_format(self) -> bool:
        """Whether there is a store here. One that this release cannot read is refused, and is left as it is."""
        if not self.files.exists(_FORMAT_FILE):
            return False
        content = self.files.read_json(_FORMAT_FILE)
        version = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{self.files.shown(_FORMAT_FILE)} is damaged. It should hold the `format_version`.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.files.shown('')} has format version {version}, which is newer than this helmray's "
                f"({FORMAT_VERSION}). Upgrade helmray. Nothing was changed."
            )
        return True

    def upgrade(self) -> None:
        """Comes before any response or run is written. To be read, an earlier format needs no change."""
        found, mark = self.files.read_json(_FORMAT_FILE), {"format_version": FORMAT_VERSION}
        if found != mark:
            if found:
                migrate(self.files)
            self.files.write_json(_FORMAT_FILE, mark)

    def responses(self, model_id: str) -> Responses:
        return Responses(self.files, model_id)

    def note_model(self, name: str, model_id: str, facts: Mapping[str, Any]) -> None:
        """Records whose responses an id stands for."""
        if not self.files.exists(place := f"store/models/{model_id}-{digest(name)[:8]}.json"):
            self.files.write_json(place, {"model": name, "model_id": model_id, "facts": dict(facts)})

    def model_ids(self) -> dict[str, set[str]]:
        """Every id that each name has had."""
        ids: dict[str, set[str]] = {}
        for note in filter(None, self.files.each(self.files.read_json, self.files.sizes("store/models"))):
            ids.setdefault(note["model"], set()).add(note["model_id"])
        return ids

    def delete_model(self, model_id: str) -> None:
        self.responses(model_id).delete()
        self.files.delete_folder(f"store/profiles/{model_id}")
        for name in self.files.sizes("store/models"):
            if name.startswith(f"store/models/{model_id}-"):
                self.files.delete(name)

    def current_id(self, identity: str) -> str:
        """The id under which a model's responses are kept: its identity, until that is refreshed."""
        return str(self.files.read_json(f"store/refreshed/{identity}.json") or identity)

    def refresh(self, identity: str) -> None:
        """Gives a model a new id, so that everything is asked again. The earlier responses stay."""
        self.files.write_json(f"store/refreshed/{identity}.json", digest(identity, uuid.uuid4().hex)[: len(identity)])

    def profiles(self, model_id: str) -> dict[str, Any]:
        """A model's timings of lone requests, by hardware."""
        found = [self.files.read_json(name) for name in self.files.sizes(f"store/profiles/{model_id}")]
        return {profile["hardware"]: profile for profile in found if profile}

    def write_profile(self, model_id: str, profile: dict[str, Any]) -> None:
        self.files.write_json(f"store/profiles/{model_id}/{digest(profile['hardware'])}.json", profile)
