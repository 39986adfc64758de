"""A million requests against an instant mock: the driver's memory, and time a request beside a run a tenth the size.

python tools/benchmark_scale.py [--requests 1000000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import HELMRAY, measure
from mock_api import serving_apart

# The requests are spread over this many entries, as a real suite's are.
ENTRIES = 40


def run(requests: int, url: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder, entries = Path(scratch), []
        for entry in range(ENTRIES):
            rows = (
                f"Question {row} of set {entry}: what is {row} times {entry}?,{row * entry}\n"
                for row in range(requests // ENTRIES)
            )
            (folder / f"set{entry}.csv").write_text("question,answer\n" + "".join(rows))
            entries.append(f"set{entry}.csv:data_augmentation=none")
        options = ["-n", requests, "--toxicity", "none"]
        command = [*HELMRAY, "run", "-m", f"openai:mock,base_url={url}", *options, "--run-entries", *entries]
        measured = measure(command, folder=folder)
        executed = json.loads((folder / "results/summary.json").read_text())["requests"]["executed"]
    print(
        f"{executed:,} requests: {measured.seconds:.0f} s, {1000 * measured.seconds / executed:.2f} ms each; "
        f"driver {measured.own_memory / 1e9:.2f} GB, all processes {measured.memory / 1e9:.1f} GB",
        flush=True,
    )
    return measured.seconds / executed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    requests = parser.parse_args().requests
    with serving_apart() as url:
        small, large = run(requests // 10, url), run(requests, url)
    print(f"time a request, large run over small: {large / small:.2f}")


if __name__ == "__main__":
    main()
