"""Finds a scenario's sources on disk, and says what was found."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from helmray.data.source import Source
from helmray.digests import cache_folder, digest, fingerprint
from helmray.errors import DataUnavailable


@dataclass(frozen=True)
class Provenance:
    fingerprint: str
    # False for anything that was not checked to be the upstream data.
    pinned: bool


@dataclass(frozen=True)
class DataFolder:
    """The user's `--data-dir`, which replaces downloads, or else the download cache."""

    data_dir: Path | None = None

    def __getitem__(self, source: Source) -> Path:
        if self.data_dir is None:
            from helmray.data.download import download

            return download(source, cache_folder() / "data")
        path = self.data_dir / source.path
        if not path.exists():
            raise DataUnavailable(f"{path} is missing. Put it there" + (f", from {source.url}" if source.url else "."))
        return path

    def get(self, source: Source) -> Path | None:
        """Like indexing, but None for an optional source that cannot be had."""
        try:
            return self[source]
        except DataUnavailable:
            if source.optional:
                return None
            raise

    def provenance(self, sources: Iterable[Source]) -> Provenance:
        paths = {source.path: self.get(source) for source in sources}
        prints = {name: path and fingerprint(path) for name, path in paths.items()}
        return Provenance(digest(prints), pinned=not paths or (self.data_dir is None and all(paths.values())))
