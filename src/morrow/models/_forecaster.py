"""The whole fit around any model: hold out, compete, calibrate, then learn from the newest rows too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from morrow._core.arrays import observed_mean
from morrow._core.erratic import erratic_series
from morrow._core.errors import MorrowError
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.sampling import hold_out
from morrow._core.windows import Windows
from morrow._scoring.fallback import VOLATILITY, repeat_last
from morrow._scoring.validation import Validation
from morrow._training.run import Budget, World
from morrow.models._auto import Auto
from morrow.models._calibration import Calibration
from morrow.models._classical.baselines import SeasonalNaive
from morrow.models._contest import Contest, Standing, Verdict
from morrow.models._contract import Model, Predictor, Task
from morrow.models._ensemble import Ensemble, blend, starting_members
from morrow.models._networks import NetworkModel
from morrow.models._safeguards import lost_track, widened_over_gaps, with_plausible_mean

_FEWEST_VALUES = 4
_ANY_CONTEXT = 1024
_UPDATE_SHARE = 0.25
_IMPORTANCE_WINDOWS = 600


@dataclass(frozen=True, eq=False)
class Forecaster:
    """An ensemble, often of one, with calibrated intervals. It forecasts every series that has any value.

    Attributes:
        volatility: A typical step's change as a share of the level; all that a series of one value can go by.
        importance: For each covariate, the share by which the validation loss rises without it.
        set_aside: The numbers of the series that the fit found too erratic to learn from.
    """

    ensemble: Ensemble
    calibration: Calibration
    volatility: float
    standings: tuple[Standing, ...] = ()
    importance: dict[str, float | None] = field(default_factory=dict)
    set_aside: tuple[int, ...] = ()

    @property
    def horizon(self) -> int:
        return self.ensemble.horizon

    @property
    def context(self) -> int:
        return self.ensemble.context

    @property
    def footprint(self) -> int:
        return self.ensemble.footprint

    @property
    def joint(self) -> bool:
        return self.ensemble.joint

    def calibrated(self, windows: Windows) -> Forecast:
        """What is exported: `predict` in one batch, and without its fallback."""
        forecasts = [member.predict(windows) for member in self.ensemble.members]
        return self.calibration.apply(blend(forecasts, self.ensemble.weights), windows.never_negative())

    def predict(self, windows: Windows) -> Forecast:
        return self.checked(windows)[0]

    def checked(self, windows: Windows) -> tuple[Forecast, np.ndarray]:
        """The forecast, and for each window whether the model had lost track of its series."""
        forecast = self._modelled(windows)
        starved = self.starved(windows)
        lost = lost_track(forecast, windows, self._modelled) & ~starved
        forecast = with_plausible_mean(widened_over_gaps(forecast, windows), windows, self.context)
        if len(rows := np.flatnonzero(starved | lost)):
            walk = repeat_last(windows[rows], self.horizon, self.volatility)
            assumed = Calibration.assumed(self.horizon, self.calibration.levels)
            plain = assumed.apply(walk, windows[rows].never_negative())
            forecast.mean[rows], forecast.quantiles[rows] = plain.mean, plain.quantiles
        return forecast, lost

    def _modelled(self, windows: Windows) -> Forecast:
        return self.calibration.apply(self.ensemble.predict(windows), windows.never_negative())

    def starved(self, windows: Windows) -> np.ndarray:
        """[windows]: where a member's context holds too few values, so that the last one is repeated."""
        context, few = min(member.context for member in self.ensemble.members), windows.age() > 0
        for length in (_FEWEST_VALUES, max(context, _FEWEST_VALUES)):  # the first pass settles most, cheaply
            if few.any():
                few[few] = np.isfinite(windows[few].history(length)).sum(axis=1) < _FEWEST_VALUES
        return few


def fit_forecaster(model: Model, task: Task, levels: tuple[float, ...]) -> Forecaster:
    """`task.train` is all the data, and `task.init`, if any, an Ensemble."""
    task = replace(task, train=replace(task.train, erratic=erratic_series(task.train)))
    panel, budget = task.train, task.run.budget
    if task.context and not task.init:  # steps that no series has would teach nothing, and cost time
        task = replace(task, context=min(task.context, max(int(panel.lengths.max()), _ANY_CONTEXT)))
    _check_start(model, task)
    held = with_validation(task)
    update_steps = (budget.steps or 0) // 5 if held.validation else 0
    first = budget.share(1 - _UPDATE_SHARE) if held.validation else budget
    first = replace(first, steps=budget.steps and budget.steps - update_steps)
    verdict = _compete(model, replace(held, run=replace(task.run, budget=first)))
    forecaster = _finish(verdict, panel, levels, budget.share(0.25))
    if not held.validation:
        return forecaster
    last = replace(budget.share(0.97, reserve=0.1), steps=budget.steps and max(update_steps, 1))
    newest = replace(task, init=None, run=replace(task.run, budget=last))
    return replace(forecaster, ensemble=verdict.ensemble.updated(newest))


