"""Prior adjustment: what is taken out of a history before a model reads it, and put back into its forecast.

Isolated wild values are replaced, and the effects of holidays, events and recurring dates are divided out.
So they hold for every member of a blend, even when the validation windows contain no Christmas to choose by.
A window is judged from its own history alone, in array code; a fit keeps only each effect's mean over series.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from morrow._core.arrays import Array, double, namespace, observed_mean, picked, placed_like
from morrow._core.calendar import DAY_SECONDS
from morrow._core.files import missing_array
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._engine import occasions
from morrow._engine.occasions import Occasion
from morrow._engine.outliers import Outliers, reference_season
from morrow._io.future import supplied
from morrow.models._features import multiplicative_origin

_YEARS, _LONGEST, _SHORTEST = 8, 2200, 400  # of history, in which effects and outliers are judged
_RECURRING = {
    DAY_SECONDS: 120,
    7 * DAY_SECONDS: 80,
}  # by step: how many steps it takes to show that a date recurs
_RARE, _MOST_FLAGS = 0.1, 16
_UNUSUAL = 5.0  # mean deviations of a covariate, past which it may explain anything
_BRIDGE_CYCLES = 4
_VALUES_AT_ONCE, _POOLED_VALUES = 1 << 18, 1 << 20


@dataclass(frozen=True)
class Adjusted:
    """
    Attributes:
        history, discounted: [n, steps]; as a model should read it, and which of its values were replaced.
        origin, factor: [n, 1] and [n, horizon]; the occasions ahead multiply the distance from `origin`.
        effects: Each occasion, with the share [n, keys] that it adds. Explanations read them.
    """

    history: Array
    discounted: Array
    origin: Array
    factor: Array | None
    effects: tuple[tuple[Occasion, Array], ...] = ()

    def newest(self, steps: int) -> "Adjusted":
        """Only what a forecast needs, so that the rest can be freed."""
        factor = None if self.factor is None else self.factor.copy()
        return Adjusted(self.history[:, -steps:].copy(), self.discounted[:, -steps:], self.origin, factor)

    def restore(self, forecast: Forecast) -> Forecast:
        if self.factor is None:
            return forecast
        extra = self.factor - 1
        return Forecast(
            forecast.mean + extra * (forecast.mean - self.origin),
            forecast.quantiles + extra[..., None] * (forecast.quantiles - self.origin[..., None]),
            forecast.levels,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Adjustment:
    """
    Attributes:
        context: The steps of history that it judges by, at least.
        holidays: Whether to adjust for the schema's.
        flags: The known covariates that mark an event, each with the value that does: the schema's events,
            and any other switch that is seldom thrown, since validation windows may hold no case of it.
        dated: Whether a holiday's effect may depend on the weekday and the hour.
        recurring: Whether to look for days of the month or the year, or weeks, that always stand out.
        pooled: By occasion, [2, keys]: the effects of series that stay above zero, and of those that do not.
    """

    context: int
    outliers: bool
    holidays: bool = False
    flags: dict[str, int] = field(default_factory=dict)
    dated: bool = False
    recurring: bool = False
    pooled: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, panel: Panel, outliers: bool, effects: bool, dated: bool, reach: int) -> "Adjustment":
        """Without `effects`, a history is only rid of its outliers. Unless `dated`, no clock is read.

        The context is at most `reach`.
        """
        step, longest = panel.calendar.step_seconds or 0, int(panel.lengths.max())
        adjustment = cls(context=min(_SHORTEST, reach), outliers=outliers, dated=dated)
        holidays, flags = effects and bool(panel.schema.holidays), _flags(panel) if effects else {}
        recurring = effects and dated and panel.typical_length >= _RECURRING.get(int(step), np.inf)
        if holidays or flags or recurring:
            wanted = np.clip(_YEARS * 365.25 * DAY_SECONDS / (step or 1), _SHORTEST, _LONGEST)
            context = int(min(wanted, reach))
            adjustment = replace(
                adjustment, context=context, holidays=holidays, flags=flags, recurring=recurring
            )
        if not (holidays or flags):
            return adjustment
        length, windows = min(longest, _POOLED_VALUES), Windows.last(panel)
        windows = windows if panel.erratic is None else windows[~panel.erratic]
        sample = np.random.default_rng(0).permutation(len(windows))[: _POOLED_VALUES // length]
        return replace(adjustment, pooled=adjustment._adjusted(windows[np.sort(sample)], length, 0, None)[1])

    def of_windows(self, windows: Windows, context: int, horizon: int) -> Adjusted:
        adjusted = self._adjusted(windows, context, horizon, self.pooled)[0]
        if not windows.panel.schema.ignored:
            return adjusted
        return replace(
            adjusted, history=_bridged(adjusted.history, reference_season(windows.panel.calendar, context))
        )

    def unpadded(self, windows: Windows, context: int) -> int:
        """The steps that judge these histories as all of `context` would: earlier ones change nothing."""
        season = max(reference_season(windows.panel.calendar, context), 3)  # 3 also covers having no season
        return max(int(windows.origin.max()), 0) + occasions.baseline_reach(season) + 1

    def of_panel(self, panel: Panel) -> tuple[Panel, np.ndarray]:
        """`panel` as models should learn from it; and [values, 2], the series and the row of each outlier."""
        targets, windows, found = panel.targets, Windows.last(panel), []
        windows = windows[np.argsort(windows.origin, kind="stable")]
        while len(windows):
            length = max(int(windows.origin[-1]), 2)
            size = max(1, _VALUES_AT_ONCE // length)
            windows, batch = windows[:-size], windows[-size:]
            adjusted = self._adjusted(batch, length, 0, self.pooled)[0]
            window, step = changed = np.nonzero(np.abs(adjusted.history - batch.history(length)) > 0)
            row = batch.origin[window] - length + step
            found.append(np.stack([batch.series[window], row], axis=1)[adjusted.discounted[changed]])
            if len(window):
                if targets is panel.targets:
                    targets = missing_array(targets.shape, targets.dtype)
                    targets[:] = panel.targets
                place = panel.offsets[batch.item[window]] + row, batch.channel[window]
                targets.reshape(-1, panel.channels)[place] = adjusted.history[changed]
        return panel if targets is panel.targets else replace(panel, targets=targets), np.concatenate(found)

    def _adjusted(
        self, windows: Windows, context: int, horizon: int, pooled: Mapping[str, np.ndarray] | None
    ) -> tuple[Adjusted, dict[str, np.ndarray]]:
        history, schema, calendar = windows.history(context), windows.panel.schema, windows.panel.calendar
        xp, outliers = namespace(history), Outliers.of(history, reference_season(calendar, context))
        origin, adjusted = multiplicative_origin(outliers.tame), history
        factor, means = None, dict[str, np.ndarray]()
        known = windows.known(context, horizon) if schema.known else None
        names = schema.known[: -1 if self.holidays else None]
        others = [k for k, name in enumerate(names) if name not in self.flags]
        explained = _unusual(known[..., np.array(others)]) if known is not None and others else None

        shares: list[Array] = []
        if found := list(self._occasions(windows, known, explained, context, horizon)):
            ordinary = xp.where(outliers.odd, float("nan"), history - origin)
            plain, factor, means, shares = occasions.without_effects(
                found, history - origin, ordinary, double(origin != 0), calendar, pooled
            )
            adjusted = xp.where(factor[:, :context] == 1, history, origin + plain)
            factor = factor[:, context:]
        discounted = outliers.wild & (xp.abs(adjusted - outliers.tame) > outliers.limit) & self.outliers
        if explained is not None:
            discounted = discounted & ~explained[:, :context]
        adjusted, effects = xp.where(discounted, outliers.tame, adjusted), zip(found, shares, strict=True)
        return Adjusted(adjusted, discounted, origin, factor, tuple(effects)), means

    def _occasions(
        self, windows: Windows, known: Array, explained: Array | None, context: int, horizon: int
    ) -> Iterator[Occasion]:
        schema, calendar = windows.panel.schema, windows.panel.calendar
        clock = windows.clock(context, horizon) if self.dated and (self.holidays or self.recurring) else None
        if self.holidays:
            yield from occasions.holidays(schema, calendar, known[..., -1], clock)
        for k, (name, value) in enumerate(self.flags.items()):
            yield occasions.flag(f"flag {k}", known[..., schema.known.index(name)] == value)
        for one in occasions.recurring(calendar, clock) if self.recurring else ():
            if explained is not None:  # a date that a covariate explains has no effect without it
                one = one._replace(keys=namespace(clock).where(explained, 0, one.keys))
            yield one


def _flags(panel: Panel) -> dict[str, int]:
    schema, found = panel.schema, dict[str, int]()
    rows = _history_rows(panel) if supplied(schema) else None
    for k, name in enumerate(supplied(schema)):
        values = panel.known[rows, :, k]
        ones, zeros, count = ((values == 1).sum(), (values == 0).sum(), np.isfinite(values).sum())
        if ones + zeros == count and 0 < min(ones, zeros) < _RARE * count and len(found) < _MOST_FLAGS:
            found[name] = int(ones < zeros)
    return found | dict.fromkeys(schema.events, 1)


def _history_rows(panel: Panel) -> np.ndarray:
    """Those of the series alone, since an aggregate's flags are averages."""
    lengths = panel.lengths[: panel.rollup.series if panel.rollup else None]
    before = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(panel.offsets[: len(lengths)] - before, lengths)


def _unusual(known: Array) -> Array:
    """[n, steps]: where any of the covariates, [n, steps, columns], is far from its usual value."""
    xp = namespace(known)
    distance = xp.abs(known - observed_mean(known, 1, True))
    return xp.any(distance > _UNUSUAL * observed_mean(distance, 1, True), axis=2)


def _bridged(history: Array, season: int) -> Array:
    """With a gap at its end filled by the cycles before it, so that an ignored spell blinds no model."""
    xp, period = namespace(history), season * (_BRIDGE_CYCLES if season <= 7 else 1) if season > 1 else 1
    steps = placed_like(np.arange(history.shape[1], dtype=float), history)
    last = xp.max(xp.where(xp.isnan(history), 0.0, steps), axis=1, keepdims=True)
    source = steps - period * xp.ceil((steps - last).clip(0, None) / period)
    return xp.where(source >= 0, picked(history, xp.astype(source.clip(0, None), xp.int64)), float("nan"))
