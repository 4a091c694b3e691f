"""What a fit leaves behind: weighted predictors and their calibration, and none of the data's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from morrow._core import policy
from morrow._core.arrays import Array
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._engine.calibration import Calibration, ValidationErrors
from morrow._scoring import batches, predict_all
from morrow.models._contract import Model, Predictor, Task
from morrow.models._features import Shape

_FEWEST_VALUES = 4


class Ensemble(Predictor):
    """Averages its members' means, and their quantiles level by level. It often has only one."""

    def __init__(self, model: Model, members: Sequence[Predictor], weights: Sequence[float]) -> None:
        context = max(member.context for member in members)
        super().__init__(model, Shape(horizon=members[0].horizon, context=context))
        self.members, self.weights = tuple(members), tuple(weights)
        self.joint = any(member.joint for member in members)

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


def blend(forecasts: Sequence[Forecast], weights: Sequence[float]) -> Forecast:
    """A member with nothing in its context gives NaN, and so does the blend."""
    first, *others = forecasts
    return Forecast(
        _weighted(first.mean, [other.mean for other in others], weights),
        _weighted(first.quantiles, [other.quantiles for other in others], weights),
        first.levels,
    )


def _weighted(first: Array, others: Sequence[Array], weights: Sequence[float]) -> Array:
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
        set_aside: The numbers of the series that were too erratic to learn from. Files do not keep them.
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
    set_aside: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.ensemble.model.name

    @property
    def context(self) -> int:
        return self.ensemble.context

    def reads(self, role: str) -> bool:
        """Whether any member uses the covariates of this role."""
        return any(getattr(member.shape, role).width for member in self.ensemble.members)

    def grouped(self, panel: Panel) -> Panel:
        """`panel`, with groups if a member reads them."""
        if panel.groups is None and any(
            member.model.traits.scope == "group" for member in self.ensemble.members
        ):
            return panel.grouped(policy.GROUP_SERIES)
        return panel

    def calibrated(self, windows: Windows) -> Forecast:
        """What is exported: one batch, in array code alone, and so without the safeguards."""
        forecasts = [member.predict(windows) for member in self.ensemble.members]
        return self.calibration.apply(blend(forecasts, self.ensemble.weights), windows.never_negative())

    def starved(self, windows: Windows) -> np.ndarray:
        """[windows]: where a member's context holds too few values, so that the last one is repeated."""
        context, few = min(member.context for member in self.ensemble.members), windows.age() > 0
        for length in (_FEWEST_VALUES, max(context, _FEWEST_VALUES)):  # the first pass settles most, cheaply
            if few.any():
                few[few] = np.isfinite(windows[few].history(length)).sum(axis=1) < _FEWEST_VALUES
        return few
