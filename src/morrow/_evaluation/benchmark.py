"""Fit a model and score every test window, as a published protocol prescribes."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.files import atomic
from morrow._core.progress import progress_bar
from morrow._core.windows import Frames, Windows
from morrow._evaluation.benchmark_data import for_features, read_benchmark
from morrow._evaluation.benchmark_fit import fit_split
from morrow._evaluation.protocols import Protocol, Scorer
from morrow._scoring.streaming import batches
from morrow._training.run import Budget, Run
from morrow.models._base import Model, Predictor, Task

_SECONDS = 555  # for the whole run, which leaves room to start up within ten minutes
_BATCH_VALUES = 1 << 17
_PILOT_WINDOWS = 8000
_SLACK = 1.25  # on the time that the pilot predicts for scoring


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    """`mse` and `mae` are of standardised values, as published. `metrics` has the protocol's own names."""

    model: str
    protocol: str
    strategy: str
    horizon: int
    context: int
    channels: int
    windows: int
    mse: float
    mae: float
    fit_seconds: float
    metrics: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with None for a metric that is undefined."""
        metrics = {name: value if math.isfinite(value) else None for name, value in self.metrics.items()}
        return asdict(self) | {"metrics": metrics}

    def __str__(self) -> str:
        lines = [
            f"{self.model} under the {self.protocol} protocol ({self.strategy})",
            f"{self.windows} windows of {self.horizon} steps and {self.channels} channels, "
            f"after a fit of {self.fit_seconds:.1f} s",
            f"MSE {self.mse:.6f}, MAE {self.mae:.6f} on standardised values",
        ]
        return "\n".join([*lines, *(f"  {name:<18}{value:.6f}" for name, value in self.metrics.items())])


def benchmark(
    data: object,
    horizon: int | str,
    model: Model,
    *,
    protocol: str = "tslib",
    strategy: str | None = None,
    split: str = "ratio",
    features: str = "M",
    target: str | None = None,
    stride: int = 1,
    train_ratio: float | None = None,
    context: int | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool | None = None,
    save: str | Path | None = None,
) -> BenchmarkResult:
    """`time_limit` bounds the fit. With neither it nor `steps`, the whole run ends within ten minutes."""
    whole_run = Budget.starting_now(_SECONDS)
    panel, scored = for_features(read_benchmark(data), features, target)
    horizon = panel.calendar.steps_in(horizon) if isinstance(horizon, str) else horizon
    if horizon < 1:
        raise MorrowError(f"The horizon must be at least 1 step; got {horizon}.")
    plan = Protocol.of(
        panel, horizon, name=protocol, strategy=strategy, split=split, stride=stride, train_ratio=train_ratio
    )
    folder = None if save is None else make_folder(Path(save))

    started = time.monotonic()
    run = Run(
        budget=Budget.starting_now(time_limit, steps),
        seed=seed,
        device=device,
        progress=progress,
        name=model.name,
    )
    task = Task(train=panel.until(plan.seen), horizon=horizon, context=context, run=run)
    if time_limit is None and steps is None:
        reserve = _scoring_seconds(model, replace(task, run=replace(run, budget=whole_run)), plan, scored)
        task = replace(task, run=replace(run, budget=whole_run.share(1, min(reserve, 0.8 * _SECONDS))))
    predictor = fit_split(model, task, plan.train)
    fit_seconds = time.monotonic() - started

    metrics = _score(predictor, plan, scored, progress, folder)
    suffix = "_norm" if protocol == "tfb" else ""
    return BenchmarkResult(
        model=model.name,
        protocol=protocol,
        strategy=plan.strategy,
        horizon=horizon,
        context=predictor.context,
        channels=len(scored),
        windows=len(plan.tests),
        mse=metrics["mse" + suffix],
        mae=metrics["mae" + suffix],
        fit_seconds=fit_seconds,
        metrics=metrics,
    )


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MorrowError(f"Cannot make the folder {path}: {error.strerror}. Save somewhere else.") from error
    return path


def _scoring_seconds(model: Model, task: Task, plan: Protocol, scored: list[int]) -> float:
    """How long scoring will take, from a barely trained model's pace on training rows."""
    if not model._trains:
        return 0.0
    count = max(1, _PILOT_WINDOWS // plan.tests.panel.channels)
    run = replace(task.run, budget=replace(task.run.budget, steps=1), progress=False)
    predictor = model._fit(replace(task, train=task.train.until(plan.train), run=run))
    tests, scorer = plan.tests[:count], Scorer(plan, scored)
    started = time.monotonic()
    for frames in _runs(
        replace(tests, origin=np.maximum(tests.origin - count - plan.horizon, 1)), plan.horizon
    ):
        scorer.add(*_forecast_and_actual(predictor, frames, scored), frames.item)
    return _SLACK * (time.monotonic() - started) * len(plan.tests) / len(tests)


def _runs(tests: Frames, horizon: int) -> Iterator[Frames]:
    size = max(1, _BATCH_VALUES // (horizon * tests.panel.channels))
    return (tests[start : start + size] for start in range(0, len(tests), size))


def _forecast_and_actual(
    predictor: Predictor, frames: Frames, scored: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Both [windows, horizon, scored]."""
    windows = Windows.at(frames.panel, frames.item, frames.origin)
    windows = windows[np.isin(windows.channel, scored)]
    means = np.concatenate([predictor.mean(batch) for batch in batches(predictor, windows)])
    forecast, actual = (
        a.reshape(len(frames), len(scored), -1).mT for a in (means, windows.labels(predictor.horizon))
    )
    return forecast, actual


def _score(
    predictor: Predictor, plan: Protocol, scored: list[int], progress: bool | None, folder: Path | None
) -> dict[str, float]:
    scorer, total, done = Scorer(plan, scored), len(plan.tests), 0
    with ExitStack() as stack:
        show = stack.enter_context(progress_bar("scoring", progress))
        paths = [stack.enter_context(atomic(folder / name)) for name in ("pred.npy", "true.npy") if folder]
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for file in files:
            header = {"descr": "<f4", "fortran_order": False, "shape": (total, plan.horizon, len(scored))}
            np.lib.format.write_array_header_1_0(file, header)
        for frames in _runs(plan.tests, plan.horizon):
            forecast, actual = _forecast_and_actual(predictor, frames, scored)
            # A context with no value gives no forecast. Leaving it out would flatter the model.
            forecast = np.where(np.isnan(forecast), scorer.centre[frames.item], forecast)
            scorer.add(forecast, actual, frames.item)
            for file, values in zip(files, (forecast, actual), strict=False):
                file.write(scorer.standardised(values, frames.item).astype("<f4").tobytes())
            done += len(frames)
            show(done / total, f"{done} of {total} windows")
    return scorer.metrics()
