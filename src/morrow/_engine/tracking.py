"""How a blend follows each series: its members forecast that series' newest steps again, and are judged.

Validation weighs the members over all series and over the past. This moves weight to those that suit one
series now, as after a change of level, and widens an interval that has just been far too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, double, filled, namespace, observed_mean, placed_like, ratio
from morrow._core.forecast import DECILES, Forecast
from morrow._scoring import LOSS_OF_A_WIDTH

_MEDIAN = DECILES.index(0.5)
_LONGEST = 60
_LUCK = 0.3  # losses that differ by less, in logs, mostly differ by chance
_MEDIAN_SAY = 0.6  # in choosing members, since after a shock the right one may still be unsure of itself
_CALM, _LULL = 0.06, 5.0  # a lull is so many times lower than what lies ahead
_CALM_SPELL = 3.0  # times too wide, before an interval is narrowed: calm spells are commoner than shocks
_SURER = 3.0  # the most by which a narrower interval multiplies a weight
_LEAST_LOSS = 0.1  # of the usual one, so that a few lucky steps cannot take all the weight


@dataclass(frozen=True)
class Tracking:
    """
    Attributes:
        backs: How many steps before the origin each earlier forecast is made.
        keenness: A member's weight is divided by this power of its recent loss.
        tolerance: How many times too narrow an interval may have been before it is widened.
        stretch: What calibration does to the tracked members' intervals, to set them beside a pretrained one.
    """

    backs: tuple[int, ...]
    keenness: float
    tolerance: float
    stretch: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < len(self.backs) <= 4 and all(0 < back <= _LONGEST for back in self.backs)):
            raise ValueError("it tracks from too far back")

    @classmethod
    def of(cls, horizon: int, keenness: float, tolerance: float, stretch: float) -> "Tracking":
        far = min(max(horizon, 4), _LONGEST)
        return cls((min(far // 4, 7), far), keenness, tolerance, stretch)

    def weights(
        self,
        prior: Sequence[float],
        runs: Sequence[Sequence[Forecast]],
        history: Array,
        blind: Sequence[bool],
    ) -> list[Array]:
        """[n, 1] for each member, from its forecast now and then from each of `backs`.

        One that is not `blind` to the newest steps, since it may have learned them by heart, gains nothing by
        doing well on them.
        """
        # Errors that are small beside what lies ahead, as in the calm before a season, prove little.
        ahead: Array = sum(share * run[0].quantiles for share, run in zip(prior, runs, strict=True))
        xp, width = namespace(history), observed_mean(ahead[..., -1] - ahead[..., 0], 1, True)
        lately = observed_mean(xp.abs(history[:, -min(self.backs) :]), 1, True)
        rise = (observed_mean(xp.abs(ahead[..., _MEDIAN]), 1, True) - _LULL * lately).clip(0, None)
        floor = filled(_CALM * LOSS_OF_A_WIDTH * width + rise / _LULL)
        losses = [floor + self._losses(run[1:], history, _MEDIAN_SAY) for run in runs]
        usual = sum(share * loss for share, loss in zip(prior, losses, strict=True))
        raw = []
        for k, weight in enumerate(prior):
            # Each origin has the same say, so one from before a shock, where all fail alike, hides nothing.
            excess = xp.log(_LEAST_LOSS + (1 - _LEAST_LOSS) * filled(ratio(losses[k], usual), 1.0))
            excess = xp.mean(excess if blind[k] else excess.clip(0, None), axis=1, keepdims=True)
            raw.append(weight * xp.exp(-self.keenness * excess * xp.abs(excess) / (xp.abs(excess) + _LUCK)))
        total = sum(raw)
        return [weight / total for weight in raw]

    def beside_pretrained(self, forecasts: Sequence[Forecast], prior: Sequence[float]) -> list[Array]:
        """[n, 1] for the tracked blend, and then for the pretrained members that have the weights `prior`.

        Those are too dear to try again, so each side's own interval says how well it knows a series.
        """
        own, *widths = (
            observed_mean(one.quantiles[..., -1] - one.quantiles[..., 0], 1, True) for one in forecasts
        )
        surer = (filled(ratio(self.stretch * own, width), 1.0).clip(1 / _SURER, _SURER) for width in widths)
        raw = [1 - sum(prior), *(weight * factor for weight, factor in zip(prior, surer, strict=True))]
        total = sum(raw)
        return [weight / total for weight in raw]

    def rescaled(self, forecast: Forecast, earlier: Sequence[Forecast], history: Array) -> Forecast:
        """`forecast`, as much wider or narrower as the blend's `earlier` forecasts call for."""
        xp = namespace(history)
        then, now = (
            self._by_origin([one.quantiles[..., -1] - one.quantiles[..., 0] for one in forecasts], history)
            for forecasts in (earlier, [forecast] * len(earlier))
        )
        # An interval that has already widened, or was wide and has narrowed, is not corrected twice.
        expected = LOSS_OF_A_WIDTH * xp.maximum(filled(then), filled(now))
        logs = xp.log(ratio(self._losses(earlier, history), expected) + _LEAST_LOSS / 2)
        excess = xp.exp(filled(observed_mean(logs, 1, True)))
        wider = xp.sqrt((excess / self.tolerance).clip(1, 9))
        narrower = xp.sqrt((excess * _CALM_SPELL).clip(0.25, 1))
        median = forecast.quantiles[..., _MEDIAN, None]
        return Forecast(
            forecast.mean, median + (forecast.quantiles - median) * (wider * narrower)[..., None], DECILES
        )

    def _losses(self, earlier: Sequence[Forecast], history: Array, median_say: float = 0.0) -> Array:
        """[n, backs]: the quantile loss of the forecasts from each of `backs`, leaning on the median's."""
        terms, shares = [], (1 - median_say) / len(DECILES) + median_say * np.eye(len(DECILES))[_MEDIAN]
        for forecast, back in zip(earlier, self.backs, strict=True):
            quantiles = forecast.quantiles[:, :back]
            error = history[:, -back:][:, : quantiles.shape[1], None] - quantiles
            slope = placed_like(np.array(DECILES), error) - double(error < 0)
            terms.append(2 * ((error * slope) @ placed_like(shares[:, None], error))[..., 0])
        return self._by_origin(terms, history)

    def _by_origin(self, terms: Sequence[Array], history: Array) -> Array:
        """[n, backs]: the mean of each of `terms` [n, steps], over the steps that have an answer."""
        means = []
        for term, back in zip(terms, self.backs, strict=True):
            term = term[:, :back]
            means.append(observed_mean(term + 0 * history[:, -back:][:, : term.shape[1]], 1, True))
        return namespace(history).concat(means, axis=1)
