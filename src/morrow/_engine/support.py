"""The values that a series can take: between bounds, never falling, shut at times, or no longer selling."""

from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import (
    Array,
    double,
    filled,
    last_observed,
    namespace,
    observed_mean,
    placed_like,
    ratio,
    running_maximum,
    seen,
)
from morrow._core.forecast import Forecast
from morrow._core.windows import Windows

_INFINITY = float("inf")
_VISITS = 4  # separate times that a series must reach its highest value, for that to be a ceiling
_STEPS_OF_A_TOTAL, _RISES = 24, 4
_SILENCE, _LONGER_SILENCE, _UNLIKELY = 8, 1.5, 9.0  # steps; times any before; minus the log of its chance


@dataclass(frozen=True)
class Support:
    """`bounds` are the user's. Without them, each window's history shows its own, in `context` steps.

    With a context of 1 nothing is inferred but the floor at zero.
    """

    context: int
    bounds: tuple[float | None, float | None] | None = None

    def apply(self, forecast: Forecast, windows: Windows) -> Forecast:
        history, horizon = windows.history(self.context), forecast.mean.shape[1]
        xp, mean, quantiles = namespace(history), forecast.mean, forecast.quantiles
        alive = survival(history, horizon, windows) * _open_slots(history, horizon, windows)
        if xp is not np or (alive < 1).any():
            chance = alive[..., None] + placed_like(np.array(forecast.levels), history) - 1
            mean, quantiles = mean * alive, xp.where(chance > 0, quantiles, 0.0)
        return self.clipped(Forecast(mean, quantiles, forecast.levels), windows)

    def clipped(self, forecast: Forecast, windows: Windows) -> Forecast:
        history = windows.history(self.context)
        low, high = (side[..., None] for side in self._limits(history, windows))
        mean, quantiles = _never_falling(history, forecast.mean[..., None], forecast.quantiles)
        return Forecast(_within(mean, low, high)[..., 0], _within(quantiles, low, high), forecast.levels)

    def never_falling(self, values: Array, windows: Windows) -> Array:
        """`values` [n, steps, k], raised where a running total would fall."""
        return _never_falling(windows.history(self.context), values)[0]

    def limits(self, windows: Windows) -> tuple[Array, Array]:
        """The least and the most, each [n, 1] and infinite where open."""
        return self._limits(windows.history(self.context), windows)

    def _limits(self, history: Array, windows: Windows) -> tuple[Array, Array]:
        xp, rollup = namespace(history), windows.panel.rollup
        zeros = xp.zeros_like(history[:, :1])
        if self.bounds is None:
            return xp.where(windows.never_negative()[:, None], zeros, -_INFINITY), ceiling(history)
        low, high = self.bounds
        sides = np.array([-_INFINITY if low is None else low, _INFINITY if high is None else high])
        both = zeros + placed_like(sides, history)
        if rollup:  # a sum may have any number of its parts
            whole = both * rollup.stacked(np.ones(rollup.series))[windows.item, None]
            return np.minimum(both, whole)[:, :1], np.maximum(both, whole)[:, 1:]
        return both[:, :1], both[:, 1:]


def _never_falling(history: Array, *forecasts: Array) -> tuple[Array, ...]:
    xp = namespace(history)
    if xp is np and (np.diff(history[:, -_STEPS_OF_A_TOTAL:]) < 0).any(axis=1).all():
        return forecasts  # each has fallen lately, which is far cheaper to see
    rising = is_cumulative(history)[..., None]
    if xp is np and not rising.any():
        return forecasts
    last = last_observed(history)[:, None, None]
    return tuple(xp.where(rising, xp.maximum(running_maximum(one), last), one) for one in forecasts)


def _within(values: Array, low: Array, high: Array) -> Array:
    xp = namespace(values)
    if xp is np:
        return values.clip(low, high)
    return xp.where(values < low, low, xp.where(values > high, high, values))


def _count(flags: Array) -> Array:
    if isinstance(flags, np.ndarray):
        return flags.sum(axis=1, keepdims=True, dtype=np.int32).astype(float)
    return namespace(flags).sum(double(flags), axis=1, keepdims=True)


def ceiling(history: Array) -> Array:
    """[n, 1]: the highest value, if values pile up against it as they do at a capacity; otherwise infinite.

    Small counts also repeat their highest value, but have none just below it.
    """
    xp = namespace(history)
    top = xp.max(filled(history, -_INFINITY), axis=1, keepdims=True)
    least = xp.min(filled(history, _INFINITY), axis=1, keepdims=True)
    top, span = xp.where(top < least, 0.0, top), xp.where(top < least, 0.0, top - least)
    at_top, below = history == top, _count((history < top) & (history > top - 0.1 * span))
    visits = _count(at_top[:, 1:] & ~at_top[:, :-1])
    return xp.where((visits >= _VISITS) & (below >= 3) & (2 * _count(at_top) >= below), top, _INFINITY)


