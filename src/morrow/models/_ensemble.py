"""A weighted average of predictors, and how its weights are chosen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from morrow._core.forecast import DECILES, Forecast
from morrow._core.windows import Windows
from morrow._scoring.streaming import predict_all
from morrow._scoring.validation import Validation
from morrow._training.run import World
from morrow.models._contract import Model, Predictor, Task
from morrow.models._shape import Shape

_VALUES = 12_000
_BAGS = 12
_PICKS = 6
_DOUBT = 10.0  # with this many independent windows, the evidence and the prior weigh the same
_LEAST_WEIGHT = 0.04


class Ensemble(Predictor):
    """Averages its members' means, and their quantiles level by level."""

    def __init__(self, model: Model, members: Sequence[Predictor], weights: Sequence[float]) -> None:
        context = max(member.context for member in members)
        super().__init__(model, Shape(horizon=members[0].horizon, context=context))
        self.members, self.weights = tuple(members), tuple(weights)
        self.joint = any(member.joint for member in members)

    @property
    def footprint(self) -> int:
        return self.context + 8 * self.horizon  # each member cuts a batch to its own size

    def predict(self, windows: Windows) -> Forecast:
        return blend([predict_all(member, windows) for member in self.members], self.weights)

    def updated(self, task: Task) -> "Ensemble":
        """Closed-form members go first. The networks then share the time that is left, by weight."""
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


def starting_members(task: Task) -> tuple[Predictor, ...]:
    """Those of the ensemble that a fit starts from; none for a fit from scratch."""
    return task.init.members if isinstance(task.init, Ensemble) else ()


def blend(forecasts: Sequence[Forecast], weights: Sequence[float]) -> Forecast:
    """A member with nothing in its context gives NaN, and so does the blend."""
    first, others = forecasts[0], list(zip(weights[1:], forecasts[1:], strict=True))
    # Adding differences keeps a value that all members agree on exact.
    mean = sum((weight * (other.mean - first.mean) for weight, other in others), first.mean)
    quantiles = sum(
        (weight * (other.quantiles - first.quantiles) for weight, other in others), first.quantiles
    )
    return Forecast(mean, quantiles, first.levels)


def choose_weights(
    forecasts: Sequence[Forecast], validation: Validation, prior: np.ndarray, doubt: float = _DOUBT
) -> np.ndarray:
    """Greedy selection with replacement, averaged over resamples, and pulled to `prior` when windows are few.

    Whole stretches of time are resampled, since overlapping windows and neighbouring series err together.
    """
    rng = np.random.default_rng(0)
    window, step = np.nonzero(np.isfinite(validation.actual))
    kept = rng.permutation(len(window))[:_VALUES]
    window, step = window[kept], step[kept]
    errors = np.stack([validation.actual[window, step] - f.quantiles[window, step, ::2].T for f in forecasts])
    errors = (errors / validation.scale[window]).astype("f4")
    levels, stretch = np.array(DECILES[::2], "f4")[:, None], validation.stretches()[window]

    picks = np.zeros(len(forecasts))
    for _ in range(_BAGS):
        emphasis = rng.exponential(size=stretch.max() + 1).astype("f4")[stretch]
        total = np.zeros_like(errors[0])
        for _ in range(_PICKS):
            trial = total + errors
            best = np.argmin(((trial * levels - np.minimum(trial, 0)) @ emphasis).sum(axis=1))
            total = trial[best]
            picks[best] += 1
    trust = validation.evidence / (validation.evidence + doubt)
    return rounded_off(trust * picks / picks.sum() + (1 - trust) * prior / prior.sum())


def rounded_off(weights: np.ndarray) -> np.ndarray:
    """Without the members that count for too little to be worth running."""
    weights = np.array(
        [World.launched().largest(weight) for weight in weights]
    )  # machines may round differently
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()
