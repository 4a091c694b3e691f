"""Time and memory on large simulated data. Each case runs in a process of its own. Linux only.

    python benchmarks/scale.py [growth] [many] [parts] [grid]

Memory is the peak of anonymous resident pages, so mapped files do not count.
"""

import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import morrow

QUIET = {"progress": False}


def anonymous_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def watched(action: Callable[[], object]) -> tuple[object, float, float]:
    """The result, the seconds and the peak memory."""
    peak, done = [anonymous_megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    started, result = time.perf_counter(), action()
    done.set()
    return result, time.perf_counter() - started, max(peak[0], anonymous_megabytes())


def values(series: int, length: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    week = 1 + 0.3 * np.sin(2 * np.pi * np.arange(length, dtype="f4") / 7)
    return np.round(
        rng.uniform(5, 500, (series, 1)).astype("f4") * (week + 0.2 * rng.random((series, length), "f4"))
    )


def write_table(path: Path, series: int, length: int, first: int = 0) -> Path:
    days = np.datetime64("2005-01-03") + np.arange(length)
    ids = np.repeat(np.arange(first, first + series, dtype="i4"), length)
    pq.write_table(
        pa.table({"id": ids, "day": np.tile(days, series), "y": values(series, length, first).ravel()}), path
    )
    return path


def write_grid(path: Path, height: int, width: int, length: int) -> Path:
    cells = values(height * width, length, 0).T.reshape(length, height, width)
    coords = {"time": pd.date_range("2020-01-06", periods=length), "y": range(height), "x": range(width)}
    xr.Dataset({"flow": (("time", "y", "x"), cells)}, coords).to_netcdf(path, engine="h5netcdf")
    return path


def fit_then_forecast(path: Path, horizon: int, model: str) -> str:
    fitted, fit_seconds, fit_memory = watched(lambda: morrow.fit(path, horizon, model=model, **QUIET))
    _, seconds, memory = watched(fitted.forecast)
    return f"{fit_seconds:.0f} s | {seconds:.1f} s | {max(fit_memory, memory):,.0f} MB"


def read_then_forecast(path: Path, model: Path) -> list[float]:
    """Seconds and added memory for reading, and then for forecasting."""
    fitted = morrow.load(model)
    fitted.forecast()  # so that imports do not count
    before = anonymous_megabytes()
    _, read_seconds, read_memory = watched(lambda: morrow.inspect(path))
    _, seconds, memory = watched(lambda: fitted.forecast(path))
    return [read_seconds, read_memory - before, seconds, memory - before]


def alone(job: Callable, *arguments: object):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def growth(folder: Path) -> None:
    print("| Ten times the | Reading: time | memory | Forecasting: time | memory |\n|---|---|---|---|---|")
    table, grid = write_table(folder / "t.parquet", 2000, 600), write_grid(folder / "g.nc", 40, 50, 600)
    larger = {
        "series": (table, write_table(folder / "s.parquet", 20_000, 600)),
        "length": (table, write_table(folder / "l.parquet", 2000, 6000)),
        "cells": (grid, write_grid(folder / "c.nc", 100, 200, 600)),
    }
    for path in (table, grid):
        morrow.fit(path, 14, model="linear", output=path.with_suffix(".morrow"), **QUIET)
    for name, paths in larger.items():
        small, large = (
            np.array(alone(read_then_forecast, p, paths[0].with_suffix(".morrow"))) for p in paths
        )
        print(f"| {name} | {' | '.join(f'× {ratio:.1f}' for ratio in large / small)} |", flush=True)


def many(folder: Path) -> None:
    path = write_table(folder / "many.parquet", 30_000, 500)
    print(f"| 30,000 series of 500 steps, `auto` | {alone(fit_then_forecast, path, 28, 'auto')} |")


def parts(folder: Path) -> None:
    for first in range(0, 100_000, 2000):
        write_table(folder / f"part-{first}.parquet", 2000, 5000, first)
    print(f"| 100,000 series of 5,000 steps, `auto` | {alone(fit_then_forecast, folder, 28, 'auto')} |")


def grid(folder: Path) -> None:
    path = write_grid(folder / "large.nc", 256, 256, 400)
    print(f"| 256 × 256 cells of 400 steps, `auto` | {alone(fit_then_forecast, path, 6, 'auto')} |")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (growth, many, parts, grid)}
    for name in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Path(scratch))
