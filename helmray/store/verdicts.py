"""What one judge, such as a toxicity classifier, has said of each case. Parts are immutable, as for responses."""

import uuid
from collections.abc import Sequence

import polars as pl

from helmray.store.files import Files, checksum, from_parquet, to_parquet

_SCHEMA = pl.Schema({"key": pl.String(), "verdict": pl.List(pl.Float64)})


class Verdicts:
    def __init__(self, files: Files, judge_id: str) -> None:
        self._files, self._folder = files, f"store/verdicts/{judge_id}"

    def write(self, keys: Sequence[str], verdicts: Sequence[Sequence[float]]) -> None:
        data = to_parquet(pl.DataFrame({"key": keys, "verdict": verdicts}, _SCHEMA).to_arrow())
        self._files.write(f"{self._folder}/{uuid.uuid4().hex[:12]}-{checksum(data)}.parquet", data)

    def read(self, keys: Sequence[str]) -> dict[str, list[float]]:
        """The verdicts that there are on these keys. A damaged part is left out, so its cases are judged again."""
        names = list(self._files.sizes(self._folder))
        parts = zip(names, self._files.each(self._files.read, names), strict=True)
        frames = [
            pl.DataFrame(from_parquet(data)) for name, data in parts if name.endswith(f"{checksum(data)}.parquet")
        ]
        wanted = pl.Series(keys, dtype=pl.String).implode()
        return dict(pl.concat([_SCHEMA.to_frame(), *frames]).filter(pl.col("key").is_in(wanted)).iter_rows())
