"""`fit` and `pretrain`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from morrow._api.data import refuse_model_file
from morrow._api.destinations import check_destinations
from morrow._api.fitted_model import FittedModel, as_fitted
from morrow._api.options import FitOptions, at_least, reading_and_fitting, takes, whole_number
from morrow._api.rereading import check_reading
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.files import Location, files_of
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._io.options import ReadOptions
from morrow._io.source import Source, load, load_like
from morrow._storage.checkpoints import checkpoint_folder, reserved
from morrow._training.run import Budget, Run, World, interruptible
from morrow.models import Auto, Model
from morrow.models._contract import Task
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster, fit_forecaster, pretrain_forecaster
from morrow.models._registry import check_restorable, resolve
from morrow.models._shape import MAX_HORIZON

Horizon = int | str | timedelta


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
    check_destinations([data], output=output, logs=options.get("logs"))  # `output` may replace `init`
    with reserved(output):
        fitted = fit_data(data, horizon, options, model, init, freeze, output, resume)
    return FittedModel(fitted, files_of(data))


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
    budget = Budget.starting_now(fitting.seconds(), fitting.steps, World.launched())
    start, frozen = as_fitted(init) if init is not None else None, _names(freeze)
    chosen = _choose(model, start, frozen)
    if output is not None:
        _check_saving(chosen, start)
    refuse_model_file(data)
    if start and not start.general:
        check_reading(start, reading, has_data=True)
        if fitting.holidays not in (None, start.source.panel.schema.holidays):
            raise MorrowError("init keeps the holidays that it was fitted with. Leave holidays or init out.")
        reading = start.reading_with(reading)
        source = load_like(data, start.source.panel, start.source.layout, reading)
    else:
        source = load(data, reading, fitting.holidays)
    if start and not start.general and fitting.season not in (None, source.panel.calendar.cycles):
        raise MorrowError("init keeps the seasons that it was fitted with. Leave season or init out.")
    source = source.without_absurd_values()
    source = source if start and not start.general else source.seasoned(fitting.season)
    steps = steps_in(horizon, source.panel)
    tell(source.notes, fitting.progress)
    check(source, reading, steps)
    if chosen.traits.cost == "trained" and budget.remaining() < (fitting.seconds() or 0) / 4:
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
    with (
        checkpoint_folder(output, resume, chosen, [task], [source.layout]) as folder,
        interruptible(budget.interrupt),
    ):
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
    sets = data if isinstance(data, list | tuple) else [data]
    return pretrain_data(sets, horizon, options, model, output, resume)


def pretrain_data(
    sets: Sequence[Any],
    horizon: Horizon,
    options: Mapping[str, Any],
    model: str | Model | None,
    output: Location | None,
    resume: bool,
    settings: Mapping[str, Any] | None = None,
) -> FittedModel:
    """`settings` are options of the model, which may be one that only the data decide."""
    reading, fitting = reading_and_fitting(options)
    check_destinations(sets, output=output, logs=fitting.logs)
    if not sets:
        raise MorrowError("There is nothing to pretrain on. Give one data set or more.")
    with reserved(output):
        budget = Budget.starting_now(fitting.seconds(), fitting.steps, World.launched())
        sources = [
            load(one, reading, fitting.holidays).without_absurd_values().seasoned(fitting.season)
            for one in sets
        ]
        chosen = resolve(model or ("unist" if all(x.panel.grid for x in sources) else "patchtst"), settings)
        if output is not None:
            check_restorable(chosen)
        steps = steps_in(horizon, sources[0].panel)
        tell((note for source in sources for note in source.notes), fitting.progress)
        longest = steps + max(source.panel.calendar.slack for source in sources)
        tasks = [replace(new_task(x.panel, steps, fitting, budget), horizon=longest) for x in sources]
        layouts = [source.layout for source in sources]
        with (
            checkpoint_folder(output, resume, chosen, tasks, layouts) as folder,
            interruptible(budget.interrupt),
        ):
            tasks = [replace(task, run=replace(task.run, checkpoints=folder)) for task in tasks]
            forecaster = pretrain_forecaster(chosen, tasks, fitting.quantiles)
            source = _noted(sources[0], forecaster, fitting, budget)
            fitted = Fitted(forecaster, source, reading, steps, fitting.quantiles, general=True)
            return FittedModel(_saved(fitted, output), files_of(*sets))


def steps_in(horizon: Horizon, panel: Panel, name: str = "horizon", low: int = 1) -> int:
    """A number of steps or a duration, as steps."""
    steps = whole_number(_duration(horizon) if isinstance(horizon, timedelta | np.timedelta64) else horizon)
    if isinstance(steps, str):
        steps = panel.calendar.steps_in(steps)
    at_least(name, -1 if steps is None else steps, low)
    if steps > MAX_HORIZON:
        raise MorrowError(
            f"{name} may be at most {MAX_HORIZON:,} steps; got {steps:,}. Use a coarser --freq."
        )
    return int(steps)


def _duration(span: timedelta | np.timedelta64) -> str:
    """As it would be typed, to the microsecond."""
    if isinstance(span, np.timedelta64) and np.datetime_data(span.dtype)[0] in ("Y", "M"):
        return str(span)  # these have no fixed length
    seconds: float = (span if isinstance(span, timedelta) else pd.Timedelta(span)).total_seconds()
    return f"{np.format_float_positional(seconds, trim='-')}s" if seconds else "0"


def new_task(panel: Panel, horizon: int, options: FitOptions, budget: Budget) -> Task:
    logs = Path(options.logs) if options.logs else None
    run = Run(budget=budget, seed=options.seed, device=options.device, progress=options.progress, logs=logs)
    return Task(train=panel, horizon=horizon + panel.calendar.slack, context=options.context, run=run)


def fit_notes(forecaster: Forecaster, source: Source, context: int | None) -> list[Note]:
    """What the fit did not use or could not check."""
    ensemble, panel, notes = forecaster.ensemble, source.panel, []
    if len(erratic := forecaster.set_aside):
        names = source.names(Windows.last(panel)[np.array(erratic)])
        text = f"{len(erratic)} series changed scale far more than the rest, and so were not learned from"
        notes.append(Note(f"{text.replace('were', 'was') if len(erratic) == 1 else text}: {names}."))
    for member in ensemble.members:  # some round it down to whole seasons
        if context and member.context + (getattr(member.model, "season", None) or 1) <= context:
            text = f"{member.model.name} reads {member.context:,} steps, not the {context:,} asked for."
            notes.append(Note(text, "context", warning=True))
    for role in ("known", "past", "static"):
        names = getattr(panel.schema, role)
        if names and not any(getattr(member.shape, role).width for member in ensemble.members):
            notes.append(_unread_note(ensemble.model, role, names))
    if all(standing.loss is None for standing in forecaster.standings):
        notes.append(
            Note("The history is too short to validate on, so the intervals are rough.", warning=True)
        )
    failures = (row for row in forecaster.standings if row.note.startswith("failed"))
    return notes + [Note(f"The candidate {row.model} {row.note}", warning=True) for row in failures]


def _unread_note(model: Model, role: str, names: Sequence[str]) -> Note:
    listed = f"the {role} covariates: {', '.join(names)}"
    if isinstance(model, Auto):  # it reads every role, but only through the members that earn a weight
        text = f"{model.name} gave no weight to any model that reads {listed}."
    else:
        text = f"{model.name} ignores {listed}."
    return Note(f"{text} The models linear and lagnet read them.", "model", warning=True)


def _check_saving(model: Model, start: Fitted | None) -> None:
    """`auto` carries on with the networks of the model that it starts from, so they are saved too."""
    check_restorable(model)
    for member in start.forecaster.ensemble.members if start and isinstance(model, Auto) else ():
        if member.model.traits.cost == "trained":
            check_restorable(member.model)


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
    notes = fit_notes(forecaster, source, options.context)
    if budget.interrupt.is_set():
        notes.append(Note("The fit was interrupted. This is the best model so far.", warning=True))
    tell(notes, options.progress)
    return replace(source, notes=[*source.notes, *notes])


def _saved(fitted: Fitted, output: Location | None) -> Fitted:
    if output is not None:
        FittedModel(fitted).save(output)
    return fitted
