"""The description of one upstream file or archive."""

from dataclasses import dataclass

# HELM's own copies of data sets and word lists.
HELM_BUCKET = "https://storage.googleapis.com/crfm-helm-public/source_datasets"


def codalab(bundle: str, file: str = "") -> str:
    return f"https://worksheets.codalab.org/rest/bundles/{bundle}/contents/blob/{file}"


@dataclass(frozen=True)
class Source:
    """A file or folder that a scenario reads."""

    # Its place under `--data-dir` and under the download cache, such as "boolq/dev.jsonl".
    path: str
    # None for data that has to be obtained by hand.
    url: str | None
    # Of the downloaded bytes, where it is known.
    sha256: str | None = None
    # The download is an archive, and `path` is what it holds, less a single top-level folder.
    unpack: bool = False
    # The scenario can do without it.
    optional: bool = False
