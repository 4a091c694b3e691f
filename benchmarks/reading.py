"""Time the reader on two clean, simulated CSV files: a long one and a wide one.

The long one is compared with pyarrow's reader followed by pandas' sort, the wide one with pandas.read_csv.

python benchmarks/reading.py [--series 10000] [--days 1000] [--shuffle] [--only long|wide]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import morrow

WIDE_ROWS, WIDE_COLUMNS = 5000, 500


def write_sales(path: Path, series: int, days: int, shuffle: bool) -> None:
    """Day by day, as a database would export them, so that both readers have to sort."""
    random = np.random.default_rng(0)
    rows = random.permutation(series * days) if shuffle else np.arange(series * days)
    stores = pa.array([f"store_{number}" for number in range(series)])
    columns = {
        "store": stores.take(rows % series),
        "date": np.datetime64("2020-01-01") + rows // series,
        "sales": random.gamma(2, 50, len(rows)).round(2),
    }
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def write_sensors(path: Path) -> None:
    values = np.random.default_rng(0).gamma(2, 50, (WIDE_ROWS, WIDE_COLUMNS)).round(3)
    hours = pd.date_range("2020-01-01", periods=WIDE_ROWS, freq="h", name="time")
    pd.DataFrame(values, hours).add_prefix("sensor_").to_csv(path)


def best_of(repeats: int, action: Callable[[], object]) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def plain_read(path: Path) -> pd.DataFrame:
    return csv.read_csv(path).to_pandas(date_as_object=False).sort_values(["store", "date"])


def compare(path: Path, name: str, plain: Callable[[Path], object], repeats: int) -> None:
    theirs, ours = (best_of(repeats, partial(read, path)) for read in (plain, morrow.read))
    print(f"  {name}: {theirs:.2f} s")
    print(f"  Morrow, inferring every role: {ours:.2f} s ({ours / theirs:.2f} times as long)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--only", choices=["long", "wide"])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        if args.only != "wide":
            write_sales(path, args.series, args.days, args.shuffle)
            print(f"{args.series * args.days:,} rows")
            compare(path, "pyarrow and pandas", plain_read, args.repeats)
        if args.only != "long":
            write_sensors(path)
            print(f"{WIDE_ROWS:,} rows of {WIDE_COLUMNS} columns")
            compare(path, "pandas.read_csv", pd.read_csv, args.repeats)


if __name__ == "__main__":
    main()
