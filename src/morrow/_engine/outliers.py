"""Which values of a history are wild, and what their neighbours suggest in their place."""

from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, delayed, double, filled, namespace, observed_mean, picked, ratio, seen
from morrow._core.calendar import Calendar

_RARE_SHARE, _WILD = 0.02, 4.0  # wild is so many times the deviation that this share of the steps reach
_COMMON_SHARE, _WILD_OF_COMMON, _ODD = 0.07, 10.0, 2.5  # or of this one: 18 and 5 deviations of a normal
_UNCONFIRMED = 10.0  # times wilder still, where no other cycle can show that it is not the season
_LONGEST_RUN, _FEWEST_VALUES = 6, 12


@dataclass(frozen=True)
class Outliers:
    """Each is [n, steps].

    Attributes:
        tame: The history, with each wild value replaced.
        limit: How far from its neighbours a value must be to be wild.
        odd: Where a value is too far out to belong in a baseline, though perhaps not wild.
    """

    wild: Array
    tame: Array
    limit: Array
    odd: Array

    @classmethod
    def of(cls, history: Array, season: int) -> "Outliers":
        """A seasonal peak has its like in other cycles, and a new level in the steps beside it."""
        xp = namespace(history)
        deviation, unrest = _from_neighbours(history, 1)
        deviation, unconfirmed, seasonal = filled(deviation), 1.0, None
        polished = deviation
        if season > 1:  # Tukey's median polish, one sweep each way
            seasonal = _from_neighbours(history, season)[0]
            polished = _from_neighbours(seasonal, 1)[0]
            unconfirmed = 1 + (_UNCONFIRMED - 1) * (1 - seen(polished))
            unrest, polished = filled(xp.abs(seasonal - polished), unrest), filled(polished, deviation)
            deviation = xp.where(deviation * xp.sign(polished) > xp.abs(polished) / 4, polished, 0.0)
        limit, common = _limits(history, polished)
        wild, odd = (
            xp.abs(deviation) > unconfirmed * xp.maximum(limit, _WILD * unrest),
            xp.abs(deviation) > common,
        )
        tame = xp.where(wild, history - deviation, history)
        if seasonal is not None and season > _LONGEST_RUN:
            run = _in_short_run(history, seasonal, season)
            wild, tame = wild | run, xp.where(run, history - seasonal, tame)
        signed = xp.any((history < 0) & ~wild, axis=1, keepdims=True)
        return cls(wild, xp.where(signed, tame, tame.clip(0, None)), limit, odd | wild)


def reference_season(calendar: Calendar, context: int) -> int:
    """The season within which a value may stand out by habit: on data within a day, the week."""
    seasons = calendar.seasons[: 2 if calendar.steps_per_day > 1 else 1]
    return next((season for season in reversed(seasons) if 2 * season < context), next(iter(seasons), 1))


def _limits(history: Array, deviation: Array) -> tuple[Array, Array]:
    """[n, steps]: the deviations past which a value is wild, and odd. They are infinite where none can be."""
    xp, count = namespace(history), namespace(history).sum(seen(history), axis=1, keepdims=True)
    ranks = xp.concat([(share * count).clip(3, None) for share in (_RARE_SHARE, _COMMON_SHARE)], axis=1)
    ranks = xp.astype((history.shape[1] - 1 - ranks).clip(0, None), xp.int64)
    reached = picked(xp.sort(xp.abs(deviation), axis=1, stable=False), ranks)
    rare, common, height = reached[:, :1], reached[:, 1:], filled(xp.abs(history - deviation))
    # Where nearly every value equals its neighbours, only the level gives a measure. A rare sale has none.
    wild = _WILD * xp.where(rare > 0, rare, height)
    wild = xp.where((common > 0) & (_WILD_OF_COMMON * common < wild), _WILD_OF_COMMON * common, wild)
    usual = xp.minimum(height, filled(observed_mean(height + 0 * history, 1, True))) + 0 * history
    growth = ratio(height, observed_mean(usual, 1, True), 1.0).clip(1, None)  # noise grows with the level
    wild, odd = (
        xp.where((x > 0) & (count >= _FEWEST_VALUES), x * growth, float("inf")) for x in (wild, _ODD * common)
    )
    return wild, odd


def _in_short_run(history: Array, seasonal: Array, season: int) -> Array:
    """[n, steps]: where a few values in a row, as in an outage, leave their season and then come back to it.

    The cycles on both sides must agree, or it could be they that are wild.
    """
    xp, deviation = namespace(history), filled(seasonal)
    limit = _limits(history, deviation)[0]
    run = xp.abs(deviation) > limit
    if xp is not np:
        return run & _returns(history, seasonal, limit, season)
    if len(rows := np.flatnonzero(run.any(axis=1))):
        run[rows] &= _returns(history[rows], seasonal[rows], limit[rows], season)
    return run


def _returns(history: Array, seasonal: Array, limit: Array, season: int) -> Array:
    """[n, steps]: where calm steps lie close on both sides, and the cycles on both sides agree."""
    xp = namespace(history)
    size, expected = xp.abs(filled(seasonal)), xp.abs(history - seasonal)
    older, newer = (delayed(history, k * season) for k in (1, -1))
    # Back means as in the cycles before, and not merely like a run that has become the new level.
    back = (4 * size < limit) & (2 * xp.abs(history - delayed(history, 2 * season)) < limit)
    calm = double(back & (2 * expected > observed_mean(expected, 1, True)))
    before, after = (
        sum(filled(delayed(calm, side * k)) for k in range(1, _LONGEST_RUN + 1)) for side in (1, -1)
    )
    agreed = 3 * xp.abs(filled(newer, delayed(history, 2 * season)) - older) < size
    return (before > 0) & (after > 0) & agreed


def _from_neighbours(values: Array, lag: int) -> tuple[Array, Array]:
    """The distance from the median of five values `lag` apart; and the calmer side's own step."""
    xp = namespace(values)
    steps, lag = values.shape[1], min(lag, values.shape[1])
    blank = values[:, :lag] * float("nan")
    padded = xp.concat([blank, blank, values, blank, blank], axis=1)
    first, before, after, last = (padded[:, k * lag : k * lag + steps] for k in (0, 1, 3, 4))
    before, after = filled(before, after), filled(after, before)
    first, last = filled(filled(first, last), before), filled(filled(last, first), after)
    low = xp.maximum(xp.minimum(first, before), xp.minimum(after, last))
    high = xp.minimum(xp.maximum(first, before), xp.maximum(after, last))
    median = xp.maximum(xp.minimum(low, high), xp.minimum(xp.maximum(low, high), values))
    if xp is not np:  # ONNX's minimum and maximum may drop a NaN
        median = median + 0 * before
    return values - median, filled(xp.minimum(xp.abs(first - before), xp.abs(last - after)))
