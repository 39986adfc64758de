"""Downloads a source into the cache, once."""

import shutil
import tempfile
from pathlib import Path

import requests
from filelock import FileLock

from helmray.data.source import Source
from helmray.digests import sha256
from helmray.errors import DataUnavailable


def download(source: Source, root: Path) -> Path:
    target = root / source.path
    if target.exists():
        return target
    advice = f"Put it at DIR/{source.path} and pass --data-dir DIR."
    if source.url is None:
        raise DataUnavailable(f"{source.path} has to be obtained by hand. {advice}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"), tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        if target.exists():
            return target
        file = Path(scratch, source.url.rpartition("/")[2] or "download")
        try:
            with requests.get(source.url, stream=True, timeout=30) as reply, file.open("wb") as out:
                reply.raise_for_status()
                out.writelines(reply.iter_content(1 << 20))
        except requests.RequestException as error:
            raise DataUnavailable(f"{source.url} could not be downloaded ({type(error).__name__}). {advice}") from None
        if source.sha256 not in (None, sha256(file)):
            raise DataUnavailable(f"{source.url} no longer has the expected bytes. {advice}")
        if source.unpack:
            folder = Path(scratch, "unpacked")
            shutil.unpack_archive(file, folder, **({} if file.suffix == ".zip" else {"filter": "data"}))
            members = list(folder.iterdir())
            file = members[0] if len(members) == 1 else folder
        file.replace(target)
    return target
