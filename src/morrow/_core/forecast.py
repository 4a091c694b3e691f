"""What a predictor returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist

import numpy as np

from morrow._core.arrays import Array
from morrow._core.errors import MorrowError

DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MAX_LEVELS = 199


@dataclass(frozen=True)
class Forecast:
    """In the data's own units: `mean` [windows, steps] and `quantiles` [windows, steps, levels]."""

    mean: Array
    quantiles: Array
    levels: tuple[float, ...]

    def __getitem__(self, index: Array | slice | tuple[slice, slice]) -> "Forecast":
        """Select windows, or windows and steps."""
        return Forecast(self.mean[index], self.quantiles[index], self.levels)

    def at(self, levels: Sequence[float]) -> "Forecast":
        """Only some of the levels."""
        if tuple(levels) == self.levels:
            return self
        return Forecast(self.mean, self.quantiles[..., [self.levels.index(x) for x in levels]], tuple(levels))

    @staticmethod
    def concatenate(parts: Iterable["Forecast"], windows: int) -> "Forecast":
        """Parts that hold `windows` between them. Each is copied as it comes, so they are never all held."""
        first = next(rest := iter(parts))
        if len(first.mean) == windows:
            return first
        mean, quantiles = (np.empty((windows, *array.shape[1:])) for array in (first.mean, first.quantiles))
        stop = 0
        for part in chain([first], rest):
            start, stop = stop, stop + len(part.mean)
            mean[start:stop], quantiles[start:stop] = part.mean, part.quantiles
        return Forecast(mean, quantiles, first.levels)


def normal_scores(levels: Iterable[float]) -> np.ndarray:
    """The standard normal distribution's quantiles."""
    return np.array([NormalDist().inv_cdf(level) for level in levels])


def quantile_levels(levels: Iterable[float] | float | None) -> tuple[float, ...]:
    """Sorted, distinct and rounded, so that `str(level)` names the column: 1 - 0.9 is "0.1"."""
    if levels is None:
        return DECILES
    try:
        given = levels if isinstance(levels, Iterable) else [levels]
        cleaned = sorted({round(float(level), 6) for level in given})
    except (TypeError, ValueError):
        cleaned = []
    if not 0 < len(cleaned) <= MAX_LEVELS or not all(0 < level < 1 for level in cleaned):
        raise MorrowError(
            f"quantiles must be 1 to {MAX_LEVELS} numbers between 0 and 1, such as 0.1, 0.5, 0.9; "
            f"got {levels!r}."
        )
    return tuple(cleaned)
