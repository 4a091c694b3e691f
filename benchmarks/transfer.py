"""What pretraining carries to another city and another kind of grid.

    python benchmarks/transfer.py FOLDER

FOLDER holds the five public grids named below. Every fit takes a fixed number of steps, so the figures do
not depend on the machine's speed. The output is Markdown.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import morrow

HORIZON = 6
BIKES = "NYC14_M16x8_T60_NewEnd.h5"
NEW_YORK = {
    BIKES: {},
    "bike_nyc_2015.nc": {},
    "stdn_taxi_volume_test.npz": {
        "start": "2015-02-10",
        "freq": "30min",
        "axes": ["time", "y", "x", "variable"],
    },
}
TARGETS = {"Boston's taxis": "taxi_boston.nc", "UK temperature": "era5-2mt-2019-03-uk.nc"}
PRETRAINING_STEPS, TUNING_STEPS, FULL_STEPS = 1000, 120, 250


def scores(model: morrow.FittedModel, grid: xr.Dataset) -> str:
    """The RMSE and MAE of the mean, and the quantile loss, from every fifth origin of the last fifth."""
    names, length = list(grid.data_vars), grid.sizes["time"]
    errors, losses = [], []
    for origin in range(length - length // 5, length - HORIZON + 1, 5):
        forecast = model.forecast(grid.isel(time=slice(origin)))
        for name in names:
            actual = grid[name].isel(time=slice(origin, origin + HORIZON))
            errors.append((actual - forecast[f"{name}_mean"]).to_numpy())
            miss = actual - forecast[name]
            losses.append(float((2 * miss * (forecast["quantile"] - (miss < 0))).mean()))
    return (
        f"{np.sqrt(np.mean(np.square(errors))):.3f} | {np.mean(np.abs(errors)):.3f} | {np.mean(losses):.3f}"
    )


def transfer(folder: Path) -> Iterator[str]:
    sources = [morrow.read(folder / name, **options) for name, options in NEW_YORK.items()]
    base = morrow.pretrain(sources, HORIZON, model="unist", steps=PRETRAINING_STEPS)
    for name, file in TARGETS.items():
        yield f"\nPretrained on three New York grids; {name}, {HORIZON} hours ahead.\n"
        yield from compared(base, morrow.read(folder / file))


def compared(base: morrow.FittedModel, grid: xr.Dataset) -> Iterator[str]:
    length = grid.sizes["time"]
    few, most = grid.isel(time=slice(length // 20)), grid.isel(time=slice(length - length // 5))
    models = {
        "Seasonal naive": morrow.fit(most, HORIZON, model="seasonal-naive"),
        "Zero-shot": base,
        "Tuned on 5 %": morrow.fit(few, HORIZON, init=base, steps=TUNING_STEPS),
        "Tuned on 5 %, layers frozen": morrow.fit(
            few, HORIZON, init=base, freeze="layers", steps=TUNING_STEPS
        ),
        "From scratch on 5 %": morrow.fit(few, HORIZON, model="unist", steps=TUNING_STEPS),
        "From scratch on 80 %": morrow.fit(most, HORIZON, model="unist", steps=FULL_STEPS),
    }
    yield "| Model | RMSE | MAE | Quantile loss |\n|---|---|---|---|"
    for name, model in models.items():
        yield f"| {name} | {scores(model, grid)} |"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for line in transfer(Path(sys.argv[1])):
        print(line, flush=True)