def is_cumulative(history: Array) -> Array:
    """[n, 1]: whether it has often risen and never fallen, as a running total does."""
    changes = history[:, 1:] - history[:, :-1]
    begun = history[:, 1:] != 0  # the zeros before a launch prove nothing
    return (
        (_count(changes < 0) == 0)
        & (_count(changes > 0) >= _RISES)
        & (_count((changes >= 0) & begun) >= _STEPS_OF_A_TOTAL)
    )


def _open_slots(history: Array, horizon: int, windows: Windows) -> Array | float:
    """[n, horizon]: 0 at a point of the season that is always zero, such as a night or a Sunday; else 1.

    Its zeros must be too many for chance, and any covariate that never varied there must stay as it was.
    """
    xp, season = namespace(history), next(iter(windows.panel.calendar.seasons), 1)
    whole, slots = history.shape[1] // season * season, np.arange(horizon) % season
    if season == 1 or whole < 3 * season or (xp is np and not (history == 0).any()):
        return 1.0
    cycles = history[:, -whole:].reshape(-1, whole // season, season)
    zeros, count = (xp.sum(flags, axis=1) for flags in (double(cycles == 0), seen(cycles)))
    idle = (xp.sum(zeros, axis=1, keepdims=True) + 0.5) / (xp.sum(count, axis=1, keepdims=True) + 1)
    shut = ((zeros == count) & (-count * xp.log(idle) > _UNLIKELY))[:, slots]
    if width := len(windows.panel.schema.known):
        known = windows.known(whole, horizon)
        past = known[:, :whole].reshape(-1, whole // season, season, width)
        usual = observed_mean(past, 1)
        spread = observed_mean(xp.abs(past - usual[:, None]), 1)
        novel = (spread[:, slots] < 1e-9) & (xp.abs(known[:, whole:] - usual[:, slots]) > 1e-6)
        shut = shut & ~xp.any(novel, axis=2)
    return double(~shut)


def survival(history: Array, horizon: int, windows: Windows) -> Array:
    """[n, horizon]: 1, unless the series has fallen silent. Then it is the chance that it has come back.

    Silent is a run of zeros that its rate of sales could not give, longer than any that it has recovered
    from, and with no change in the covariates to end it. The longer a silence, the longer it will last.
    """
    xp, steps = namespace(history), placed_like(np.arange(1.0, history.shape[1] + 1), history)
    if xp is np and (np.abs(history[:, -_SILENCE:]) > 0).any(axis=1).all():
        return np.ones((len(history), horizon))
    latest = running_maximum(xp.where(history > 0, steps, 0.0))
    silent = (history == 0) & (latest == latest[:, -1:])
    run, active = _count(silent), (latest > 0) & ~silent
    longest = xp.max(xp.where(active & (history == 0), steps - latest, 0.0), axis=1, keepdims=True)
    longest = xp.maximum(longest, _count((history == 0) & (latest == 0)))  # perhaps the end of last season's
    idle = (_count(active & (history == 0)) + 0.5) / (
        xp.sum(seen(history) * double(active), axis=1, keepdims=True) + 1
    )
    least = max(_SILENCE, 2 * windows.panel.calendar.steps_per_day, horizon // 4)
    gone = (run >= least) & (run > _LONGER_SILENCE * longest) & (-run * xp.log(idle) > _UNLIKELY)
    gone = gone & (_count(history < 0) == 0)
    if windows.panel.schema.known and (xp is not np or gone.any()):
        gone = gone & ~_restocked(windows.known(history.shape[1], horizon), silent, active)
    ahead = placed_like(np.arange(1.0, horizon + 1), history)
    return xp.where(gone, 0.25 * ahead / (ahead + run), 1.0)


def _restocked(known: Array, silent: Array, active: Array) -> Array:
    """[n, 1]: whether a covariate that set the silence apart is going back to what it was before."""
    xp, past = namespace(known), known[:, : silent.shape[1]]
    during, before = (
        observed_mean(xp.where(flags[..., None], past, float("nan")), 1, True) for flags in (silent, active)
    )
    usual = observed_mean(xp.where(active[..., None], xp.abs(past - before), float("nan")), 1, True)
    apart = xp.abs(during - before) > 2 * usual
    back = ratio(xp.abs(known[:, silent.shape[1] :] - before), xp.abs(during - before)) < 0.5
    return xp.any(xp.any(apart & back, axis=2), axis=1, keepdims=True)
