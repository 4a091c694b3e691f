"""Time the reader on a clean, simulated CSV against pyarrow's reader followed by pandas' sort.

python benchmarks/reading.py [--series 10000] [--days 1000] [--shuffle]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from morrow._io.options import ReadOptions
from morrow._io.tables import read_table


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


def best_of(repeats: int, action: Callable[[], object]) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def plain_read(path: Path) -> pd.DataFrame:
    return csv.read_csv(path).to_pandas(date_as_object=False).sort_values(["store", "date"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sales.csv")
        write_sales(path, args.series, args.days, args.shuffle)
        plain = best_of(args.repeats, lambda: plain_read(path))
        ours = best_of(args.repeats, lambda: read_table(path, ReadOptions()))
    print(f"{args.series * args.days:,} rows")
    print(f"pyarrow and pandas: {plain:.2f} s")
    print(f"Morrow, inferring every role: {ours:.2f} s ({ours / plain:.2f} times as long)")


if __name__ == "__main__":
    main()
