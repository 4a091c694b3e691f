"""What pretraining carries to another city and another kind of grid, and what UniST's parts are worth.

    python benchmarks/transfer.py FOLDER [transfer] [parts]

FOLDER holds the five public grids named below. Every fit takes a fixed number of steps, so the figures do
not depend on the machine's speed. The output is Markdown.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

import morrow
from morrow.models import UniST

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
PARTS = {
    "Everything": {},
    "No spatial prompt": {"prompts": "pc"},
    "No period prompt": {"prompts": "sc"},
    "No closeness prompt": {"prompts": "sp"},
    "No prompts": {"prompts": ""},
    "No time embedding": {"time_embedding": False},
}
PRESETS = [UniST(), UniST(preset="authors", size="tiny", memory=16, time_patch=6, batch_size=8)]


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


def parts(folder: Path) -> Iterator[str]:
    """A second seed for the whole network shows how large a difference chance alone makes."""
    yield f"RMSE on New York's bikes, {HORIZON} hours ahead, after {FULL_STEPS} steps from scratch.\n"
    yield "| Network | " + " | ".join(f"Preset `{model.preset}`" for model in PRESETS) + " |\n|---|---|---|"
    rows = [*((name, options, 0) for name, options in PARTS.items()), ("Everything, another seed", {}, 1)]
    for name, options, seed in rows:
        results = [
            morrow.benchmark(
                folder / BIKES,
                HORIZON,
                model=replace(model, **options),
                steps=FULL_STEPS,
                stride=7,
                seed=seed,
            )
            for model in PRESETS
        ]
        yield f"| {name} | " + " | ".join(f"{result.rmse:.3f}" for result in results) + " |"


def main() -> None:
    studies = {"transfer": transfer, "parts": parts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", help="transfer, parts, or by default both")
    arguments = parser.parse_args()
    for study in arguments.studies or studies:
        for line in studies[study](arguments.folder):
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
