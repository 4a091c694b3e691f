"""Forecasts of a hierarchy that add up: bottom-up, weighted least squares, or MinT with shrinkage.

Each is the projection y − W Cᵀ (C W Cᵀ)⁻¹ C y, where C y is how far the aggregates lie from their parts' sums
(Wickramasuriya, Athanasopoulos and Hyndman, 2019). W is a diagonal plus the products of a few residuals, so
nothing of the size series × series is ever formed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from morrow._core import policy
from morrow._core.arrays import filled, observed_mean, ratio
from morrow._core.forecast import DECILES, Forecast
from morrow._core.panel import Panel
from morrow._core.rollup import Rollup
from morrow._core.windows import Windows
from morrow._engine.calibration import deviation
from morrow._engine.support import is_cumulative
from morrow._scoring import quantile_loss, seasonal_error

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_SCALING, _TOTAL_STEPS = 2.0, 128
_LARGEST_GAP = 2.0  # deviations; an interval of rare sales is next to nothing
_STRETCHES = np.geomspace(0.5, 2.5, 17)

Method = Literal["bottom-up", "wls", "mint"]


def projected(base: np.ndarray, sums: "csr_array", variance: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The series' reconciled values [series, steps], for W = diag(`variance`) + `factors` `factors`ᵀ.

    `base` [items, steps], `variance` [items] and `factors` [items, k] have the series first.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    count = sums.shape[1]
    gap, spread = (array[count:] - sums @ array[:count] for array in (base, factors))
    normal = (sums * variance[:count]) @ sums.T + diags_array(variance[count:])
    unit = 1 / np.sqrt(normal.diagonal())
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    solver = splu((normal * unit * unit[:, None]).tocsc(), **options)
    both = unit[:, None] * solver.solve(unit[:, None] * np.hstack([gap, spread]))
    plain, through = np.split(both, [gap.shape[1]], axis=1)
    # Woodbury's identity adds the factors.
    multipliers = plain - through @ np.linalg.solve(
        np.eye(spread.shape[1]) + spread.T @ through, spread.T @ plain
    )
    return (
        base[:count]
        + variance[:count, None] * (sums.T @ multipliers)
        - factors[:count] @ (spread.T @ multipliers)
    )


def shrinkage(scores: np.ndarray) -> float:
    """Schäfer and Strimmer's weight for the diagonal, from standardised residuals [items, times]."""
    times, squares = scores.shape[1], scores**2
    products = ((scores.T @ scores) ** 2).sum() - (squares.sum(axis=1) ** 2).sum()  # of pairs, squared
    fourths = (squares.sum(axis=0) ** 2).sum() - (squares**2).sum()
    return float(
        np.clip((fourths - products / times) * times / max(times - 1, 1) / max(products, 1e-12), 0, 1)
    )


