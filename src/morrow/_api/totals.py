"""Which steps go into each total: blocks of a fixed size, or calendar periods."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from morrow._api.options import at_least, whole_number
from morrow._api.telling import tell
from morrow._core.calendar import Calendar
from morrow._core.calendar_inference import infer_calendar
from morrow._core.errors import MorrowError
from morrow._core.forecast import Forecast
from morrow._core.notes import Note
from morrow._core.windows import Windows
from morrow._io.source import Source
from morrow._tasks.sums import total
from morrow.models._shape import MAX_CONTEXT


@dataclass(frozen=True)
class _Blocks:
    """Block k sums rows `edges[k]:edges[k + 1]` of the forecast. The first began `begun` steps earlier."""

    edges: np.ndarray
    times: pd.Index
    begun: int = 0


def totals(
    source: Source,
    items: np.ndarray,
    forecast: Forecast,
    covariance: np.ndarray,
    horizon: int,
    size: int | str,
    levels: tuple[float, ...],
) -> Any:
    """The result for all channels of `items`, with a row for each block that the horizon completes."""
    panel, parts, order = source.panel, [], []
    for calendar, positions in source.layout.calendars(panel, items):
        for end in np.unique(panel.ends[items[positions]]):
            group = positions[panel.ends[items[positions]] == end]
            steps, times = source.layout.ahead(panel, items[group[:1]], np.array([end]), horizon + 1)
            blocks = _blocks(calendar, int(end), times, size)
            if left := horizon - blocks.edges[-1]:
                tell(
                    [Note(f"The last {left} steps do not complete a total, and are left out.", warning=True)]
                )
            rows = (group[:, None] * panel.channels + np.arange(panel.channels)).ravel()
            windows = Windows.at(panel, items[group], panel.lengths[items[group]])
            sums = _sums(forecast[rows][:, steps[0, :horizon]], windows, blocks, covariance).at(levels)
            stamps = blocks.times[np.tile(np.arange(len(blocks.times)), len(group))]
            parts.append(source.layout.arrange(panel, items[group], stamps, sums))
            order.append(np.repeat(rows, len(blocks.times)))
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts).iloc[np.argsort(np.concatenate(order), kind="stable")].reset_index(drop=True)


def count_totals(source: Source, horizon: int, size: int | str) -> int:
    """How many totals the first series gets. A `size` that gives none is refused."""
    end = source.panel.ends[:1]
    times = source.layout.ahead(source.panel, np.zeros(1, int), end, horizon + 1)[1]
    return len(_blocks(source.panel.calendar, int(end[0]), times, size).times)


def _sums(forecast: Forecast, windows: Windows, blocks: _Blocks, covariance: np.ndarray) -> Forecast:
    spans = pairwise(blocks.edges)
    sums = [total(forecast[:, start:stop], covariance, windows.never_negative()) for start, stop in spans]
    mean, quantiles = np.hstack([s.mean for s in sums]), np.hstack([s.quantiles for s in sums])
    if blocks.begun:
        observed = windows.history(blocks.begun)
        if gaps := int(np.isnan(observed[windows.age() > 0]).sum()):
            text = f"The first total lacks {gaps} past values of its period, which count as zero."
            tell([Note(f"{text} Give history that holds them, or fill it with impute.", warning=True)])
        mean[:, 0] += np.nansum(observed, axis=1)
        quantiles[:, 0] += np.nansum(observed, axis=1)[:, None]
    return Forecast(mean, quantiles, forecast.levels)


def _blocks(calendar: Calendar, end: int, times: pd.Index, size: int | str) -> _Blocks:
    """`times` run one step past the horizon, which shows whether its last period is complete."""
    horizon, steps = len(times) - 1, whole_number(size)
    if isinstance(steps, str):
        blocks = _periods(calendar, end, times, steps)
    else:
        at_least("total", steps, 1)
        edges = np.arange(0, horizon + 1, min(int(steps), horizon + 1))
        blocks = _Blocks(edges, times[edges[:-1]])
    if not len(blocks.times):
        raise MorrowError(f"A horizon of {horizon} steps completes no total of {size}. Fit a longer horizon.")
    return blocks


def _periods(calendar: Calendar, end: int, times: pd.Index, name: str) -> _Blocks:
    if not calendar.dated:
        raise MorrowError(f"total={name!r} needs dates, but time here is a count. Give a number of steps.")
    try:
        periods = infer_calendar(times, freq=name)[0]
    except MorrowError as error:
        raise MorrowError(
            f"total must be a number of steps, or a period such as W or MS; got {name!r}."
        ) from error
    ratio = (periods.step_seconds or 1) / (calendar.step_seconds or 1)
    if ratio < 1:
        raise MorrowError(
            f"total={name!r} is shorter than the data's step, {calendar.freq}. Choose a longer one."
        )
    period = periods.floor(times)
    earlier = calendar.times(np.arange(end - min(int(1.2 * ratio) + 2, MAX_CONTEXT), end))
    edges = np.concatenate([[0], np.flatnonzero(np.diff(period)) + 1])
    return _Blocks(edges, periods.times(period[edges[:-1]]), int((periods.floor(earlier) == period[0]).sum()))
