"""The whole fit around any model: hold out, select, calibrate, then learn from the newest rows too."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from morrow._core import policy
from morrow._core.arrays import observed_mean
from morrow._core.forecast import DECILES
from morrow._core.messages import MorrowError, Note
from morrow._core.panel import Panel
from morrow._core.sampling import erratic_series, hold_out
from morrow._core.windows import Windows
from morrow._engine.calibration import Calibration, ValidationErrors
from morrow._engine.forecaster import Ensemble, Forecaster
from morrow._engine.selection import Selection, score_alone, select
from morrow._io.layout import History
from morrow._scoring import VOLATILITY, Validation
from morrow._training.run import Budget, Run, World
from morrow.models._contract import Model, Predictor, Task


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """All that a fit is told. It holds no clock and no handle, so it can be sent to another process.

    Attributes:
        bounds: The least and the most that a forecast may be; None infers them from each history.
        validation: By default the newest rows are held out, and learned from last. A published protocol
            gives its own windows, or None: the panel is then learned as it is, and nothing is calibrated.
        seconds: The time limit, counted from the call.
        init, freeze: A forecaster to start from, and the parts of its networks that stay fixed.
    """

    model: Model
    horizon: int
    context: int | None = None
    levels: tuple[float, ...] = DECILES
    bounds: tuple[float | None, float | None] | None = None
    outliers: str = "discount"
    validation: Validation | Literal["newest"] | None = "newest"
    init: Forecaster | None = None
    freeze: tuple[str, ...] = ()
    seconds: float | None = None
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    world: World = World()
    progress: bool | None = None
    checkpoints: Path | None = None
    logs: Path | None = None


def fit(panel: Panel, request: FitRequest, interrupt: threading.Event | None = None) -> Forecaster:
    """Setting `interrupt` ends the training, and keeps the best so far."""
    task = _task(panel, request, interrupt)
    _check_start(request.model, task)
    if request.validation != "newest":
        return _as_prescribed(replace(task, validation=request.validation), request)
    if task.context and not request.init and request.model.traits.cost != "pretrained":
        task = replace(task, context=min(task.context, max(int(panel.lengths.max()), policy.ANY_CONTEXT)))
    task = _screened(task)
    held, budget = _with_validation(task), task.run.budget
    update_steps = (budget.steps or 0) // 5 if held.validation else 0
    first = budget.share(1 - policy.UPDATE_SHARE) if held.validation else budget
    first = replace(first, steps=budget.steps and budget.steps - update_steps)
    selection = select(request.model, replace(held, run=replace(task.run, budget=first)))
    forecaster = _calibrated(selection, task.train, request, budget.share(0.25))
    if not held.validation:
        return forecaster
    last = replace(budget.share(0.97, reserve=0.1), steps=budget.steps and max(update_steps, 1))
    return replace(
        forecaster, ensemble=selection.ensemble.updated(replace(task, run=replace(task.run, budget=last)))
    )


def pretrain(
    panels: Sequence[Panel], request: FitRequest, interrupt: threading.Event | None = None
) -> Forecaster:
    """One network for several data sets. Its intervals are calibrated on the first."""
    tasks = [_screened(_task(panel, request, interrupt)) for panel in panels]
    run = replace(tasks[0].run, budget=tasks[0].run.budget.share(0.92))
    held = [replace(_with_validation(task), run=run) for task in tasks]
    selection = score_alone(request.model.pretrain(held), held[0])
    return replace(_calibrated(selection, tasks[0].train, request, run.budget), general=True)


def adopt(predictor: Predictor, panel: Panel) -> Forecaster:
    """Give intervals to a predictor that was trained elsewhere, on `panel`."""
    request = FitRequest(model=predictor.model, horizon=predictor.horizon)
    task = _with_validation(_task(panel, request, None))
    return _calibrated(score_alone(predictor, task), panel, request, task.run.budget)


def fit_notes(forecaster: Forecaster, history: History, context: int | None) -> list[Note]:
    """What the fit of `history` did not use or could not check. `context` is the one that was asked for."""
    panel, notes = history.panel, []
    if erratic := forecaster.set_aside:
        verb, names = (
            "was" if len(erratic) == 1 else "were",
            history.names(Windows.last(panel)[np.array(erratic)]),
        )
        text = f"{len(erratic)} series changed scale far more than the rest, and so {verb} not learned from"
        notes.append(Note(f"{text}: {names}."))
    for member in forecaster.ensemble.members:  # some round it down to whole seasons
        if context and member.context + (getattr(member.model, "season", None) or 1) <= context:
            text = f"{member.model.name} reads {member.context:,} steps, not the {context:,} asked for."
            notes.append(Note(text, "context", warning=True))
    for role in ("known", "past", "static"):
        if (listed := ", ".join(getattr(panel.schema, role))) and not forecaster.reads(role):
            verb = (
                "gave no weight to any model that reads"
                if forecaster.ensemble.model.traits.blend
                else "ignores"
            )
            text = f"{forecaster.name} {verb} the {role} covariates: {listed}."
            notes.append(Note(f"{text} The models linear and lagnet read them.", "model", warning=True))
    if all(row.loss is None for row in forecaster.leaderboard):
        notes.append(
            Note("The history is too short to validate on, so the intervals are rough.", warning=True)
        )
    failures = (row for row in forecaster.leaderboard if row.note.startswith("failed"))
    return notes + [Note(f"The candidate {row.model} {row.note}", warning=True) for row in failures]


def _task(panel: Panel, request: FitRequest, interrupt: threading.Event | None) -> Task:
    budget = Budget.starting_now(request.seconds, request.steps, request.world)
    run = Run(
        budget=replace(budget, interrupt=interrupt or budget.interrupt),
        seed=request.seed,
        device=request.device,
        progress=request.progress,
        checkpoints=request.checkpoints,
        logs=request.logs,
        name=request.model.name,
    )
    start = request.init
    return Task(
        train=panel.grouped(policy.GROUP_SERIES) if request.model.traits.scope == "group" else panel,
        horizon=start.ensemble.horizon if start and start.horizon == request.horizon else request.horizon,
        context=request.context,
        members=start.ensemble.members if start else (),
        freeze=request.freeze,
        run=run,
    )


def _check_start(model: Model, task: Task) -> None:
    """Refuse now what a selection would only note as a candidate's failure, or would not notice."""
    trained = model.traits.cost == "trained"
    if trained and task.run.device.startswith("cuda"):
        from morrow._training.devices import resolve

        resolve(task.run.device, task.run.world)
    if task.freeze and not (
        trained and any(member.model.traits.cost == "trained" for member in task.members)
    ):
        raise MorrowError(
            "freeze keeps parts of a network fixed, and this fit starts from none. Leave it out."
        )


