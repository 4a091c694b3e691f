"""Score a model on a grid as UniST's paper does: RMSE and MAE in raw units, pooled over every value."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.panel import Panel
from morrow._core.windows import Frames, Windows
from morrow._evaluation.benchmark_windows import forecasts, saving
from morrow._io.unist_json import SPLITS
from morrow._scoring.splits import borders, validation_after
from morrow._scoring.validation import Validation
from morrow._training.run import Run
from morrow.models._contract import Model, Predictor, Task

GRID_SECONDS = 360  # for the fit, which leaves time to score within ten minutes
_VALIDATION_SAMPLES = 64


@dataclass(frozen=True, kw_only=True)
class GridBenchmarkResult:
    """Errors of the mean, in the data's own units."""

    model: str
    horizon: int
    context: int
    channels: int
    windows: int
    rmse: float
    mse: float
    mae: float
    fit_seconds: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"{self.model}, {self.context} frames in and {self.horizon} out\n"
            f"{self.windows} windows of {self.channels} series, fitted in {self.fit_seconds:.1f} s\n"
            f"RMSE {self.rmse:.6g}, MAE {self.mae:.6g} in the data's units"
        )


def benchmark_grid(
    model: Model, task: Task, tests: Frames, run: Run, *, context: int | None, folder: Path | None
) -> GridBenchmarkResult:
    """`task` and `tests` come from one of the splits below. `folder` gets pred.npy and true.npy, raw."""
    started = time.monotonic()
    task = replace(task, context=context or task.context, run=run)
    # A baseline must still reach the season that it repeats.
    predictor = model.fit(task if model.traits.cost == "trained" else replace(task, context=context))
    fit_seconds = time.monotonic() - started

    mse, mae = _pooled_errors(predictor, tests, run.progress, folder)
    return GridBenchmarkResult(
        model=model.name,
        horizon=task.horizon,
        context=(task.context if model.traits.cost == "trained" else None) or predictor.context,
        channels=tests.panel.channels,
        windows=len(tests),
        rmse=mse**0.5,
        mse=mse,
        mae=mae,
        fit_seconds=fit_seconds,
    )


def split_by_time(panel: Panel, horizon: int) -> tuple[Task, Frames]:
    """7:1:2, with a history as long as the horizon."""
    train, seen, end = borders(panel, "ratio")
    origins = np.arange(seen[0], end[0] - horizon + 1)
    if not len(origins):
        raise MorrowError(
            f"The last fifth of the grid, {end[0] - seen[0]} steps, is too short to test {horizon}. "
            "Give a shorter horizon."
        )
    validation = validation_after(panel.until(seen), train, horizon)
    task = Task(train=panel.until(train), horizon=horizon, context=horizon, validation=validation)
    return task, Frames(panel, np.zeros_like(origins), origins)


def split_by_sample(panel: Panel, split: np.ndarray, frames: int, horizon: int) -> tuple[Task, Frames]:
    """As UniST's JSON says, with the rest of each sample as its history."""
    if horizon >= frames:
        raise MorrowError(
            f"Each sample has {frames} frames, history and horizon together. Give a shorter horizon."
        )
    train, held, tests = (np.flatnonzero(split == index) for index in range(len(SPLITS)))
    held, origins = held[:: 1 + len(held) // _VALIDATION_SAMPLES], panel.lengths - horizon
    windows = Windows.at(panel, held, origins[held])
    task = Task(
        train=panel.until(panel.lengths * np.isin(np.arange(panel.items), train)),
        horizon=horizon,
        context=frames - horizon,
        validation=Validation.of(windows[windows.age() > 0], horizon),
    )
    return task, Frames(panel, tests, origins[tests])


def _pooled_errors(
    predictor: Predictor, tests: Frames, progress: bool | None, folder: Path | None
) -> tuple[float, float]:
    """The MSE and MAE over every observed value of a cell that has a history, zeros included."""
    panel, sums = tests.panel, np.zeros(3)
    with saving(folder, (len(tests), predictor.horizon, panel.channels)) as save:
        for frames, forecast, actual in forecasts(predictor, tests, range(panel.channels), progress):
            # As in any forecast, what was never negative stays so.
            unsigned = Windows.at(panel, frames.item, frames.origin).never_negative()
            forecast = np.where(unsigned.reshape(len(frames), 1, -1), np.maximum(forecast, 0), forecast)
            error = (forecast - actual)[np.isfinite(forecast - actual)]
            sums += error.size, error @ error, abs(error).sum()
            save(forecast, actual)
        if not sums[0]:
            raise MorrowError(
                "The test windows hold no value to score. Give a grid whose last fifth is observed."
            )
    return float(sums[1] / sums[0]), float(sums[2] / sums[0])
