"""Score a model on a grid as UniST's paper does: RMSE and MAE in raw units, pooled over every value."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.files import atomic
from morrow._core.panel import Panel
from morrow._core.progress import progress_bar
from morrow._core.windows import Frames, Windows
from morrow._evaluation.benchmark import make_folder
from morrow._io.unist_json import SPLITS, read_samples
from morrow._scoring.splits import borders, validation_after
from morrow._scoring.streaming import batches
from morrow._scoring.validation import Validation
from morrow._training.run import Budget, Run
from morrow.models._base import Model, Predictor, Task

_FIT_SECONDS = 360  # which leaves time to score within ten minutes
_VALIDATION_SAMPLES = 64
_BATCH_VALUES = 1 << 17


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
    data: Panel | Path,
    horizon: int | str,
    model: Model,
    *,
    context: int | None = None,
    stride: int = 1,
    steps: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool | None = None,
    save: str | Path | None = None,
) -> GridBenchmarkResult:
    """A grid's panel is split 7:1:2 in time; a path is UniST's JSON, which brings its own split.

    `context` defaults to the horizon, or to the rest of a sample. Every `stride`-th test window is scored.
    `save` is a folder for pred.npy and true.npy, [windows, horizon, channels] in raw units.
    """
    panel, split, frames = (data, None, 0) if isinstance(data, Panel) else read_samples(data)
    horizon = panel.calendar.steps_in(horizon) if isinstance(horizon, str) else horizon
    if horizon < 1 or stride < 1:
        raise MorrowError(f"The horizon and the stride must be at least 1; got {horizon} and {stride}.")
    task, tests = _by_time(panel, horizon) if split is None else _by_sample(panel, split, frames, horizon)
    folder = None if save is None else make_folder(Path(save))

    started = time.monotonic()
    budget = Budget.starting_now(_FIT_SECONDS if time_limit is None and steps is None else time_limit, steps)
    run = Run(budget=budget, seed=seed, device=device, progress=progress, name=model.name)
    task = replace(task, context=context or task.context, run=run)
    # A baseline must still reach the season that it repeats.
    predictor = model._fit(task if model._trains else replace(task, context=context))
    fit_seconds = time.monotonic() - started

    tests = tests[::stride]
    mse, mae = pooled_errors(predictor, tests, progress, folder)
    return GridBenchmarkResult(
        model=model.name,
        horizon=horizon,
        context=(task.context if model._trains else None) or predictor.context,
        channels=panel.channels,
        windows=len(tests),
        rmse=mse**0.5,
        mse=mse,
        mae=mae,
        fit_seconds=fit_seconds,
    )


def _by_time(panel: Panel, horizon: int) -> tuple[Task, Frames]:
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


def _by_sample(panel: Panel, split: np.ndarray, frames: int, horizon: int) -> tuple[Task, Frames]:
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


def pooled_errors(
    predictor: Predictor, tests: Frames, progress: bool | None = False, folder: Path | None = None
) -> tuple[float, float]:
    """The MSE and MAE over every observed value of a cell that has a history, zeros included."""
    count, squared, absolute, done = 0, 0.0, 0.0, 0
    with ExitStack() as stack:
        show = stack.enter_context(progress_bar("scoring", progress))
        paths = [stack.enter_context(atomic(folder / name)) for name in ("pred.npy", "true.npy") if folder]
        shape = (len(tests), predictor.horizon, tests.panel.channels)
        files = [np.lib.format.open_memmap(path, "w+", np.float32, shape) for path in paths]
        for forecast, actual in _forecasts_and_actuals(predictor, tests):
            error = (forecast - actual)[np.isfinite(forecast - actual)]
            count, squared, absolute = (
                count + error.size,
                squared + error @ error,
                absolute + abs(error).sum(),
            )
            for file, values in zip(files, (forecast, actual), strict=False):
                file[done : done + len(values)] = values
            done += len(actual)
            show(done / len(tests), f"{done} of {len(tests)} windows")
        for file in files:
            file.flush()
    if not count:
        raise MorrowError(
            "The test windows hold no value to score. Give a grid whose last fifth is observed."
        )
    return float(squared / count), float(absolute / count)


def _forecasts_and_actuals(predictor: Predictor, tests: Frames) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Both [windows, horizon, channels]. As in any forecast, what was never negative stays so."""
    size = max(1, _BATCH_VALUES // (predictor.horizon * tests.panel.channels))
    for start in range(0, len(tests), size):
        frames = tests[start : start + size]
        windows = Windows.at(frames.panel, frames.item, frames.origin)
        means = np.concatenate([predictor.mean(batch) for batch in batches(predictor, windows)])
        means = np.where(windows.never_negative()[:, None], np.maximum(means, 0), means)
        shape = (len(frames), -1, predictor.horizon)
        yield means.reshape(shape).mT, windows.labels(predictor.horizon).reshape(shape).mT
