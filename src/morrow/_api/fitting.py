"""`fit` and `pretrain`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from morrow._api.fitted_model import FittedModel, as_fitted
from morrow._api.options import FitOptions, at_least, reading_and_fitting, takes
from morrow._api.rereading import check_reading
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._io.options import ReadOptions
from morrow._io.source import Source, load, load_like
from morrow._storage.checkpoints import checkpoint_folder
from morrow._training.run import Budget, Run
from morrow.models import Model
from morrow.models._base import Task
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster, fit_forecaster, pretrain_forecaster
from morrow.models._registry import resolve
from morrow.models._shape import MAX_HORIZON

Horizon = int | str | timedelta
Location = str | os.PathLike[str]


@takes(ReadOptions, FitOptions)
def fit(
    data: Any,
    horizon: Horizon,
    *,
    model: str | Model | None = None,
    init: FittedModel | Location | None = None,
    freeze: str | Sequence[str] = (),
    output: Location | None = None,
    resume: bool = False,
    **options: Any,
) -> FittedModel:
    """Fit a model to a table or a grid.

    Args:
        data: A path, a pandas or polars frame, or an xarray Dataset or DataArray.
        horizon: How far to forecast: steps, or a duration such as "2d".
        model: A name, or a configured model from `morrow.models`. Default: "auto", or the kind of `init`.
        init: A fitted or pretrained model, or its file, to start from.
        freeze: The parts of `init` that stay fixed.
        output: A file to save the model in. While the fit runs, checkpoints are kept beside it.
        resume: Carry on from those checkpoints, if an earlier fit left any.
        options: The roles of the columns, the time limit and the rest: see docs/reference.md.
    """
    return FittedModel(fit_data(data, horizon, options, model, init, freeze, output, resume))


def fit_data(
    data: Any,
    horizon: Horizon,
    options: Mapping[str, Any],
    model: str | Model | None,
    init: FittedModel | Location | None,
    freeze: str | Sequence[str],
    output: Location | None = None,
    resume: bool = False,
    check: Callable[[Source, ReadOptions, int], None] = lambda source, reading, steps: None,
) -> Fitted:
    """`check` may refuse the data and the horizon before any time is spent on them."""
    reading, fitting = reading_and_fitting(options)
    budget = Budget.starting_now(fitting.seconds(), fitting.steps)
    start, frozen = as_fitted(init) if init is not None else None, _names(freeze)
    chosen = _choose(model, start, frozen)
    if start and not start.general:
        check_reading(start, reading, has_data=True)
        if fitting.holidays not in (None, start.source.panel.schema.holidays):
            raise MorrowError("init keeps the holidays that it was fitted with. Leave holidays or init out.")
        reading = start.reading_with(reading)
        source = load_like(data, start.source.panel, start.source.layout, reading)
    else:
        source = load(data, reading, fitting.holidays)
    steps = steps_in(horizon, source.panel)
    tell(source.notes, fitting.progress)
    check(source, reading, steps)
    if chosen._trains and budget.remaining() < (fitting.seconds() or 0) / 4:
        tell(
            [
                Note(
                    "Reading took most of the time limit, which leaves little to train.",
                    "time_limit",
                    warning=True,
                )
            ]
        )
    task = replace(
        new_task(source.panel, steps, fitting, budget),
        init=start.forecaster.ensemble if start else None,
        freeze=frozen,
    )
    with checkpoint_folder(output, resume, chosen, [task]) as folder, budget.interruptible():
        forecaster = fit_forecaster(
            chosen, replace(task, run=replace(task.run, checkpoints=folder)), fitting.quantiles
        )
        fitted = Fitted(
            forecaster, _noted(source, forecaster, fitting, budget), reading, steps, fitting.quantiles
        )
        return _saved(fitted, output)


@takes(ReadOptions, FitOptions)
def pretrain(
    data: Any,
    horizon: Horizon,
    *,
    model: str | Model | None = None,
    output: Location | None = None,
    resume: bool = False,
    **options: Any,
) -> FittedModel:
    """Pretrain a network on one data set or a list of them, which may differ in size and step.

    The result forecasts data that it never saw, and is a start for `fit(init=)`. The default model is
    "unist" for grids and "patchtst" for tables. The other arguments are those of `fit`.
    """
    reading, fitting = reading_and_fitting(options)
    budget = Budget.starting_now(fitting.seconds(), fitting.steps)
    sources = [
        load(one, reading, fitting.holidays) for one in (data if isinstance(data, list | tuple) else [data])
    ]
    if not sources:
        raise MorrowError("There is nothing to pretrain on. Give one data set or more.")
    chosen = resolve(model or ("unist" if all(source.panel.grid for source in sources) else "patchtst"))
    steps = steps_in(horizon, sources[0].panel)
    tell((note for source in sources for note in source.notes), fitting.progress)
    slack = max(source.panel.calendar.slack for source in sources)
    tasks = [
        replace(new_task(source.panel, steps, fitting, budget), horizon=steps + slack) for source in sources
    ]
    with checkpoint_folder(output, resume, chosen, tasks) as folder, budget.interruptible():
        tasks = [replace(task, run=replace(task.run, checkpoints=folder)) for task in tasks]
        forecaster = pretrain_forecaster(chosen, tasks, fitting.quantiles)
        source = _noted(sources[0], forecaster, fitting, budget)
        return FittedModel(
            _saved(Fitted(forecaster, source, reading, steps, fitting.quantiles, general=True), output)
        )


def steps_in(horizon: Horizon, panel: Panel, name: str = "horizon", low: int = 1) -> int:
    """A number of steps or a duration, as steps."""
    steps: Any = f"{horizon.total_seconds():.0f}s" if isinstance(horizon, timedelta) else horizon
    if isinstance(steps, str):
        steps = int(steps) if steps.strip().lstrip("+-").isdecimal() else panel.calendar.steps_in(steps)
    at_least(name, -1 if steps is None else steps, low)
    if steps > MAX_HORIZON:
        raise MorrowError(
            f"{name} may be at most {MAX_HORIZON:,} steps; got {steps:,}. Use a coarser --freq."
        )
    return int(steps)


def new_task(panel: Panel, horizon: int, options: FitOptions, budget: Budget) -> Task:
    logs = Path(options.logs) if options.logs else None
    run = Run(budget=budget, seed=options.seed, device=options.device, progress=options.progress, logs=logs)
    return Task(train=panel, horizon=horizon + panel.calendar.slack, context=options.context, run=run)


def fit_notes(forecaster: Forecaster, panel: Panel) -> list[Note]:
    """What the fit did not use or could not check."""
    ensemble, notes = forecaster.ensemble, []
    for role in ("known", "past", "static"):
        names = getattr(panel.schema, role)
        if names and not any(getattr(member.shape, role).width for member in ensemble.members):
            text = f"{ensemble.model.name} ignores the {role} covariates: {', '.join(names)}."
            notes.append(Note(f"{text} The models linear and lagnet read them.", "model", warning=True))
    if all(standing.loss is None for standing in forecaster.standings):
        notes.append(
            Note("The history is too short to validate on, so the intervals are rough.", warning=True)
        )
    failures = (row for row in forecaster.standings if row.note.startswith("failed"))
    return notes + [Note(f"The candidate {row.model} {row.note}", warning=True) for row in failures]


def _names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _choose(model: str | Model | None, start: Fitted | None, frozen: tuple[str, ...]) -> Model:
    if start is None:
        if frozen:
            raise MorrowError("freeze keeps parts of a starting model fixed, so it needs init too.")
        return resolve("auto" if model is None else model)
    ensemble = start.forecaster.ensemble
    chosen = ensemble.model if model in (None, ensemble.model.name) else resolve(model or "auto")
    if chosen.name not in {"auto", ensemble.model.name, *(member.model.name for member in ensemble.members)}:
        raise MorrowError(
            f"init is a fitted {start.name}, so {chosen.name} cannot start from it. Leave model out."
        )
    return chosen


def _noted(source: Source, forecaster: Forecaster, options: FitOptions, budget: Budget) -> Source:
    notes = fit_notes(forecaster, source.panel)
    if budget.interrupt.is_set():
        notes.append(Note("The fit was interrupted. This is the best model so far.", warning=True))
    tell(notes, options.progress)
    return replace(source, notes=[*source.notes, *notes])


def _saved(fitted: Fitted, output: Location | None) -> Fitted:
    if output is not None:
        FittedModel(fitted).save(output)
    return fitted