def moved(forecast: Forecast, mean: np.ndarray, floored: np.ndarray) -> Forecast:
    """With another mean, and quantiles that follow. Where `floored` [windows] they scale, so 0 stays."""
    share = np.where(floored[:, None], ratio(mean, forecast.mean, 1.0).clip(0, _MOST_SCALING), 1.0)
    quantiles = share[..., None] * forecast.quantiles + (mean - share * forecast.mean)[..., None]
    return Forecast(
        mean, np.where((mean == forecast.mean)[..., None], forecast.quantiles, quantiles), forecast.levels
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Reconciler:
    """
    Attributes:
        stretch: By level, what an aggregate's own interval is multiplied by.
        shrinkage, scores: MinT's weight for the diagonal, and its residuals [items, variables, times].
        fingerprint: Of the series that `scores` belong to. Any others are reconciled by "wls".
    """

    method: Method = "bottom-up"
    stretch: dict[str, float] = field(default_factory=dict)
    shrinkage: float = 1.0
    fingerprint: str = ""
    scores: np.ndarray | None = None

    def apply(self, forecast: Forecast, windows: Windows, limits: tuple[np.ndarray, np.ndarray]) -> Forecast:
        """`windows` are all the items at one time, and `limits` [windows, 1] their support."""
        panel, rollup = windows.panel, windows.panel.rollup
        assert rollup
        shape, count = (panel.items, panel.channels, -1), rollup.series
        base, spread = filled(forecast.mean).reshape(shape), _spread(forecast).reshape(shape[:2])
        bottom, gone = base[:count].copy(), rollup.closed < windows.ticks(0, 1)[0, 0]
        if self.method != "bottom-up":  # a running total that was moved might fall
            spread[:count] *= ~is_cumulative(windows[: count * panel.channels].history(_TOTAL_STEPS)).reshape(
                count, -1
            )
        spread[:count][gone] = bottom[gone] = base[:count][gone] = 0
        for k in range(panel.channels) if self.method != "bottom-up" else ():
            variance, factors = spread[:, k] ** 2, np.zeros((panel.items, 0))
            if self.method == "mint" and self.scores is not None and self.fingerprint == rollup.fingerprint:
                share = np.sqrt((1 - self.shrinkage) / self.scores.shape[2])
                variance, factors = self.shrinkage * variance, share * spread[:, k, None] * self.scores[:, k]
            # An aggregate that is sure of itself may not be sure against parts that are too.
            least = 1e-8 * (rollup.sums @ spread[:count, k] ** 2)
            variance[count:] += least + 1e-18 * (1 + base[count:, k, 0] ** 2)
            bottom[:, k] = projected(base[:, k], rollup.sums, variance, factors)
        low, high = (side.reshape(shape)[:count] for side in limits)
        shut = ((forecast.mean == 0) & (forecast.quantiles[..., -1] == 0)).reshape(shape)[:count]
        bottom = np.where(gone[:, None, None] | shut, 0, bottom.clip(low, high))
        mean = rollup.stacked(bottom + 0 * forecast.mean.reshape(shape)[:count]).reshape(forecast.mean.shape)
        forecast = self._stretched(moved(forecast, mean, limits[0][:, 0] == 0), forecast.mean, rollup, limits)
        forecast.quantiles[np.flatnonzero(gone.repeat(panel.channels))] = 0
        return forecast

    def _stretched(
        self, forecast: Forecast, base: np.ndarray, rollup: Rollup, limits: tuple[np.ndarray, np.ndarray]
    ) -> Forecast:
        """An aggregate that was moved from its `base` mean may have been right: the gap adds to its error."""
        level = rollup.level.repeat(len(base) // len(rollup.level))[:, None]
        gap = np.where(level > 0, ratio(np.abs(forecast.mean - base), deviation(forecast), 0.0), 0.0)
        by_level = np.array([self.stretch.get(name, 1.0) for name in rollup.levels])
        stretch = (by_level[level] * np.hypot(1, filled(gap).clip(0, _LARGEST_GAP)))[..., None]
        median = forecast.quantiles[..., forecast.levels.index(0.5), None]
        quantiles = np.where(
            stretch == 1, forecast.quantiles, median + stretch * (forecast.quantiles - median)
        )
        return replace(forecast, quantiles=quantiles.clip(limits[0][..., None], limits[1][..., None]))


def _spread(forecast: Forecast) -> np.ndarray:
    """[windows]: about the error's deviation. The mean's distance from the median speaks for rare sales."""
    skew = forecast.mean - forecast.quantiles[..., forecast.levels.index(0.5)]
    return np.sqrt(filled(deviation(forecast) ** 2 + skew**2).mean(axis=1))


Trial = tuple[Windows, Forecast, tuple[np.ndarray, np.ndarray]]  # as for `Reconciler.apply`


def chosen(panel: Panel, trials: Sequence[Trial]) -> Reconciler:
    """The method with the least loss, level by level, on `trials` from held-out origins; and its stretches.

    MinT is judged at each origin by residuals from the other half of them, and only from those that share no
    step with it. A simpler method must be beaten clearly.
    """
    rollup = panel.rollup
    assert rollup
    if not trials:
        return Reconciler()
    horizon, level = trials[0][1].mean.shape[1], rollup.level.repeat(panel.channels)
    actual = np.stack([windows.labels(horizon) for windows, _, _ in trials])
    scale = seasonal_error(trials[0][0], panel.calendar.season, policy.SUPPORT_CONTEXT)[:, None]
    scores = [
        ratio(labels - base.mean, _spread(base)[:, None])
        for labels, (_, base, _) in zip(actual, trials, strict=True)
    ]

    def mint(own: Sequence[np.ndarray]) -> Reconciler:
        if not own:
            return Reconciler(method="wls")
        block = np.hstack(own).clip(-4, 4)
        block = block[:, np.unique(np.linspace(0, block.shape[1] - 1, policy.MINT_RESIDUALS).astype(int))]
        block = filled(ratio(block, np.sqrt(observed_mean(block**2, 1, True))))
        weight = max(shrinkage(block), policy.LEAST_SHRINKAGE)
        kept = block.reshape(panel.items, panel.channels, -1).astype("f2")
        return Reconciler(method="mint", shrinkage=weight, fingerprint=rollup.fingerprint, scores=kept)

    def by_level(forecasts: Sequence[Forecast], stretch: float = 1.0) -> np.ndarray:
        terms = []
        for labels, forecast in zip(actual, forecasts, strict=True):
            deciles = forecast.at(DECILES).quantiles
            deciles = deciles[..., 4:5] + stretch * (deciles - deciles[..., 4:5])
            terms.append(observed_mean(quantile_loss(labels, deciles, DECILES) / scale, 1))
        loss = observed_mean(np.array(terms), 0)
        return ratio(np.bincount(level, filled(loss)), np.bincount(level, np.isfinite(loss)))

    ticks, half = np.array([windows.ticks(0, 1)[0, 0] for windows, _, _ in trials]), len(trials) // 2
    sides = np.arange(len(trials)) >= half
    apart = [
        np.abs(ticks[:, None] - ticks[sides == side]).min(axis=1, initial=horizon) >= horizon
        for side in (0, 1)
    ]
    halves = [mint([scores[k] for k in np.flatnonzero(kept)]) for kept in apart]
    rivals: list[Callable[[int], Reconciler]] = [lambda _: Reconciler(), lambda _: Reconciler(method="wls")]
    rivals += [lambda k: halves[k >= half]] * (half > 0 and all(kept.any() for kept in apart))
    results = [
        [rival(k).apply(base, windows, limits) for k, (windows, base, limits) in enumerate(trials)]
        for rival in rivals
    ]
    losses = filled(observed_mean(np.array([by_level(forecasts) for forecasts in results]), 1))
    best = int(np.argmin(losses * policy.RECONCILING_GAIN ** -np.arange(len(losses))))
    reconciler = mint(scores) if best == 2 else rivals[best](0)

    upper = results[best]
    found = _STRETCHES[filled(np.array([by_level(upper, stretch) for stretch in _STRETCHES])).argmin(axis=0)]
    found = np.where(np.isfinite(by_level(upper)), found, 1.0)
    spans = min(len(ticks), 1 + np.ptp(ticks) / horizon)  # a level's aggregates err together
    trust = spans / (spans + policy.CALIBRATION_DOUBT)
    stretch = found**trust * (1 + policy.UNSEEN_SHOCKS / spans)
    return replace(reconciler, stretch=dict(zip(rollup.levels[1:], stretch[1:].tolist(), strict=True)))
