"""Packed sources, from a host and from a --data-dir."""

import gzip
import hashlib
import io
import stat
import tarfile
import zipfile

import pyarrow as pa
import pytest

from helmray.data import DataFolder, Source, read_jsonl
from helmray.errors import DataUnavailable

FILES = {"quiz-v1/dev/a.txt": b"alpha", "quiz-v1/b.txt": b"beta"}


def zipped(files, links=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, target in dict(links).items():
            member = zipfile.ZipInfo(name)
            member.external_attr = stat.S_IFLNK << 16
            archive.writestr(member, target)
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, links=(), link_type=tarfile.SYMTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, target in dict(links).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = link_type, target
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


ARCHIVES = {"zip": zipped(FILES), "tar": tarred(FILES), "tgz": gzip.compress(tarred(FILES)), "zst": zstd(tarred(FILES))}


@pytest.mark.parametrize("archive", ARCHIVES.values(), ids=ARCHIVES)
def test_an_archive_is_known_by_its_bytes_and_loses_its_top_folder(host, archive):
    source = Source("quiz/data", host.serve("/blob/", archive), unpack=True)
    assert contents(DataFolder()[source]) == {"dev/a.txt": b"alpha", "b.txt": b"beta"}
    assert DataFolder().provenance([source]).pinned
    assert host.hits["/blob/"] == 1


@pytest.mark.parametrize("archive", [*ARCHIVES.values(), b"plain text"], ids=[*ARCHIVES, "text"])
def test_a_damaged_archive_is_not_kept(host, archive):
    source = Source("quiz/data", host.serve("/a", archive[: min(515, len(archive) // 2)], ARCHIVES["zip"]), unpack=True)
    with pytest.raises(DataUnavailable, match="cannot be unpacked"):
        DataFolder()[source]
    assert len(contents(DataFolder()[source])) == 2


def test_litter_and_skipped_members_are_left_out(host):
    archive = zipped(FILES | {"__MACOSX/quiz-v1/._b.txt": b"?", "quiz-v1/.DS_Store": b"?"})
    source = Source("quiz/data", host.serve("/a", archive), unpack=True, skip=("*/dev/*",))
    assert contents(DataFolder()[source]) == {"b.txt": b"beta"}


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
@pytest.mark.parametrize("name", ["dev.jsonl", "dev.jsonl.gz"])
def test_a_compressed_file_is_read_whatever_its_name(host, compress, name):
    path = DataFolder()[Source(f"quiz/{name}", host.serve("/a", compress(b"[1]\n") + compress(b"[2]\n")))]
    assert list(read_jsonl(path)) == [[1], [2]]
    assert (path.read_bytes() == b"[1]\n[2]\n") == (name == "dev.jsonl")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("way", ["up", "absolute", "backslash", "link", "absolute link"])
def test_an_archive_with_a_member_that_escapes_is_refused(host, tmp_path, pack, way):
    archive = {
        "up": pack({"quiz/../../escaped.txt": b"!"}),
        "absolute": pack({f"{tmp_path}/escaped.txt": b"!"}),
        "backslash": pack({"..\\escaped.txt": b"!"}),
        "link": pack({"quiz/out/escaped.txt": b"!"}, {"quiz/out": "../.."}),
        "absolute link": pack({"quiz/out/escaped.txt": b"!"}, {"quiz/out": str(tmp_path)}),
    }[way]
    with pytest.raises(DataUnavailable, match="leads outside"):
        DataFolder()[Source("quiz/data", host.serve("/a", archive), unpack=True)]
    assert not list(tmp_path.rglob("*escaped.txt"))


def test_a_hard_link_to_a_file_outside_is_refused(host, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    archive = tarred(FILES, {"quiz-v1/c.txt": f"{tmp_path}/mine.txt"}, tarfile.LNKTYPE)
    with pytest.raises(DataUnavailable, match="leads outside"):
        DataFolder()[Source("quiz/data", host.serve("/a", archive), unpack=True)]


def test_a_link_within_the_archive_becomes_a_copy(host):
    archive = tarred(FILES, {"quiz-v1/dev/c.txt": "../b.txt"})
    copy = DataFolder()[Source("quiz/data", host.serve("/a", archive), unpack=True)] / "dev" / "c.txt"
    assert (copy.read_bytes(), copy.is_symlink()) == (b"beta", False)


@pytest.mark.parametrize("name", ["quiz_v1.tar.gz", "data.tar.gz", "data/quiz_v1.tar.gz"])
def test_a_data_dir_may_hold_the_archive_and_is_not_written_to(host, tmp_path, name):
    archive = ARCHIVES["tgz"]
    source = Source("quiz/data", host.serve("/quiz_v1.tar.gz", archive), hashlib.sha256(archive).hexdigest(), True)
    file = tmp_path / "mine" / "quiz" / name
    file.parent.mkdir(parents=True)
    file.write_bytes(archive)
    data = DataFolder(tmp_path / "mine")
    assert contents(data[source]) == {"dev/a.txt": b"alpha", "b.txt": b"beta"}
    assert (list(contents(tmp_path / "mine")), host.hits) == ([f"quiz/{name}"], {})
    assert data.provenance([source]).pinned
    assert data.provenance([source]) == DataFolder().provenance([source])
