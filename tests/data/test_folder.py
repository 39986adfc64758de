"""A --data-dir, the readers, and parsing once."""

import hashlib
import pickle

import pyarrow as pa
import pytest

from helmray.data import DataFolder, Source, read_csv, read_jsonl, read_parquet, read_pickle, read_records
from helmray.errors import DataUnavailable

ROWS = pa.schema({"number": pa.int64(), "text": pa.string()})


def test_a_data_dir_file_is_pinned_only_if_it_has_the_known_checksum(tmp_path):
    data, file = DataFolder(tmp_path), tmp_path / "dev.txt"
    known = Source("dev.txt", None, hashlib.sha256(b"whole").hexdigest())
    file.write_bytes(b"whole")
    whole = data.provenance([known])
    assert whole.pinned and not data.provenance([Source("dev.txt", None)]).pinned

    file.write_bytes(b"who")
    excerpt = data.provenance([known])
    assert not excerpt.pinned and excerpt.fingerprint != whole.fingerprint


def test_a_data_dir_replaces_downloads(host, tmp_path):
    source = Source("quiz/dev.txt", host.serve("/dev", b"text"))
    with pytest.raises(DataUnavailable, match=f"Get it from {source.url} and put it at {tmp_path}/quiz/dev.txt"):
        DataFolder(tmp_path)[source]
    assert not host.hits


def test_a_data_dir_may_hold_a_gzipped_source_plain(tmp_path):
    (tmp_path / "dev.jsonl").write_text("[1]\n")
    assert list(read_jsonl(DataFolder(tmp_path)[Source("dev.jsonl.gz", None)])) == [[1]]


def test_a_missing_order_pin_is_warned_of_once(tmp_path, caplog):
    data, pin = DataFolder(tmp_path), Source("order.json", None, optional=True, fallback="files are sorted")
    assert data.get(pin) is None
    assert data.provenance([pin]).alternatives == ("order.json is absent, so files are sorted",)
    [warning] = caplog.messages
    assert "order.json is missing" in warning and "files are sorted" in warning


def test_a_source_is_parsed_again_only_when_it_or_the_arguments_change(tmp_path):
    source, calls = Source("dev.csv", None), []

    def parse(data, factor):
        calls.append(factor)
        return ((int(number) * factor, text) for number, text in read_csv(data[source]))

    def numbers(factor):
        return [row["number"] for row in read_parquet(DataFolder(tmp_path).parsed([source], ROWS, parse, factor))]

    (tmp_path / "dev.csv").write_text("1,a\n2,b\n")
    assert [numbers(1), numbers(1), numbers(10)] == [[1, 2], [1, 2], [10, 20]]
    (tmp_path / "dev.csv").write_text("3,c\n")
    assert (numbers(1), calls) == ([3], [1, 10, 1])

    (tmp_path / "dev.csv").write_text("4,d\nfive,e\n")
    for _ in range(2):
        with pytest.raises(DataUnavailable, match=r"dev\.csv is not in the upstream format.*five"):
            numbers(1)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_of_plain_data_is_read(tmp_path, protocol):
    value = {"train": [{"article": "é", "id": 1, "scores": (0.5, None)}]}
    (tmp_path / "a.pk").write_bytes(pickle.dumps(value, protocol))
    assert read_pickle(tmp_path / "a.pk") == value


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "a.pk").write_bytes(pickle.dumps({"train": [MakesAFile()]}))
    with pytest.raises(DataUnavailable, match="open, which could run code"):
        read_pickle(tmp_path / "a.pk")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "read", "message"),
    [
        (None, read_csv, "is missing"),
        (b"caf\xe9", read_csv, "cannot be read"),
        (b"\x1f\x8b\x08\x00", read_jsonl, "cannot be read"),
        (b"{}\n{", read_jsonl, "line 2, is not JSON"),
        (b"a,b\n1,2\n", lambda path: read_records(path, "c"), 'no column "c"'),
        (b"a,b\n1,2\n3", lambda path: read_records(path, "b"), "line 3, is cut short"),
        (pickle.dumps(["abc"])[:-4], read_pickle, "not loaded"),
        (b"PAR1", read_parquet, "cannot be read"),
    ],
)
def test_a_broken_file_is_named(tmp_path, content, read, message):
    if content is not None:
        (tmp_path / "broken").write_bytes(content)
    with pytest.raises(DataUnavailable, match=f"broken.*{message}"):
        list(read(tmp_path / "broken"))