def _screened(task: Task) -> Task:
    erratic = erratic_series(task.train)
    return replace(task, train=replace(task.train, erratic=erratic)) if erratic.any() else task


def _with_validation(task: Task) -> Task:
    train, windows = hold_out(task.train, task.horizon)
    validation = Validation.of(windows, task.horizon)
    return replace(task, train=train, validation=validation) if validation else task


def _as_prescribed(task: Task, request: FitRequest) -> Forecaster:
    """One model needs no scoring, since there is nothing to choose."""
    model = request.model
    if model.traits.blend:
        ensemble = select(model, task).ensemble
    else:
        ensemble = Ensemble(
            model, [model.fit(replace(task, init=model.portfolio(task).candidates[0].init))], [1.0]
        )
    return _calibrated(Selection(ensemble, ()), task.train, request, task.run.budget)


def _calibrated(selection: Selection, panel: Panel, request: FitRequest, budget: Budget) -> Forecaster:
    ensemble, validation = selection.ensemble, selection.validation
    calibration, errors = Calibration.assumed(ensemble.horizon, request.levels), None
    if validation and selection.forecast:
        calibration = Calibration.measured(selection.forecast, validation, request.levels)
        errors = ValidationErrors.of(selection.forecast, validation, calibration)
    return Forecaster(
        ensemble=ensemble,
        calibration=calibration,
        horizon=request.horizon,
        levels=request.levels,
        template=panel.template(),
        volatility=_volatility(panel),
        leaderboard=selection.leaderboard,
        importance=_importance(ensemble, validation, panel.schema.covariates, budget),
        errors=errors,
        set_aside=() if panel.erratic is None else tuple(np.flatnonzero(panel.erratic).tolist()),
    )


def _importance(
    ensemble: Ensemble, validation: Validation | None, names: tuple[str, ...], budget: Budget
) -> dict[str, float | None]:
    """None for a covariate that there was no time or no data to measure."""
    importance: dict[str, float | None] = dict.fromkeys(names)
    dear = any(member.model.traits.cost == "pretrained" for member in ensemble.members)
    if not validation or not names or dear or budget.remaining() <= 0:
        return importance
    sample = validation.thinned(policy.IMPORTANCE_WINDOWS, ensemble.joint)
    size = sample.affordable(ensemble, max(budget.remaining() / 2, 0.2))
    sample = sample.thinned(int(budget.world.least(size)), ensemble.joint)
    whole = sample.score(ensemble)
    for name in names:
        if budget.remaining() > 0:
            without = replace(sample.windows, panel=replace(sample.windows.panel, muted=name))
            importance[name] = replace(sample, windows=without).score(ensemble) / whole - 1 if whole else 0.0
    return importance


def _volatility(panel: Panel) -> float:
    windows = Windows.last(panel)
    history = windows[:: 1 + len(windows) // 1000].history(64)
    level = observed_mean(np.abs(history), 1)
    shares = np.sqrt(observed_mean(np.diff(history) ** 2, 1)) / np.where(level > 0, level, np.nan)
    return float(np.nanmedian(shares)) if np.isfinite(shares).any() else VOLATILITY
