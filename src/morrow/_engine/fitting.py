"""The whole fit around any model: adjust, hold out, select, calibrate, then learn from the newest rows."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from morrow._core import policy
from morrow._core.arrays import observed_mean
from morrow._core.forecast import DECILES
from morrow._core.messages import MorrowError
from morrow._core.panel import Panel
from morrow._core.sampling import erratic_series, hold_out
from morrow._core.windows import Windows
from morrow._engine.adjustment import Adjustment
from morrow._engine.calibration import Calibration, ValidationErrors
from morrow._engine.forecaster import Ensemble, Forecaster
from morrow._engine.notes import ranges_of
from morrow._engine.predicting import predict_windows
from morrow._engine.reconciliation import Reconciler, chosen
from morrow._engine.sampled import trust_in
from morrow._engine.selection import Selection, score_alone, select
from morrow._engine.support import Support
from morrow._engine.tracking import Tracking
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
    request.model.prepare()
    task = _task(panel, request, interrupt)
    _check_start(request.model, task)
    if request.validation != "newest":
        return _as_prescribed(replace(task, validation=request.validation), request)
    if task.context and not request.init and request.model.traits.cost != "pretrained":
        task = replace(task, context=min(task.context, max(int(panel.lengths.max()), policy.ANY_CONTEXT)))
    adjustment, task, discounted = _adjusted(_screened(task), request)
    # A closed form has nothing to choose or to stop, and calibration needs fewer windows than those do.
    values = policy.KEPT_ERRORS if request.model.traits.cost == "closed-form" else policy.VALIDATION_VALUES
    held, budget = _with_validation(task, values), task.run.budget
    update_steps = (budget.steps or 0) // 5 if held.validation else 0
    later = policy.UPDATE_SHARE + policy.RECONCILING_SHARE * bool(panel.rollup)
    first = budget.share(1 - later) if held.validation else budget
    first = replace(first, steps=budget.steps and budget.steps - update_steps)
    selection = select(request.model, replace(held, run=replace(task.run, budget=first)))
    forecaster = replace(
        _calibrated(selection, task.train, request),
        template=panel.template(),
        ranges=ranges_of(panel),
        adjustment=adjustment,
        discounted=discounted,
    )
    validation = (selection.others or selection).validation
    forecaster = _with_importance(forecaster, validation, panel, budget.share(0.25))
    if panel.rollup:
        own = budget.share(policy.RECONCILING_SHARE / later)
        reconciler = _reconciler(forecaster, task.train, validation, own)
        forecaster = replace(forecaster, reconciler=reconciler)
    forecaster = replace(forecaster, tracking=_tracking(selection, panel))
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
    forecaster = replace(_calibrated(selection, tasks[0].train, request), general=True)
    return _with_importance(forecaster, selection.validation, panels[0], run.budget)


def adopt(predictor: Predictor, panel: Panel) -> Forecaster:
    """Give intervals to a predictor that was trained elsewhere, on `panel`."""
    request = FitRequest(model=predictor.model, horizon=predictor.horizon)
    task = _with_validation(_task(panel, request, None))
    return replace(_calibrated(score_alone(predictor, task), panel, request), support=None)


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
        train=panel.grouped() if request.model.traits.scope == "group" else panel,
        horizon=start.ensemble.horizon if start and start.horizon == request.horizon else request.horizon,
        context=request.context,
        members=start.ensemble.members if start else (),
        freeze=request.freeze,
        run=run,
        limit=request.seconds,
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


def _adjusted(task: Task, request: FitRequest) -> tuple[Adjustment | None, Task, np.ndarray | None]:
    """The task as its models should see it, and the outliers that were discounted.

    Data too large to adjust in the time are learned as they are. Their outliers are still discounted in each
    forecast's history, and holidays and events are left to the models that read covariates.
    """
    if request.model.traits.literal:
        return None, task, None
    panel, outliers = task.train, request.outliers == "discount"
    values = int(panel.lengths.sum()) * panel.channels
    allowed = policy.ADJUSTING_SHARE * max(request.seconds or policy.UNHURRIED_SECONDS, policy.GRACE_SECONDS)
    affordable = task.run.world.least(allowed / (values * policy.ADJUSTING_SECONDS))
    # A single model that reads no calendar keeps to that, and so do the inputs of its export.
    adjustment = Adjustment.of(
        panel, outliers, affordable > policy.EFFECTS_COST, request.model.traits.blend, _reach(panel, request)
    )
    if not (
        outliers or adjustment.holidays or adjustment.flags or adjustment.recurring or panel.schema.ignored
    ):
        return None, task, None
    task = replace(task, holidays_adjusted=adjustment.holidays)
    if affordable < 1:
        return adjustment, task, None
    panel, discounted = adjustment.of_panel(panel)
    return adjustment, replace(task, train=panel), discounted


def _with_validation(task: Task, values: int = policy.VALIDATION_VALUES) -> Task:
    train, windows = hold_out(_until_ignored(task.train), task.horizon, values)
    validation = Validation.of(windows, task.horizon)
    return replace(task, train=train, validation=validation) if validation else task


def _until_ignored(panel: Panel) -> Panel:
    """Without an ignored spell at the end of an item, which would leave nothing to validate on."""
    if not panel.schema.ignored:
        return panel
    rows = np.flatnonzero(np.isfinite(panel.targets).any(axis=(1, 2)))
    ends = np.append(0, rows + 1)[np.searchsorted(rows, panel.offsets[:-1] + panel.lengths)]
    return panel.until(ends - panel.offsets[:-1])


def _as_prescribed(task: Task, request: FitRequest) -> Forecaster:
    """One model needs no scoring, since there is nothing to choose."""
    model = request.model
    if model.traits.blend:
        ensemble = select(model, task).ensemble
    else:
        ensemble = Ensemble(
            model, [model.fit(replace(task, init=model.portfolio(task).candidates[0].init))], [1.0]
        )
    return replace(_calibrated(Selection(ensemble, ()), task.train, request), support=None)


def _reach(panel: Panel, request: FitRequest) -> int:
    """The most steps of a history to judge by.

    A blend leaves room for the history to grow. A single model's export asks for no more than was fitted on.
    """
    longest = int(panel.lengths.max())
    return 2 * longest + 32 if request.model.traits.blend else longest


def _measured(selection: Selection, levels: tuple[float, ...]) -> tuple[Calibration, ValidationErrors | None]:
    """A pretrained member's sample has few origins, so there the other members' windows say the most."""
    ensemble, validation, forecast = selection.ensemble, selection.validation, selection.forecast
    if not (validation and forecast):
        return Calibration.assumed(ensemble.horizon, levels), None
    if selection.others:
        theirs, errors = _measured(selection.others, levels)
        weighted = zip(ensemble.members, ensemble.weights, strict=True)
        share = sum(weight for member, weight in weighted if member.model.traits.cost != "pretrained")
        prior = replace(theirs, stretch=theirs.stretch**share)  # a pretrained model's own intervals hold
        return prior.revised(forecast, validation, trust_in(validation)), errors
    calibration = Calibration.measured(forecast, validation, levels)
    errors = ValidationErrors.of(forecast, validation, calibration)
    optimism = policy.OPTIMISM if len(ensemble.members) > 1 else 1
    return replace(calibration, stretch=optimism * calibration.stretch), errors


def _calibrated(selection: Selection, panel: Panel, request: FitRequest) -> Forecaster:
    ensemble, validation = selection.ensemble, (selection.others or selection).validation
    calibration, errors = _measured(selection, request.levels)
    if request.model.traits.blend:
        calibration = calibration.allowing_for_ignorance(
            panel.typical_length, validation.evidence if validation else 0
        )
    elif request.init and request.init.ensemble.horizon == ensemble.horizon:
        # Errors from much less history than a model reads say little of its later ones. The start's say more.
        history = min(np.median(validation.windows.age()) / ensemble.context, 1) if validation else 0
        calibration = calibration.towards(request.init.calibration, 1 - float(history))
    return Forecaster(
        ensemble=ensemble,
        calibration=calibration,
        horizon=request.horizon,
        levels=request.levels,
        template=panel.template(),
        volatility=_volatility(panel),
        leaderboard=selection.leaderboard,
        importance=dict.fromkeys(panel.schema.covariates),
        support=Support(
            1 if request.model.traits.literal else min(policy.SUPPORT_CONTEXT, _reach(panel, request)),
            request.bounds,
        ),
        errors=errors,
        set_aside=() if panel.erratic is None else tuple(np.flatnonzero(panel.erratic).tolist()),
    )


def _tracking(selection: Selection, panel: Panel) -> Tracking | None:
    ensemble, others = selection.ensemble, selection.others
    cheap = any(member.model.traits.cost != "pretrained" for member in ensemble.members)
    if ensemble.model.traits.blend and cheap and panel.items * panel.channels <= policy.MOST_TRACKED:
        keenness = policy.GRID_KEENNESS if panel.channels > panel.variables else policy.KEENNESS
        stretch = float(_measured(others, DECILES)[0].stretch[:, 0].mean()) if others else 1.0
        return Tracking.of(ensemble.horizon, keenness, policy.TOLERANCE, stretch)
    return None


def _reconciler(
    forecaster: Forecaster, panel: Panel, validation: Validation | None, budget: Budget
) -> Reconciler:
    """Chosen on all the items' forecasts from as many held-out origins as there is time for."""
    traits = forecaster.ensemble.model.traits
    if not validation or (traits.literal and not traits.reads):  # a baseline's forecasts add up as they are
        return Reconciler()
    cheap, ticks = forecaster.without_pretrained(), np.unique(validation.windows.ticks(0, 1))
    plain = replace(cheap or forecaster, adjustment=None)
    size = panel.items * panel.channels
    room = max(2, policy.MOST_VALIDATION_VALUES // (size * forecaster.horizon))
    most = min(policy.RECONCILING_ORIGINS, len(ticks), room)
    if math.isfinite(seconds := budget.remaining()):
        sample, started = validation.thinned(200 if cheap else 1, plain.joint).windows, time.monotonic()
        predict_windows(plain, sample)
        most = int(
            budget.world.least(min(most, 0.7 * seconds / (time.monotonic() - started) * len(sample) / size))
        )
    trials = []
    for tick in ticks[np.unique(np.linspace(len(ticks) - 1, 0, most).astype(int))]:
        windows = Windows.at(panel, np.arange(panel.items), tick - panel.starts)
        trials.append((windows, predict_windows(plain, windows), plain.limits(windows)))
    return chosen(panel, trials)


def _with_importance(
    forecaster: Forecaster, validation: Validation | None, panel: Panel, budget: Budget
) -> Forecaster:
    """Measured on `panel` as it was given, and without any pretrained member.

    It stays None for a covariate that there is no time for.
    """
    importance, cheap = dict(forecaster.importance), forecaster.without_pretrained()
    if not (validation and importance and cheap) or budget.remaining() <= 0:
        return forecaster
    joint = cheap.joint
    size = policy.IMPORTANCE_WINDOWS
    if math.isinf(budget.remaining()):  # nothing else would bound the work
        size = min(size, max(policy.IMPORTANCE_FORECASTS // len(importance), size // 50))
    sample = validation.thinned(size, joint)
    windows = replace(sample.windows, panel=forecaster.grouped(panel))
    sample = replace(sample, windows=windows, actual=windows.labels(sample.actual.shape[1]))
    plain = replace(cheap, calibration=Calibration.assumed(forecaster.ensemble.horizon, ()))
    size = sample.affordable(plain, max(budget.remaining() / (2 + len(importance)), 0.05))
    sample = sample.thinned(int(budget.world.least(size)), joint)
    whole = sample.score(plain)
    for name in importance:
        if budget.remaining() > 0:
            without = replace(sample.windows, panel=replace(sample.windows.panel, muted=name))
            importance[name] = replace(sample, windows=without).score(plain) / whole - 1 if whole else 0.0
    return replace(forecaster, importance=importance)


def _volatility(panel: Panel) -> float:
    windows = Windows.last(panel)
    history = windows[:: 1 + len(windows) // 1000].history(64)
    level = observed_mean(np.abs(history), 1)
    shares = np.sqrt(observed_mean(np.diff(history) ** 2, 1)) / np.where(level > 0, level, np.nan)
    return float(np.nanmedian(shares)) if np.isfinite(shares).any() else VOLATILITY
