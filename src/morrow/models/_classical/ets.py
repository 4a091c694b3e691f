"""Exponential smoothing with a damped trend and multiplicative seasons."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from morrow._core.arrays import namespace, ratio
from morrow._core.calendar import DAY_SECONDS
from morrow._core.windows import Windows
from morrow.models._classical.smoothing import Remainder, Smoother, seasonal_indices, sparseness
from morrow.models._contract import Model, Predictor, Saved, Task, Traits, option
from morrow.models._features import Shape, multiplicative_origin

_LONGEST = 2400
_FAINT = 0.1  # a slot with a lower index, such as a night's sunshine, says nothing of the level


@dataclass(frozen=True, kw_only=True)
class ETS(Model):
    """Exponential smoothing of each series' level, damped trend and seasons.

    Seasons multiply, unless the series goes below zero.
    """

    name: ClassVar[str] = "ets"
    traits: ClassVar[Traits] = Traits(adaptive=True, exportable=True)

    memory: float | None = option(
        None, "How much a seasonal cycle counts beside the next. By default from the season's length.", 0.1, 1
    )

    def fit(self, task: Task) -> Predictor:
        calendar = task.train.calendar
        seasons = _smoothed_seasons(calendar.seasons, _LONGEST)
        wanted = min(
            max(
                [
                    160,
                    *(season * (24 if season <= 12 else 6) for season in seasons),
                    14 * min(seasons, default=0),
                ]
            ),
            _LONGEST,
        )
        context = max(2, task.context or min(wanted, 2 * int(task.train.lengths.max()) + 32))
        memory = self.memory or (0.93 if calendar.step_seconds == DAY_SECONDS else 0.85)
        return _HoltWinters(
            replace(self, memory=memory), Shape.of(task.train, task.horizon, context)
        ).updated(task)

    def restore(self, saved: Saved) -> Predictor:
        return _HoltWinters.restored(self, saved)


class _HoltWinters(Smoother):
    model: ETS

    def remainder(self, windows: Windows) -> Remainder:
        history, context = windows.history(self.context), self.context
        origin = multiplicative_origin(history)
        xp, values = namespace(history), history - origin
        ahead = xp.ones_like(origin)[:, np.zeros(self.horizon, int)]
        for season in _smoothed_seasons(self.shape.seasons, context):
            indices = seasonal_indices(values, season, self.model.memory or 1, self.horizon)
            values, ahead = values / _unless_faint(indices[:, :context]), ahead * indices[:, context:]
        return Remainder(
            values,
            sparseness(values),
            lambda outputs: origin[..., None] + outputs * ahead[..., None],
            lambda labels: ratio(labels - origin, _unless_faint(ahead)),
        )


def _unless_faint(indices: np.ndarray) -> np.ndarray:
    return namespace(indices).where(indices > _FAINT, indices, float("nan"))


def _smoothed_seasons(seasons: tuple[int, ...], context: int) -> list[int]:
    """The shortest, and a second that is made of whole cycles of it, as a week is of days."""
    return [season for season in seasons[:2] if 2 * season <= context and season % seasons[0] == 0]
