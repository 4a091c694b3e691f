"""Running a predictor over many windows, a bounded batch at a time."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from morrow._core.forecast import Forecast
from morrow._core.windows import Windows

_BATCH_VALUES = 1 << 19


class Predicts(Protocol):
    @property
    def horizon(self) -> int: ...
    @property
    def footprint(self) -> int: ...
    @property
    def joint(self) -> bool: ...
    def predict(self, windows: Windows) -> Forecast: ...


def batches(predictor: Predicts, windows: Windows) -> Iterator[Windows]:
    """Consecutive runs of `windows`. A joint predictor gets each run of one item and origin whole."""
    size = max(1, _BATCH_VALUES // predictor.footprint)
    starts = np.arange(0, len(windows), size)
    if predictor.joint:
        changes = np.flatnonzero(np.diff(windows.item, prepend=-1) | np.diff(windows.origin, prepend=-1))
        starts = np.unique(changes[np.searchsorted(changes, starts, side="right") - 1])
    for start, stop in zip(starts, [*starts[1:], len(windows)], strict=False):
        yield windows[start:stop]


def predict_all(predictor: Predicts, windows: Windows) -> Forecast:
    return Forecast.concatenate(
        (predictor.predict(batch) for batch in batches(predictor, windows)), len(windows)
    )
