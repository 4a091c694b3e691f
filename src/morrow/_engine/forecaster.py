"""What a fit leaves behind: weighted predictors and their calibration, and none of the data's rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from morrow._core.arrays import Array
from morrow._core.forecast import DECILES, Forecast
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._engine.adjustment import Adjusted, Adjustment
from morrow._engine.calibration import Calibration, ValidationErrors
from morrow._engine.reconciliation import Reconciler
from morrow._engine.support import Support
from morrow._engine.tracking import Tracking
from morrow._scoring import batches, predict_all, runs
from morrow.models._contract import Model, Predictor, Task
from morrow.models._features import Shape

_FEWEST_VALUES = 4

Replay = Callable[[Predictor, Windows, tuple[int, ...]], list[Forecast]]
"""A member's forecasts of some windows, from each of several numbers of steps sooner."""


def _replayed(member: Predictor, windows: Windows, backs: tuple[int, ...]) -> list[Forecast]:
    return [predict_all(member, windows.earlier(back)) for back in backs]


class Ensemble(Predictor):
    """Averages its members' means, and their quantiles level by level. It often has only one."""

    def __init__(self, model: Model, members: Sequence[Predictor], weights: Sequence[float]) -> None:
        context = max(member.context for member in members)
        super().__init__(model, Shape(horizon=members[0].horizon, context=context))
        self.members, self.weights = tuple(members), tuple(map(float, weights))
        self.joint = any(member.joint for member in members)

    @property
    def footprint(self) -> int:
        return min(super().footprint, max(member.footprint for member in self.members))

    def predict(self, windows: Windows) -> Forecast:
        return blend([predict_all(member, windows) for member in self.members], self.weights)

    def mean(self, windows: Windows) -> Array:
        first, *others = (
            np.concatenate([member.mean(batch) for batch in batches(member, windows)])
            for member in self.members
        )
        return _weighted(first, others, self.weights)

    def on(self, device: str) -> "Ensemble":
        return Ensemble(self.model, [member.on(device) for member in self.members], self.weights)

    def updated(self, task: Task) -> "Ensemble":
        """Closed-form members go first. The trained ones then share the time that is left, by weight."""
        members, run = list(self.members), task.run
        waiting = sorted(
            range(len(members)), key=lambda k: (members[k].model.traits.cost == "trained", self.weights[k])
        )
        while waiting and run.budget.remaining() > 0:
            share = self.weights[waiting[0]] / sum(self.weights[k] for k in waiting)
            k = waiting.pop(0)
            name = f"{members[k].model.name}-update-{k + 1}"
            own = replace(run, budget=run.budget.share(share), name=name, seed=run.seed + 1000 + k)
            members[k] = members[k].updated(replace(task, run=own))
        return Ensemble(self.model, members, self.weights)


def blend(forecasts: Sequence[Forecast], weights: Sequence[Array]) -> Forecast:
    """A member with nothing in its context gives NaN, and so does the blend. A weight may be [n, 1]."""
    if len({forecast.levels for forecast in forecasts}) > 1:
        forecasts = [forecast.at(DECILES) for forecast in forecasts]
    first, *others = forecasts
    by_level = [weight if isinstance(weight, float) else weight[..., None] for weight in weights]
    return Forecast(
        _weighted(first.mean, [other.mean for other in others], weights),
        _weighted(first.quantiles, [other.quantiles for other in others], by_level),
        first.levels,
    )


def _weighted(first: Array, others: Sequence[Array], weights: Sequence[Array]) -> Array:
    """Adding differences keeps a value that all members agree on exact."""
    return sum((weight * (other - first) for weight, other in zip(weights[1:], others, strict=True)), first)


