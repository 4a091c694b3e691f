"""Fit a model and score every test window, as a published protocol prescribes."""

import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from morrow._evaluation.benchmark_fit import fit_split
from morrow._evaluation.benchmark_windows import forecasts, saving
from morrow._evaluation.protocols import Protocol, Scorer
from morrow._training.run import Run
from morrow.models._contract import Model, Predictor, Task

TABLE_SECONDS = 555  # for the fit and the scoring, which leaves room to start up within ten minutes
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


def benchmark_table(
    model: Model,
    plan: Protocol,
    scored: list[int],
    run: Run,
    *,
    context: int | None,
    folder: Path | None,
    budget_includes_scoring: bool,
) -> BenchmarkResult:
    """Only the `scored` channels count. `folder` gets pred.npy and true.npy, standardised."""
    started = time.monotonic()
    task = Task(train=plan.tests.panel.until(plan.seen), horizon=plan.horizon, context=context, run=run)
    if budget_includes_scoring:
        reserve = min(_scoring_seconds(model, task, plan, scored), 0.8 * run.budget.remaining())
        task = replace(task, run=replace(run, budget=run.budget.share(1, reserve)))
    predictor = fit_split(model, task, plan.train)
    fit_seconds = time.monotonic() - started

    metrics = _score(predictor, plan, scored, run.progress, folder)
    suffix = "_norm" if plan.name == "tfb" else ""
    return BenchmarkResult(
        model=model.name,
        protocol=plan.name,
        strategy=plan.strategy,
        horizon=plan.horizon,
        context=predictor.context,
        channels=len(scored),
        windows=len(plan.tests),
        mse=metrics["mse" + suffix],
        mae=metrics["mae" + suffix],
        fit_seconds=fit_seconds,
        metrics=metrics,
    )


def _scoring_seconds(model: Model, task: Task, plan: Protocol, scored: list[int]) -> float:
    """How long scoring will take, from a barely trained model's pace on training rows."""
    if model.traits.cost != "trained":
        return 0.0
    count = max(1, _PILOT_WINDOWS // plan.tests.panel.channels)
    run = replace(task.run, budget=replace(task.run.budget, steps=1), progress=False)
    predictor = model.fit(replace(task, train=task.train.until(plan.train), run=run))
    tests = plan.tests[:count]
    earlier = replace(tests, origin=np.maximum(tests.origin - count - plan.horizon, 1))
    started = time.monotonic()
    _score(predictor, replace(plan, tests=earlier), scored, progress=False, folder=None)
    return _SLACK * (time.monotonic() - started) * len(plan.tests) / len(tests)


def _score(
    predictor: Predictor, plan: Protocol, scored: list[int], progress: bool | None, folder: Path | None
) -> dict[str, float]:
    scorer = Scorer(plan, scored)
    with saving(folder, (len(plan.tests), plan.horizon, len(scored))) as save:
        for frames, forecast, actual in forecasts(predictor, plan.tests, scored, progress):
            # A context with no value gives no forecast. Leaving it out would flatter the model.
            forecast = np.where(np.isnan(forecast), scorer.centre[frames.item], forecast)
            scorer.add(forecast, actual, frames.item)
            save(scorer.standardised(forecast, frames.item), scorer.standardised(actual, frames.item))
    return scorer.metrics()
