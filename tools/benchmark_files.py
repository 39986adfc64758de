"""Plans a large file and one a quarter of its size, to show the memory that it takes and that the time is linear."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import polars as pl
from measuring import HELMRAY, measure

LIMIT = 2 * 1024**3


def row(number: int) -> dict[str, str]:
    question = f"A customer wrote in about order {number} and asked when it would arrive. Which depot holds it now?"
    choices = {letter: f"Depot {4 * number + place}" for place, letter in enumerate("ABCD")}
    return {"question": question, **choices, "answer": "ABCD"[number % 4], "group": f"region {number % 7}"}


def write(path: Path, rows: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row(number)) + "\n" for number in range(rows))
        else:
            writer = csv.DictWriter(file, row(0))
            writer.writeheader()
            writer.writerows(map(row, range(rows)))
    if path.suffix == ".parquet":
        pl.read_csv(path).write_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="csv")
    parser.add_argument("--model", default="openai/gpt2")
    parser.add_argument("--all", action="store_true", help="plan every row, and not a sample of 1,000")
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (options.rows // 4, options.rows):
            write(path := Path(folder, f"orders.{options.format}"), rows)
            cap = ["-n", rows] if options.all else []
            results.append(measure([*HELMRAY, "plan", "-m", options.model, "-s", path, *cap], folder=Path(folder)))
            print(f"{rows:>9,} rows: {results[-1].seconds:6.1f} s, {results[-1].memory / 1e6:5,.0f} MB")
    ratio = results[1].seconds / results[0].seconds
    print(f"Four times the rows took {ratio:.1f} times as long.")
    if ratio > 6 or results[1].memory > LIMIT:
        raise SystemExit("That is worse than linear, or above 2 GiB.")


if __name__ == "__main__":
    main()