@dataclass(frozen=True)
class LeaderboardRow:
    model: str
    loss: float | None = None
    weight: float = 0.0
    note: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecaster:
    """
    Attributes:
        horizon: The most steps that it may be asked for. The members of a format 1 file may reach further.
        levels: The quantiles that it gives unless it is asked for others.
        template: The roles, calendar and sizes of its data: see `Panel.template`.
        general: Whether it was pretrained or imported, and so takes data with other names and steps.
        volatility: A typical step's change as a share of the level; all that a series of one value can go by.
        importance: For each covariate, the share by which the validation loss rises without it.
        errors: None if nothing was held out, and in a file of format 1 or without history.
        adjustment, tracking, support: The stages around the ensemble. A format 1 file has none.
        reconciler: Makes the forecasts of a hierarchy add up.
        ranges: The least and the most of each column in the fitted data. Empty without history.
        set_aside: The numbers of the series that were too erratic to learn from. Files do not keep them.
        discounted: [values, 2]: the series and the row of each outlier in the fitted data. Nor are they kept.
    """

    ensemble: Ensemble
    calibration: Calibration
    horizon: int
    levels: tuple[float, ...]
    template: Panel
    volatility: float
    general: bool = False
    leaderboard: tuple[LeaderboardRow, ...] = ()
    importance: dict[str, float | None] = field(default_factory=dict)
    errors: ValidationErrors | None = None
    adjustment: Adjustment | None = None
    tracking: Tracking | None = None
    support: Support | None = None
    reconciler: Reconciler | None = None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    set_aside: tuple[int, ...] = ()
    discounted: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.ensemble.model.name

    @property
    def context(self) -> int:
        """The furthest that a forecast looks back."""
        return max(
            self.ensemble.context + self._back,
            self.adjustment.context if self.adjustment else 0,
            self.support.context if self.support else 0,
        )

    @property
    def _back(self) -> int:
        """How many steps before an origin the members are tried."""
        return max(self.tracking.backs) if self.tracking else 0

    @property
    def footprint(self) -> int:
        return self.ensemble.footprint + self.context - self.ensemble.context

    @property
    def joint(self) -> bool:
        return self.ensemble.joint

    @property
    def bounds(self) -> tuple[float | None, float | None] | None:
        """Those that the user gave."""
        return self.support.bounds if self.support else None

    def limits(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each window's series can be, [windows, 1]."""
        return (self.support or Support(1)).limits(windows)

    def reads(self, role: str) -> bool:
        """Whether any member uses the covariates of this role."""
        return any(getattr(member.shape, role).width for member in self.ensemble.members)

    @property
    def reads_groups(self) -> bool:
        return any(member.joint and member.model.traits.scope == "group" for member in self.ensemble.members)

    def grouped(self, panel: Panel) -> Panel:
        """`panel`, with groups if a member reads them."""
        return panel.grouped() if panel.groups is None and self.reads_groups else panel

    def without_pretrained(self) -> "Forecaster | None":
        """A stand-in where many forecasts are needed. None if no member is left."""
        ensemble, weights = self.ensemble, np.array(self.ensemble.weights)
        kept = [k for k, member in enumerate(ensemble.members) if member.model.traits.cost != "pretrained"]
        if len(kept) in (0, len(weights)):
            return self if kept else None
        members, shares = [ensemble.members[k] for k in kept], weights[kept] / weights[kept].sum()
        return replace(self, ensemble=Ensemble(ensemble.model, members, shares.tolist()))

    def predict(self, windows: Windows, replay: Replay = _replayed) -> Forecast:
        """One batch through every stage, in array code alone. This is what is exported."""
        adjustment, horizon = self.adjustment, self.ensemble.horizon
        adjusted = adjustment.of_windows(windows, self.context, horizon) if adjustment else None
        forecast = self._blended(windows.with_history(adjusted.history) if adjusted else windows, replay)
        return self._finished(forecast, windows, adjusted)

    def predict_in_runs(self, windows: Windows) -> Forecast:
        """As `predict`, for a batch of any size, such as a large grid: only the members see it whole."""
        parts, read = runs(self, windows), self.ensemble.context + self._back
        adjusted = [one.newest(read) for one in self.adjusted(windows)]
        revised = (
            windows.with_history(np.concatenate([one.history for one in adjusted])) if adjusted else windows
        )
        forecast = self._blended(revised, _replayed)
        finished = (
            self._finished(forecast[run], windows[run], own) for run, own in zip_longest(parts, adjusted)
        )
        return Forecast.concatenate(finished, len(windows))

    def adjusted(self, windows: Windows) -> Iterator[Adjusted]:
        """For each of the `runs` of `windows`, if there is an adjustment. Short histories cost less."""
        if adjustment := self.adjustment:
            steps = min(self.context, adjustment.unpadded(windows, self.context) + self._back)
            for run in runs(self, windows):
                yield adjustment.of_windows(windows[run], steps, self.ensemble.horizon)

    def _finished(self, forecast: Forecast, windows: Windows, adjusted: Adjusted | None) -> Forecast:
        forecast = self.calibration.apply(forecast, None if self.support else windows.never_negative())
        forecast = adjusted.restore(forecast) if adjusted else forecast
        return self.support.apply(forecast, windows) if self.support else forecast

    def _blended(self, windows: Windows, replay: Replay) -> Forecast:
        members, weights, tracking = self.ensemble.members, self.ensemble.weights, self.tracking
        if not (tracking and (cheap := self.without_pretrained())):
            return blend([replay(member, windows, (0,))[0] for member in members], weights)
        tracked = cheap._tracked(windows, replay, tracking)
        dear = [k for k, member in enumerate(members) if member not in cheap.ensemble.members]
        if not dear:
            return tracked
        forecasts = [tracked, *(replay(members[k], windows, (0,))[0] for k in dear)]
        return blend(forecasts, tracking.beside_pretrained(forecasts, [weights[k] for k in dear]))

    def _tracked(self, windows: Windows, replay: Replay, tracking: Tracking) -> Forecast:
        members, history = self.ensemble.members, windows.history(self._back)
        replays = [[one.at(DECILES) for one in replay(x, windows, (0, *tracking.backs))] for x in members]
        blind = [not member.model.traits.memorises for member in members]
        shares = tracking.weights(self.ensemble.weights, replays, history, blind)
        now, *earlier = (blend(forecasts, shares) for forecasts in zip(*replays, strict=True))
        return tracking.rescaled(now, earlier, history)

    def starved(self, windows: Windows) -> np.ndarray:
        """[windows]: where a member's context holds too few values, so that the last one is repeated."""
        context, few = min(member.context for member in self.ensemble.members), windows.age() > 0
        if self.adjustment and windows.panel.schema.ignored:  # it bridges the gap
            context = self.context
        for length in (_FEWEST_VALUES, max(context, _FEWEST_VALUES)):  # the first pass settles most, cheaply
            if few.any():
                few[few] = np.isfinite(windows[few].history(length)).sum(axis=1) < _FEWEST_VALUES
        return few
