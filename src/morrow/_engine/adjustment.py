"""Prior adjustment: what is taken out of a history before a model reads it, and put back into its forecast.

Isolated wild values are replaced, and the effects of holidays, events and recurring dates are divided out.
So they hold for every member of a blend, even when the validation windows contain no Christmas to choose by.
A window is judged from its own history alone, in array code; a fit keeps only each effect's mean over series.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from morrow._core.arrays import (
    Array,
    delayed,
    double,
    filled,
    moving_sum,
    namespace,
    observed_mean,
    picked,
    placed_like,
    ratio,
    seen,
    sums_by_key,
)
from morrow._core.calendar import FIELDS, Calendar
from morrow._core.files import missing_array
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow.models._features import FAR_BELOW, multiplicative_origin

_DAY = 86_400
_YEARS, _LONGEST, _SHORTEST = 8, 2200, 400  # of history, in which effects and outliers are judged
_RARE_SHARE, _WILD = 0.02, 4.0  # wild is so many times the deviation that this share of steps reach
_UNCONFIRMED = 10.0  # times wilder still, where no other cycle can show that it is not the season
_UNUSUAL = 5.0  # mean deviations of a covariate, past which it may explain anything
_DECLARED, _FOUND = 2.5, 16.0  # the squared t below which an effect is taken to be noise
_PROFILE_CYCLES = 13
_VALUES_AT_ONCE, _POOLED_VALUES = 1 << 18, 1 << 20


@dataclass(frozen=True)
class Adjusted:
    """
    Attributes:
        history, discounted: [n, steps]; as a model should read it, and which of its values were replaced.
        origin, factor: [n, 1] and [n, horizon]; the occasions ahead multiply the distance from `origin`.
    """

    history: Array
    discounted: Array
    origin: Array
    factor: Array | None

    def restore(self, forecast: Forecast) -> Forecast:
        if self.factor is None:
            return forecast
        extra = self.factor - 1
        return Forecast(
            forecast.mean + extra * (forecast.mean - self.origin),
            forecast.quantiles + extra[..., None] * (forecast.quantiles - self.origin[..., None]),
            forecast.levels,
        )


class _Occasion(NamedTuple):
    """Steps that share one of `keys` [n, steps], from 1 to below `size`, share an effect."""

    name: str
    keys: Array
    size: int
    declared: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Adjustment:
    """
    Attributes:
        context: The steps of history that it judges by, at least.
        occasions: Whether to adjust for the schema's holidays and events.
        anniversaries: Whether to look for dates, or weeks of the year, that stand out every year.
        pooled: By occasion, [2, keys]: the effects of series that stay above zero, and of those that do not.
    """

    context: int
    outliers: bool
    occasions: bool
    anniversaries: bool
    pooled: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, panel: Panel, outliers: bool, effects: bool) -> "Adjustment | None":
        """None if there is nothing to adjust. Without `effects`, a history is only rid of its outliers."""
        step, longest = panel.calendar.step_seconds or 0, int(panel.lengths.max())
        year = 365.25 * _DAY / step if step else np.inf
        occasions = effects and bool(panel.schema.holidays or panel.schema.events)
        anniversaries = effects and step in (_DAY, 7 * _DAY) and panel.typical_length > 1.5 * year
        if not (outliers or occasions or anniversaries):
            return None
        context = max(_SHORTEST, min(_YEARS * year, _LONGEST) * (occasions or anniversaries))
        context = int(min(context, 2 * longest + 32))
        adjustment = cls(context=context, outliers=outliers, occasions=occasions, anniversaries=anniversaries)
        if not occasions:
            return adjustment
        length, windows = min(longest, _POOLED_VALUES), Windows.last(panel)
        windows = windows if panel.erratic is None else windows[~panel.erratic]
        sample = np.random.default_rng(0).permutation(len(windows))[: _POOLED_VALUES // length]
        pooled: dict[str, np.ndarray] = {}
        adjustment._adjusted(windows[np.sort(sample)], length, 0, pooled)
        return replace(adjustment, pooled=pooled)

    def of_windows(self, windows: Windows, context: int, horizon: int) -> Adjusted:
        return self._adjusted(windows, context, horizon, None)

    def of_panel(self, panel: Panel) -> tuple[Panel, np.ndarray]:
        """`panel` as models should learn from it; and [values, 2], the series and the row of each discounted."""
        targets, windows, found = panel.targets, Windows.last(panel), [np.zeros((0, 2), np.int64)]
        windows = windows[np.argsort(windows.origin, kind="stable")]
        while len(windows):
            length = max(int(windows.origin[-1]), 2)
            size = max(1, _VALUES_AT_ONCE // length)
            windows, batch = windows[:-size], windows[-size:]
            adjusted = self._adjusted(batch, length, 0, None)
            window, step = np.nonzero(np.abs(adjusted.history - batch.history(length)) > 0)
            if len(window) and targets is panel.targets:
                targets = missing_array(targets.shape, targets.dtype)
                targets[:] = panel.targets
            row = batch.origin[window] - length + step
            if len(window):
                flat = targets.reshape(-1, panel.channels)
                flat[panel.offsets[batch.item[window]] + row, batch.channel[window]] = adjusted.history[
                    window, step
                ]
            found.append(np.stack([batch.series[window], row], axis=1)[adjusted.discounted[window, step]])
        return panel if targets is panel.targets else replace(panel, targets=targets), np.concatenate(found)

    def _adjusted(
        self, windows: Windows, context: int, horizon: int, pooling: dict[str, np.ndarray] | None
    ) -> Adjusted:
        """With `pooling`, the mean effects are measured on these windows and put in it."""
        history, panel = windows.history(context), windows.panel
        xp, calendar = namespace(history), panel.calendar
        deviation, limit = _deviations(history, _reference_season(calendar, context))
        wild = xp.abs(deviation) > limit
        tame, adjusted = xp.where(wild, history - deviation, history), history
        factor: Array = None
        origin = multiplicative_origin(tame)
        known = windows.known(context, horizon) if panel.schema.known else None
        supplied = len(panel.schema.known) - panel.schema.computed * self.occasions
        explained = _unusual(known[..., :supplied]) if known is not None and supplied else None

        if occasions := list(self._occasions(windows, known, explained, context, horizon)):
            marks = [one.keys[:, :context] > 0 for one in occasions if one.declared]
            if known is not None and self.occasions and panel.schema.holidays and _in_days(calendar) > 1:
                marks[0] = known[:, :context, -1] > 0  # the weeks beside holidays are too many to do without
            ordinary = xp.where(xp.any(xp.stack(marks), axis=0), float("nan"), tame) if marks else tame
            level, usual = _baseline(ordinary - origin, _profile_season(calendar, context))
            actual, usual = ratio(history - origin, level), ratio(usual, level)
            noise = observed_mean((ratio(ordinary - origin, level) - usual) ** 2, 1, True)
            signed, factor = double(origin != 0), xp.ones_like(origin)
            for one in occasions:
                expected = usual * factor[:, :context]
                effect, doubt = _measured(one, actual, expected, noise, calendar.steps_per_day)
                if pooling is not None and one.declared:
                    pooling[one.name] = _pooled(effect, doubt, signed)
                means = (self.pooled if pooling is None else pooling).get(one.name, np.zeros((2, one.size)))
                prior = (
                    placed_like(means[0], effect) * (1 - signed)
                    + placed_like(means[1], effect) * signed / FAR_BELOW
                )
                effect = prior + _shrunk(effect - prior, doubt, _DECLARED if one.declared else _FOUND)
                factor = factor * (1 + picked(effect.clip(-1, None), one.keys))
            past, factor, usual = factor[:, :context], factor[:, context:], usual * level
            plain = usual + (history - origin - usual * past) / past.clip(1, None)
            plain = filled(plain, ratio(history - origin, past)).clip(0, None)
            adjusted = xp.where(past == 1, history, origin + plain)

        discounted = wild & (xp.abs(adjusted - tame) > limit) & self.outliers
        if explained is not None:
            discounted = discounted & ~explained[:, :context]
        return Adjusted(xp.where(discounted, tame, adjusted), discounted, origin, factor)

    def _occasions(
        self, windows: Windows, known: Array, explained: Array | None, context: int, horizon: int
    ) -> Iterator[_Occasion]:
        """From the general to the particular: each is measured on what the earlier ones leave."""
        schema, calendar = windows.panel.schema, windows.panel.calendar
        if not (self.occasions or self.anniversaries):
            return
        clock = windows.clock(context, horizon)
        xp, days = namespace(clock), _in_days(calendar)
        month, day, weekday, hour, week = (
            xp.astype(clock[..., FIELDS.index(name)], xp.int64)
            for name in ("month", "day", "weekday", "hour", "week")
        )
        if self.occasions and schema.holidays:
            code, count = xp.astype(filled(known[..., -1]), xp.int64), len(schema.holiday_labels) + 2
            weekend = xp.astype(weekday >= 5, xp.int64)
            yield _Occasion("each holiday", xp.abs(code), count)
            if days < 1:
                yield _Occasion(
                    "holiday hours", xp.astype(code > 0, xp.int64) * (1 + weekend + 2 * (hour // 2)), 25
                )
            elif days == 1:
                yield _Occasion("holiday weekends", xp.abs(code) * weekend, count)
        for k, name in enumerate(schema.events if self.occasions else ()):
            yield _Occasion(f"event {k}", xp.astype(known[..., schema.known.index(name)] > 0, xp.int64), 2)
        if self.anniversaries:
            keys, count = (31 * month + day - 31, 373) if days == 1 else (week, 54)
            yield _Occasion(
                "dates", keys if explained is None else xp.where(explained, 0, keys), count, False
            )


def _in_days(calendar: Calendar) -> float:
    return (calendar.step_seconds or _DAY) / _DAY


def _reference_season(calendar: Calendar, context: int) -> int:
    """The season within which a value may stand out by habit: on data within a day, the week."""
    seasons = calendar.seasons[: 2 if calendar.steps_per_day > 1 else 1]
    return next((season for season in reversed(seasons) if 2 * season < context), next(iter(seasons), 1))


def _profile_season(calendar: Calendar, context: int) -> int:
    """A year is no whole number of weeks, so on weekly data the level alone is the baseline."""
    return 1 if _in_days(calendar) == 7 else min(_reference_season(calendar, context), context)


def _deviations(history: Array, season: int) -> tuple[Array, Array]:
    """How far each value lies from what its neighbours suggest, and how far is wild; both [n, steps].

    A seasonal peak has its like in other cycles, and a new level has its like in the steps beside it.
    """
    xp = namespace(history)
    deviation, unrest = _from_neighbours(history, 1)
    deviation, unconfirmed = filled(deviation), 1.0
    if season > 1:  # Tukey's median polish, one sweep each way
        seasonal = _from_neighbours(history, season)[0]
        polished = _from_neighbours(seasonal, 1)[0]
        unconfirmed, unrest = (
            1 + (_UNCONFIRMED - 1) * (1 - seen(polished)),
            filled(xp.abs(seasonal - polished), unrest),
        )
        polished = filled(polished, deviation)
        deviation = xp.where(deviation * xp.sign(polished) > xp.abs(polished) / 4, polished, 0.0)
    count = xp.sum(seen(history), axis=1, keepdims=True)
    rank = (history.shape[1] - 1 - (_RARE_SHARE * count).clip(3, None)).clip(0, None)
    rare = picked(xp.sort(xp.abs(deviation), axis=1, stable=False), xp.astype(rank, xp.int64))
    # Where nearly every value equals its neighbours, only the level gives a measure. A rare sale has none.
    height = xp.abs(history - deviation)
    rare = xp.where(rare > 0, rare, height)
    rare = rare * ratio(height, observed_mean(height, 1, True), 1.0).clip(
        1, None
    )  # noise grows with the level
    limit = _WILD * unconfirmed * xp.maximum(filled(rare), unrest)
    return deviation, xp.where((rare > 0) & (count >= 12), limit, float("inf"))


def _from_neighbours(values: Array, lag: int) -> tuple[Array, Array]:
    """The distance from the median of five values `lag` apart; and the calmer side's own step, or 0."""
    xp = namespace(values)
    before, after, first, last = (delayed(values, k * lag) for k in (1, -1, 2, -2))
    before, after = filled(before, after), filled(after, before)
    first, last = filled(filled(first, last), before), filled(filled(last, first), after)
    missing = 0 * (values + before)
    before, after, first, last, own = map(filled, (before, after, first, last, values))
    low = xp.maximum(xp.minimum(first, before), xp.minimum(after, last))
    high = xp.minimum(xp.maximum(first, before), xp.maximum(after, last))
    median = xp.maximum(xp.minimum(low, high), xp.minimum(xp.maximum(low, high), own))
    return own - median + missing, xp.minimum(xp.abs(first - before), xp.abs(last - after))


