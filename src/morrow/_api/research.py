"""The verbs for researchers: published protocols, and other code bases' weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from morrow._api.fitted_model import FittedModel
from morrow._api.fitting import Horizon, steps_in
from morrow._api.options import MAX_STEPS, RunOptions, at_least, at_most, plain, takes
from morrow._api.options import split as split_options
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.files import Location, check_folder, check_outputs, files_of
from morrow._core.forecast import DECILES
from morrow._evaluation.benchmark import TABLE_SECONDS, BenchmarkResult, benchmark_table
from morrow._evaluation.benchmark_data import for_features, read_benchmark
from morrow._evaluation.grid_benchmark import (
    GRID_SECONDS,
    GridBenchmarkResult,
    benchmark_grid,
    split_by_sample,
    split_by_time,
)
from morrow._evaluation.protocols import Protocol
from morrow._io.grids import is_grid
from morrow._io.options import ReadOptions
from morrow._io.source import load
from morrow._io.unist_json import read_samples
from morrow._training.run import Budget, Run, World
from morrow.models import Model
from morrow.models._contract import Task
from morrow.models._fitted import Fitted
from morrow.models._forecaster import calibrate, with_validation
from morrow.models._registry import resolve


@takes(RunOptions)
def benchmark(
    data: Any,
    horizon: Horizon,
    *,
    model: str | Model = "patchtst",
    protocol: str | None = None,
    strategy: str | None = None,
    split: str | None = None,
    features: str | None = None,
    target: str | None = None,
    train_ratio: float | None = None,
    stride: int = 1,
    save: Location | None = None,
    start: str | None = None,
    freq: str | None = None,
    axes: Any = None,
    **options: Any,
) -> BenchmarkResult | GridBenchmarkResult:
    """Score a model on a benchmark file by a published protocol. docs/research.md describes the arguments.

    The result has `mse`, `mae`, `windows` and `fit_seconds`, and all its figures in `to_dict()`. By default
    the whole run ends within ten minutes.
    """
    (running,) = split_options(options, RunOptions)
    at_least("stride", stride, 1)
    at_most("stride", stride, MAX_STEPS)
    chosen = resolve(model)
    samples = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".json"
    grid = samples or is_grid(data)
    budget = Budget.starting_now(
        running.seconds(GRID_SECONDS if grid else TABLE_SECONDS), running.steps, World.launched()
    )
    run = Run(
        budget=budget, seed=running.seed, device=running.device, progress=running.progress, name=chosen.name
    )
    if not grid:
        _refuse("a table", start=start, freq=freq, axes=axes)
        panel, scored = for_features(read_benchmark(data), features or "M", target)
        plan = Protocol.of(
            panel, steps_in(horizon, panel), name=protocol or "tslib", strategy=strategy,
            split=split or "ratio", stride=int(stride), train_ratio=plain(train_ratio),
        )  # fmt: skip
        return benchmark_table(
            chosen, plan, scored, run, context=running.context, folder=_folder(save, data),
            budget_includes_scoring=running.time_limit == "auto" and not running.steps,
        )  # fmt: skip
    _refuse(
        "a grid",
        protocol=protocol,
        strategy=strategy,
        split=split,
        features=features,
        train_ratio=train_ratio,
    )
    reading: dict[str, Any] = {"target": target, "start": start, "freq": freq, "axes": axes}
    if samples:
        _refuse("UniST's samples", **reading)
        panel, parts, frames = read_samples(Path(data))
        task, tests = split_by_sample(panel, parts, frames, steps_in(horizon, panel))
    else:
        panel = load(data, ReadOptions(**reading)).panel
        task, tests = split_by_time(panel, steps_in(horizon, panel))
    return benchmark_grid(
        chosen, task, tests[::stride], run, context=running.context, folder=_folder(save, data)
    )


def _refuse(kind: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise MorrowError(f"{name} does not apply to the benchmark of {kind}. Leave it out.")


def _folder(path: Location | None, data: Any) -> Path | None:
    """Made before the fit, so that a hopeless place costs no time."""
    if path is None:
        return None
    check_folder(path)
    Path(path).mkdir(parents=True, exist_ok=True)
    check_outputs([Path(path, "pred.npy"), Path(path, "true.npy")], [data])
    return Path(path)


@takes(ReadOptions)
def import_checkpoint(
    checkpoint: Location,
    *,
    like: str,
    options: Mapping[str, Any] | Location,
    data: Any,
    split: str | None = None,
    **reading: Any,
) -> FittedModel:
    """Turn a checkpoint of the original code bases into a model. Only weights are loaded, and strictly.

    Args:
        checkpoint: A state dictionary, saved by `torch.save` or as safetensors.
        like: The family: "patchtst", "informer", "transformer" or "unist".
        options: The run's options under the original's names, or a JSON file of them.
        data: What it was trained on. It gives the scaler, the calendar and the intervals.
        split: "ett" or "ratio": which rows the scaler saw. By default, as the run's `data` option says.
        reading: How to read `data`, as for `read`.
    """
    from morrow._interop import checkpoints

    (read_options,) = split_options(reading, ReadOptions)
    source = load(data, read_options)
    tell(source.notes)
    named = options if isinstance(options, Mapping) else Path(options)
    predictor = checkpoints.import_checkpoint(
        Path(checkpoint), like=like, options=named, panel=source.panel, split=split
    )
    horizon = steps_in(predictor.horizon - source.panel.calendar.slack, source.panel)
    forecaster = calibrate(
        predictor, with_validation(Task(train=source.panel, horizon=predictor.horizon)), DECILES
    )
    fitted = Fitted(forecaster, source, read_options, horizon, DECILES, general=source.panel.grid is not None)
    return FittedModel(fitted, files_of(checkpoint, options, data))
