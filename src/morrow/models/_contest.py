"""Fitting candidates and ranking them on the same validation windows."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.forecast import Forecast
from morrow._scoring.validation import Validation
from morrow._training.run import Budget, World
from morrow.models._contract import Model, Predictor, Task
from morrow.models._ensemble import Ensemble, blend, choose_weights

_SLOW_WINDOWS = 256
_SCORING_SHARE, _SCORING_SECONDS = 0.15, 0.7  # of the contest's time, or at least so long, for each entry


@dataclass(frozen=True)
class Standing:
    """A row of the leaderboard."""

    model: str
    loss: float | None = None
    weight: float = 0.0
    note: str = ""


@dataclass(frozen=True)
class Verdict:
    """`forecast` is the ensemble's, of the windows in `validation`."""

    ensemble: Ensemble
    standings: tuple[Standing, ...]
    validation: Validation | None
    forecast: Forecast | None


@dataclass(frozen=True)
class Entry:
    standing: Standing
    predictor: Predictor
    forecast: Forecast | None
    seconds: float


class Contest:
    def __init__(self, task: Task) -> None:
        self.task, self.validation = task, task.validation
        self.entries: list[Entry] = []
        self.absent: list[Standing] = []
        self.allowance = max(_SCORING_SHARE * task.run.budget.remaining(), _SCORING_SECONDS)
        self.reserve = 0.0  # the longest that scoring an entry has taken, to be set aside for the next

    def enter(self, model: Model, budget: Budget, init: Predictor | None = None) -> Entry:
        """Fit and score a model. Each entry gets a seed of its own."""
        task, started = self.task, time.monotonic()
        earlier = sum(entry.predictor.model.name == model.name for entry in self.entries)
        name = f"{model.name}-{earlier + 1}" if earlier else model.name
        run = replace(task.run, budget=budget, name=name, seed=task.run.seed + earlier)
        predictor = model.fit(replace(task, run=run, init=init, freeze=task.freeze if init else ()))
        return self.record(predictor, name, started, budget)

    def record(self, predictor: Predictor, name: str, started: float, budget: Budget) -> Entry:
        forecast, loss, scoring = None, None, time.monotonic()
        if self.validation:
            forecast = (
                self._sample(predictor, budget)
                if predictor.model.traits.cost == "pretrained"
                else self._whole(predictor)
            )
            loss = self.validation.loss(forecast)
            if not np.isfinite(loss):
                raise MorrowError(f"{name} gave forecasts that are not finite. Look for extreme values.")
        seconds = World.launched().largest(time.monotonic() - started)
        self.entries.append(Entry(Standing(name, loss), predictor, forecast, seconds))
        self.reserve = World.launched().largest(max(self.reserve, time.monotonic() - scoring))
        return self.entries[-1]

    def _whole(self, predictor: Predictor) -> Forecast:
        """Forecast every window, once the contest is narrowed to as many as there is time for."""
        assert self.validation
        size = -int(World.launched().largest(-self.validation.affordable(predictor, self.allowance)))
        if size < len(self.validation.windows):
            self._narrow(self.validation.sample(size, predictor.joint))
        return self.validation.forecast(predictor)

    def _sample(self, predictor: Predictor, budget: Budget) -> Forecast:
        """Forecast windows in random order while time lasts, and narrow the contest to those."""
        assert self.validation
        order = np.random.default_rng(0).permutation(len(self.validation.windows))[:_SLOW_WINDOWS]
        parts, done, size = [], 0, 2
        while size and done < len(order):
            before = budget.remaining()
            parts.append(self.validation[order[done : done + size]].forecast(predictor))
            done, left = done + size, budget.remaining()
            size = 8 if math.isinf(left) else int(min(8, 0.8 * size * left / max(before - left, 1e-3)))
        self._narrow(order[:done])
        return Forecast.concatenate(parts, len(order[:done]))

    def _narrow(self, kept: np.ndarray) -> None:
        assert self.validation
        self.validation = self.validation[kept]
        for k, entry in enumerate(self.entries):
            forecast = entry.forecast and entry.forecast[kept]
            standing = replace(entry.standing, loss=self.validation.loss(forecast) if forecast else None)
            self.entries[k] = replace(entry, standing=standing, forecast=forecast)

    def attempt(self, model: Model, budget: Budget, init: Predictor | None = None) -> Entry | None:
        """As `enter`, but a failure or a lack of time becomes a note in the standings."""
        if budget.remaining() <= 0:
            self.excuse(model)
            return None
        try:
            return self.enter(model, budget, init)
        except (MorrowError, ArithmeticError, MemoryError, RuntimeError, ValueError) as error:
            if World.launched().size > 1:
                raise  # the others may not have failed, and would wait for this one
            self.absent.append(Standing(model.name, note=f"failed: {error}"))
            return None

    def excuse(self, model: Model) -> None:
        self.absent.append(Standing(model.name, note="not tried: too little time was left"))

    def weigh(self) -> np.ndarray:
        """The prior halves the weight of a model 10 % behind the best, or 20 % behind on few windows."""
        if not self.validation:
            return np.full(len(self.entries), 1 / len(self.entries))
        losses = np.array([entry.standing.loss for entry in self.entries], float) + 1e-12
        forecasts = [entry.forecast for entry in self.entries if entry.forecast]
        sharpness = np.clip(self.validation.evidence / 2, 4, 7)
        return choose_weights(forecasts, self.validation, (losses.min() / losses) ** sharpness)

    def verdict(self, model: Model, weights: np.ndarray) -> Verdict:
        weighted = list(zip(self.entries, weights.tolist(), strict=True))
        standings = [replace(entry.standing, weight=weight) for entry, weight in weighted]
        kept, shares = zip(*((entry, weight) for entry, weight in weighted if weight > 0), strict=True)
        ensemble = Ensemble(model, [entry.predictor for entry in kept], shares)
        forecast = blend([entry.forecast for entry in kept], shares) if self.validation else None
        return Verdict(ensemble, (*standings, *self.absent), self.validation, forecast)
