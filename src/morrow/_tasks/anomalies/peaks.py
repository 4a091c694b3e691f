"""How far a row stands out of a plot of its series: beyond the earlier peaks, by the gaps between those.

It needs no forecast. So it catches what a forecast follows too well to be surprised by, such as a slow climb,
and a burst that no forecast foresees counts for nothing once the series has had a few like it.
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from morrow._core.arrays import filled, picked, ratio

# These were chosen on the simulated series of benchmarks/incidents.py.
_MEAN_ROWS, _HELD_ROWS, _JUMP_ROWS = 16, 12, 8
_SHORTEST_STRETCH, _LONGEST_STRETCH, _GROWTH = 8, 128, 24
_REMEMBERED = 160  # stretches, or some 20,000 rows
_HIGH, _USUAL = 4, 15  # ranks from 0, so that a few earlier incidents move neither
_LEAST_GAP = 0.06  # of the range
_TRUSTED = 1500  # rows; in fewer, chance alone passes the earlier peaks too often
_MOST = 1000.0


def prominence(values: np.ndarray) -> np.ndarray:
    """[series, rows]; 0 for a row that is missing, or like many before it."""
    starts = _stretches(values.shape[1])
    stretch = starts.searchsorted(np.arange(values.shape[1]), side="right") - 1
    upper, lower = (_earlier_peaks(side * values, starts) for side in (1, -1))
    least = _LEAST_GAP * (upper[1] + lower[1]) + 1e-6 * np.abs(upper[1]) + 1e-30
    jumps = np.abs(np.diff(values, prepend=np.nan))
    grain = filled(-_earlier_peaks(np.where(jumps > 0, -jumps, np.nan), starts)[0])  # a count's peaks tie

    def excess(measure: np.ndarray, least: np.ndarray = least) -> np.ndarray:
        highest, high, usual = _earlier_peaks(measure, starts)
        beyond = sum((measure - peak[:, stretch]).clip(0) for peak in (high, highest))
        return filled(ratio(beyond, (high - usual + least)[:, stretch])).clip(0, _MOST)

    single = np.maximum(least, grain)
    ups, downs = (
        [excess(x, single), excess(_running("mean", x, _MEAN_ROWS)), excess(_running("min", x, _HELD_ROWS))]
        for x in (values, -values)
    )
    found = [*np.maximum(ups, downs), excess(jumps, single), excess(_running("mean", jumps, _JUMP_ROWS))]
    return np.asarray(
        np.linalg.norm(found, axis=0) * (np.isfinite(values).cumsum(axis=1) / _TRUSTED).clip(0, 1)
    )


def _running(statistic: str, values: np.ndarray, rows: int) -> np.ndarray:
    windows = pd.DataFrame(values.T).rolling(rows, min_periods=rows // 2 + 1)
    return np.asarray(windows.agg(statistic).to_numpy().T + 0 * values)


def _stretches(rows: int) -> np.ndarray:
    """Where each starts. A stretch gives one peak, so a long incident counts as few. They lengthen."""
    starts = [0]
    while starts[-1] < rows:
        starts.append(starts[-1] + min(max(starts[-1] // _GROWTH, _SHORTEST_STRETCH), _LONGEST_STRETCH))
    return np.array(starts[:-1])


def _earlier_peaks(measure: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """[3, series, stretches]: of the stretches before each, the highest peak, a high one and a usual one."""
    width = min(len(starts), _REMEMBERED)
    peaks = np.pad(np.fmax.reduceat(measure, starts, axis=1), [(0, 0), (width, 0)], constant_values=np.nan)
    ranked = -np.sort(sliding_window_view(-peaks[:, :-1], width, axis=1)).reshape(-1, width)
    known = np.isfinite(ranked).sum(axis=1, keepdims=True)
    chosen = picked(ranked, np.minimum([0, _HIGH, _USUAL], (known - 1) * [0, _HIGH, _USUAL] // _USUAL))
    return np.asarray(chosen.T.reshape(3, len(measure), -1))
