"""How often the 80 % interval of a total holds the true total, on real series.

python benchmarks/totals.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import morrow

CASES = [  # the file, its targets, the horizon, the steps in a total, how many cutoffs
    ("m5_sales_exog_small.csv", "y", 28, 7, 12),
    ("nn5_daily_dataset_with_missing_values.tsf", None, 28, 7, 4),
    ("ETTh2.csv", None, 96, 24, 30),
    ("vic_electricity.csv", "Demand", 96, 48, 100),
]


def coverage(path: Path, target: str | None, horizon: int, total: int, cutoffs: int) -> tuple[float, int]:
    table = morrow.read(path, target=target)
    roles = morrow.inspect(table)
    time, ids = roles["time"], roles["id"]
    times = table[time].drop_duplicates().sort_values().tolist()
    origins = [len(times) - horizon * back for back in range(cutoffs, 0, -1)]
    model = morrow.fit(
        table[table[time] < times[origins[0]]], horizon, model="lagnet", steps=300, progress=False
    )
    inside = []
    for origin in origins:
        forecast = model.forecast(table[table[time] < times[origin]], total=total)
        ahead = table[table[time].isin(times[origin : origin + horizon])]
        ahead = ahead.melt([*ids, time], roles["target"], value_name="actual").sort_values(
            [*ids, "variable", time]
        )
        actual = ahead["actual"].to_numpy().reshape(-1, total).sum(axis=1)
        forecast = forecast.sort_values([*ids, "variable", time])
        inside += ((forecast["0.1"] <= actual) & (actual <= forecast["0.9"]))[np.isfinite(actual)].tolist()
    return float(np.mean(inside)), len(inside)


if __name__ == "__main__":
    print("| Data | Steps in a total | Totals | Inside the 80 % interval |\n|---|---|---|---|")
    for file, *case in CASES:
        share, count = coverage(Path(sys.argv[1], file), *case)
        print(f"| `{file}` | {case[2]} | {count:,} | {100 * share:.0f} % |", flush=True)