def _unusual(known: Array) -> Array:
    """[n, steps]: where any of the covariates, [n, steps, columns], is far from its usual value."""
    xp = namespace(known)
    distance = xp.abs(known - observed_mean(known, 1, True))
    return xp.any(distance > _UNUSUAL * observed_mean(distance, 1, True), axis=2)


def _baseline(values: Array, season: int) -> tuple[Array, Array]:
    """The local level, and that times the local seasonal profile. Both reach across gaps in `values`."""
    xp, length = namespace(values), values.shape[1]
    present, values = seen(values), filled(values)
    width, spare = 3 * season if season > 1 else 7, -length % season

    def near(array: Array) -> Array:
        return moving_sum(array, width) - array + 0.01 * moving_sum(array, 8 * width + 1)

    def in_slot(array: Array) -> Array:
        cycles = xp.concat([0 * array[:, np.zeros(spare, int)], array], axis=1)
        cycles = cycles.reshape(-1, (length + spare) // season, season)
        sums = moving_sum(cycles, _PROFILE_CYCLES) + 0.01 * xp.sum(cycles, axis=1, keepdims=True)
        return sums.reshape(-1, length + spare)[:, spare:]

    total = near(values)
    level = ratio(total, near(present))
    if season == 1:
        return level, level
    profile = ratio(in_slot(values), in_slot(present * filled(level)))
    level = ratio(total, near(present * filled(profile, 1.0)))
    return level, level * profile


def _measured(
    occasion: _Occasion, actual: Array, expected: Array, noise: Array, steps_per_day: int
) -> tuple[Array, Array]:
    """[n, keys]: each effect, as a share of what was expected, and its variance; NaN where it is unknown.

    Occurrences that disagree add to the variance, so one freak year makes no tradition.
    """
    xp, miss = namespace(actual), actual - expected
    keys = xp.where(xp.isnan(miss), 0, occasion.keys[:, : actual.shape[1]])
    miss, expected = filled(miss), filled(expected)
    count, base, total, squares, cross, base_squares = (
        sums_by_key(term, keys, occasion.size)
        for term in (xp.ones_like(miss), expected, miss, miss**2, miss * expected, expected**2)
    )
    usable = (count >= (1 if occasion.declared else 2)) & placed_like(np.arange(occasion.size) > 0, count)
    effect = xp.where(usable, ratio(total, base), float("nan"))
    scatter = (squares - 2 * effect * cross + effect**2 * base_squares).clip(0, None)
    variance = (2 * noise + scatter) / (count + 1) * (count + (steps_per_day - 1) / 2 * (count - 1))
    return effect, ratio(variance, base**2)


def _shrunk(effect: Array, variance: Array, threshold: float) -> Array:
    """The non-negative garrote: a large effect stays whole, and one that noise would explain goes."""
    return filled(effect * (1 - threshold * ratio(variance, effect**2)).clip(0, 1))


def _pooled(effect: np.ndarray, variance: np.ndarray, signed: np.ndarray) -> np.ndarray:
    """[2, keys]: the mean effect over each kind of series. None has more say than a typical one."""
    means = []
    for kind, unit in ((0, 1.0), (1, FAR_BELOW)):
        own, doubt = (
            unit**power * array[signed[:, 0] == kind] for power, array in ((1, effect), (2, variance))
        )
        valid = np.isfinite(own + doubt)
        typical = np.ma.median(np.ma.array(doubt, mask=~valid), axis=0).filled(1) + 1e-12 if len(own) else 1
        weight, own = np.where(valid, 1 / (doubt + typical), 0), np.where(valid, own, 0)
        weight = ratio(weight, weight.sum(axis=0), 0.0)
        mean = (weight * own).sum(axis=0)
        scatter = np.maximum((own - mean) ** 2, np.where(valid, doubt, 0))
        means.append(_shrunk(mean, (weight**2 * scatter).sum(axis=0), _DECLARED))
    return np.array(means)
