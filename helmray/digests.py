"""Digests of values, files and code, by which helmray decides that something is unchanged."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from helmray.whole_files import write_whole

# File systems stamp times coarsely, so a file this young could change again and keep its stamp.
_SETTLED_NS = 2 * 10**9


def cache_folder() -> Path:
    """Where downloads and remembered file digests live."""
    if folder := os.environ.get("HELMRAY_CACHE"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "helmray"


def digest(*values: object) -> str:
    """128 bits, in hexadecimal, of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(path: Path) -> str:
    """A digest of a file's bytes, or of the names and bytes under a folder. Unchanged files are read only once."""
    files = sorted(_walk(path)) if path.is_dir() else [path]
    names = [file.relative_to(path).as_posix() for file in files]
    stamps = [(s.st_ctime_ns, s.st_mtime_ns, s.st_size, s.st_ino) for s in map(Path.stat, files)]
    memo = cache_folder() / "fingerprints" / digest(str(path.resolve()), names, stamps)
    with suppress(OSError):
        return memo.read_text()
    settled = all(time.time_ns() - stamp[0] > _SETTLED_NS for stamp in stamps)
    result = digest(names, [sha256(file) for file in files])
    if settled:
        with suppress(OSError):  # A read-only cache only costs time.
            write_whole(memo, result.encode())
    return result


def file_fingerprint(checksum: str) -> str:
    """The fingerprint of any file that has this SHA-256."""
    return digest(["."], [checksum])


@cache
def code_fingerprint(*packages: str) -> str:
    """A digest of some of helmray's own packages, so that an upgrade redoes the work that they do."""
    root = Path(__file__).parent
    files = [file for package in packages for file in sorted(_walk(root / package))]
    return digest([sha256(file) for file in files])


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(parent, name) for name in files if not name.startswith("."))