def pretrain_forecaster(model: Model, tasks: Sequence[Task], levels: tuple[float, ...]) -> Forecaster:
    """The intervals are calibrated on the first data set."""
    run = replace(tasks[0].run, budget=tasks[0].run.budget.share(0.92), name=model.name)
    tasks = [replace(task, train=replace(task.train, erratic=erratic_series(task.train))) for task in tasks]
    held = [replace(with_validation(task), run=run) for task in tasks]
    return calibrate(model.pretrain(held), held[0], levels)


def calibrate(predictor: Predictor, task: Task, levels: tuple[float, ...]) -> Forecaster:
    """Give intervals to a predictor that is already trained."""
    contest = Contest(task)
    contest.record(predictor, predictor.model.name, time.monotonic(), task.run.budget)
    return _finish(contest.verdict(predictor.model, np.ones(1)), task.train, levels, task.run.budget)


def with_validation(task: Task) -> Task:
    train, windows = hold_out(task.train, task.horizon)
    validation = Validation.of(windows, task.horizon)
    return replace(task, train=train, validation=validation) if validation else task


def _check_start(model: Model, task: Task) -> None:
    """Refuse now what a contest would only note as a candidate's failure, or would not notice."""
    if model.traits.cost == "trained" and task.run.device.startswith("cuda"):
        from morrow._training.devices import resolve

        resolve(task.run.device)
    members = starting_members(task)
    networks = [member.model for member in members if member.model.traits.cost == "trained"]
    if task.freeze and not (networks and model.traits.cost == "trained"):
        raise MorrowError(
            "freeze keeps parts of a network fixed, and this fit starts from none. Leave it out."
        )
    for member in members if isinstance(model, Auto) else ():
        if isinstance(member.model, NetworkModel):
            member.model._start(replace(task, init=member)).freeze(task.freeze)


def _compete(model: Model, task: Task) -> Verdict:
    if isinstance(model, Auto):
        return model._compete(task)
    contest, budget = Contest(task), task.run.budget
    if model.name != SeasonalNaive.name:
        contest.enter(SeasonalNaive(), budget)  # a yardstick, which gets no weight
    members = starting_members(task)
    init = next((member for member in members if member.model.name == model.name), None)
    contest.enter(model, budget.share(1, contest.reserve), init)
    return contest.verdict(model, np.eye(len(contest.entries))[-1])


def _finish(verdict: Verdict, panel: Panel, levels: tuple[float, ...], budget: Budget) -> Forecaster:
    ensemble, validation = verdict.ensemble, verdict.validation
    calibration, standings = Calibration.assumed(ensemble.horizon, levels), verdict.standings
    if validation and verdict.forecast:
        calibration = Calibration.measured(verdict.forecast, validation, levels)
    importance = _importance(ensemble, validation, panel.schema.covariates, budget)
    set_aside = () if panel.erratic is None else tuple(np.flatnonzero(panel.erratic).tolist())
    return Forecaster(ensemble, calibration, _volatility(panel), standings, importance, set_aside)


def _importance(
    ensemble: Ensemble, validation: Validation | None, names: tuple[str, ...], budget: Budget
) -> dict[str, float | None]:
    """None for a covariate that there was no time or no data to measure."""
    importance: dict[str, float | None] = dict.fromkeys(names)
    if (
        validation
        and names
        and budget.remaining() > 0
        and not any(m.model.traits.cost == "pretrained" for m in ensemble.members)
    ):
        sample = validation.thinned(_IMPORTANCE_WINDOWS, ensemble.joint)
        size = sample.affordable(ensemble, max(budget.remaining() / 2, 0.2))
        sample = sample.thinned(-int(World.launched().largest(-size)), ensemble.joint)
        whole = sample.score(ensemble)
        for name in names:
            if budget.remaining() > 0:
                without = replace(sample.windows, panel=replace(sample.windows.panel, muted=name))
                importance[name] = (
                    replace(sample, windows=without).score(ensemble) / whole - 1 if whole else 0.0
                )
    return importance


def _volatility(panel: Panel) -> float:
    windows = Windows.last(panel)
    history = windows[:: 1 + len(windows) // 1000].history(64)
    level = observed_mean(np.abs(history), 1)
    shares = np.sqrt(observed_mean(np.diff(history) ** 2, 1)) / np.where(level > 0, level, np.nan)
    return float(np.nanmedian(shares)) if np.isfinite(shares).any() else VOLATILITY
