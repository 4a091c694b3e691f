"""Finding the few series whose scale changes far more than their neighbours' does.

Weights that all series share are learned on normalised windows. One series that explodes, collapses or holds
an absurd value fills those with patterns that the others never show, and so is not learned from.
"""

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.panel import Panel
from morrow._core.windows import Windows

_BLOCKS, _SHORTEST_BLOCK = 24, 4
_LEAST_RANGE, _OVER_TYPICAL = 10.0, 5.0
_FLAT = 0.04  # what a block without any change counts as, beside the others
_MOST_VALUES = 20_000_000  # in a larger panel, one series is too small a share to matter
_VALUES_AT_ONCE = 1 << 21


def erratic_series(panel: Panel) -> np.ndarray:
    """[series]: whether each is erratic. Only a few can be: many are a kind that the model should learn."""
    windows, length = Windows.last(panel), int(panel.lengths.max())
    erratic = np.zeros(len(windows), bool)
    if len(windows) < 2 or len(windows) * length > _MOST_VALUES:
        return erratic
    block = max(panel.typical_length // _BLOCKS, _SHORTEST_BLOCK, min(2 * panel.calendar.season, length // 6))
    size = max(1, _VALUES_AT_ONCE // (length + block))
    parts = (windows[start : start + size] for start in range(0, len(windows), size))
    ranges = np.concatenate(
        [_scale_range(part.history(-(-length // block) * block + 1), block) for part in parts]
    )
    varying = np.sort(ranges[ranges > 0])
    if len(varying) > 1:
        wildest = np.argsort(-ranges)[: min(max(2, len(varying) // 100), len(varying) // 2)]
        erratic[wildest] = ranges[wildest] > max(
            _LEAST_RANGE, _OVER_TYPICAL * varying[(len(varying) - 1) // 2]
        )
    return erratic


def _scale_range(history: np.ndarray, block: int) -> np.ndarray:
    """[n]: the typical change in the roughest block over that in the second calmest; 0 for a constant."""
    changes = np.sort(observed_mean(np.abs(np.diff(history)).reshape(len(history), -1, block), 2), axis=1)
    second = np.count_nonzero(~np.isnan(changes), axis=1) > 3  # one calm block may be a holiday
    calm, roughest = changes[np.arange(len(history)), second.astype(int)], filled(changes).max(axis=1)
    moving = observed_mean(np.where(changes > 0, changes, np.nan), 1)
    return filled(roughest / np.where(calm > 0, calm, _FLAT * moving))
