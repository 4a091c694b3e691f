"""Hide blocks of real data, and score `morrow.impute` beside linear interpolation and the seasonal mean.

    python benchmarks/imputation.py [DATA_FOLDER]

About a tenth of the values are hidden, in blocks of 1 step up to each case's longest. They are hidden in
each series apart, and then in all series at once, as in an outage. The score is the mean absolute error in
standard deviations of each table's series, or of the whole grid.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import morrow

STEPS = 600
HIDDEN_SHARE = 0.1
CASES = {  # the file, the longest block, and the seasons that the seasonal mean may use
    "ETTh1": ("series/ETTh1.csv", 48, (24, 168)),
    "NN5": ("series/nn5_daily_dataset_with_missing_values.tsf", 14, (7,)),
    "ILI": ("series/national_illness.csv", 12, (52,)),
    "Bikes in New York": ("grids/bike_nyc_2015.nc", 48, (48, 336)),
}


def as_columns(path: Path) -> pd.DataFrame:
    """A row for each time and a column for each series, or each cell that ever changes."""
    found, data = morrow.inspect(path), morrow.read(path)
    if found["grid"]:
        fields = data[found["target"]].to_dataarray().transpose(found["time"], ...)
        table = pd.DataFrame(fields.to_numpy().reshape(len(fields), -1), data.indexes[found["time"]])
    elif found["id"]:
        table = data.pivot(index=found["time"], columns=found["id"], values=found["target"][0])
    else:
        table = data.set_index(found["time"])[found["target"]]
    table = table.loc[:, table.std() > 0].astype(float)
    table = table / (table.stack().std() if found["grid"] else table.std())
    return table.set_axis([f"series {k}" for k in range(table.shape[1])], axis=1).rename_axis("time")


def blocks(shape: tuple[int, int], longest: int, together: bool) -> np.ndarray:
    rng, hidden = np.random.default_rng(0), np.zeros(shape, bool)
    for columns in [slice(None)] if together else range(shape[1]):
        for _ in range(round(HIDDEN_SHARE * shape[0] / ((1 + longest) / 2))):
            start = rng.integers(1, shape[0] - longest)
            hidden[start : start + rng.integers(1, longest + 1), columns] = True
    return hidden


def errors(truth: pd.DataFrame, hidden: np.ndarray, seasons: tuple[int, ...]) -> list[float]:
    """Those of linear interpolation, of the seasonal mean with its best season, and of Morrow."""
    gappy, slot = truth.mask(hidden), np.arange(len(truth))

    def error(estimate: pd.DataFrame) -> float:
        return float(np.nanmean(np.abs(estimate.to_numpy() - truth.to_numpy())[hidden]))

    means = [gappy.groupby(slot % season).transform("mean").fillna(gappy.mean()) for season in seasons]
    filled = morrow.impute(gappy.reset_index(), target=list(truth), steps=STEPS, progress=False)
    return [
        error(gappy.interpolate(limit_direction="both")),
        min(map(error, means)),
        error(filled[list(truth)]),
    ]


def main(folder: Path) -> None:
    print("| Data | Hidden | Linear interpolation | Seasonal mean | Morrow |\n|---|---|--:|--:|--:|")
    for name, (file, longest, seasons) in CASES.items():
        truth = as_columns(folder / file)
        for label, together in (("each series apart", False), ("all at once", True)):
            scores = errors(truth, blocks(truth.shape, longest, together), seasons)
            print(
                f"| {name} | {label} | " + " | ".join(f"{score:.3f}" for score in scores) + " |", flush=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
