"""Which periods the data cover only in part, when rows or frames are merged into longer steps.

Four days of March are no month. Times here are *readings* of the periods' clock.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy

from morrow._core.calendar import Calendar
from morrow._core.calendar.inference import infer_calendar
from morrow._core.messages import MorrowError, Note

_CHANCE = 0.02  # a silence that is less likely than this means that nothing was being recorded
_STEADY = 0.9  # a series that has this share of its rows is meant to have all of them
_HOLIDAY_SHARE = 0.05  # of a period, which such a series may lack at an edge: a month's last trading day
_FEWEST_ROWS = 4  # fewer say nothing about how often a series has one


@dataclass(frozen=True)
class Periods:
    """The steps of `calendar`, into which rows are merged with the aggregation `how`.

    Attributes:
        rows: The calendar that the rows keep; None for events that keep none.
        unfinished: The ticks of the first and the last period, if the data as a whole cover only a part.
    """

    calendar: Calendar
    how: str
    rows: Calendar | None
    unfinished: tuple[int, ...] = ()

    @staticmethod
    def of(calendar: Calendar, how: str, readings: np.ndarray, latest: np.ndarray | None = None) -> "Periods":
        """`readings` are sorted and distinct. If they are thinned, `latest` are the newest of them all."""
        wall = replace(calendar.clock, zone=None, local=False)
        try:
            rows = infer_calendar(wall.times(readings if latest is None else latest))[0]
        except MorrowError:
            rows = None
        periods = Periods(calendar, how, rows)
        ticks, cut = periods.edges(readings, np.array([0, len(readings)]), fewest=2)
        return replace(periods, unfinished=tuple(np.unique(ticks[cut]).tolist()))

    def edges(
        self, readings: np.ndarray, bounds: np.ndarray, fewest: int = _FEWEST_ROWS
    ) -> tuple[np.ndarray, np.ndarray]:
        """[2, series] twice: the tick of each series' first and last period, and whether it is unfinished.

        Series s has the sorted, distinct `readings[bounds[s]:bounds[s + 1]]`, and at least one.
        """
        ticks, counts = self._floor(readings), np.diff(bounds)
        heads = np.union1d(bounds[:-1], np.flatnonzero(np.diff(ticks)) + 1)  # of each series' periods
        tails, runs = np.append(heads[1:], len(readings)) - 1, np.searchsorted(heads, bounds)
        opens, closes = self._beginnings(ticks[heads]), self._beginnings(ticks[heads] + 1)
        firsts, lasts = readings[heads], readings[tails]
        if self.rows:  # count in the rows' steps, so that closed days are no silence
            opens, closes, lasts = (_first_from(self.rows, at) for at in (opens, closes, lasts))
            firsts = _first_from(self.rows, firsts + 1) - 1
        edges = np.stack([runs[:-1], runs[1:] - 1])
        gaps = np.maximum(lasts[edges[1]] - firsts[edges[0]], 1) / np.maximum(counts - 1, 1)
        cut = np.stack(
            [
                silences[edge] > self._allowed(_others(silences, edge, runs), gaps, (closes - opens)[edge])
                for silences, edge in zip((firsts - opens, closes - 1 - lasts), edges, strict=True)
            ]
        )
        # A period's first value is final as soon as there is one, and its last needs none before it.
        matters = np.array([[self.how != "last"], [self.how != "first"]])
        return ticks[heads][edges], cut & matters & (counts >= fewest)

    def note(self, ticks: np.ndarray) -> Note:
        """That the unfinished periods `ticks` are left out."""
        first, *others = (
            str(time).removesuffix(" 00:00:00") for time in self.calendar.times(np.unique(ticks))
        )
        if not others:
            return Note(f"The period of {first} is unfinished, and is left out.", "aggregate")
        dates = f"{first} and {others[0]}" if len(others) == 1 else f"{first}, …, {others[-1]}"
        return Note(f"Unfinished first or last periods are left out: {dates}.", "aggregate")

    def none_finished(self) -> MorrowError:
        return MorrowError(
            f"The data do not fill one whole period when they are merged {self.calendar.describe()}.",
            mend="Give more of them, or a shorter step with --freq.",
            options=["freq"],
        )

    def _allowed(self, others: SeriesGroupBy, gaps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """[series]: the longest silence at the edge of a period that nights, holidays or chance explain.

        `others` are the silences of each series' other periods, and `gaps` its mean distance between rows.
        """
        if not self.rows:
            return np.maximum(others.quantile(0.95).fillna(0).to_numpy() + gaps, -np.log(_CHANCE) * gaps)
        filled = np.minimum(1 / gaps, 1 - 1e-12)
        by_chance = np.log(_CHANCE) / np.log1p(-filled)
        at_most = np.where(filled > _STEADY, _HOLIDAY_SHARE * lengths, np.inf)
        return np.minimum(by_chance, at_most) + others.median().fillna(0).clip(0).to_numpy()

    def _floor(self, readings: np.ndarray) -> np.ndarray:
        return self.calendar.rule.floor(readings, self.calendar.clock)

    def _beginnings(self, ticks: np.ndarray) -> np.ndarray:
        """The first reading of each period. A stamp may lie anywhere in its period, so this bisects."""
        rule, clock = self.calendar.rule, self.calendar.clock
        distinct, inverse = np.unique(ticks, return_inverse=True)
        before, within = rule.stamps(distinct - 1, clock), rule.stamps(distinct, clock)
        while (within - before > 1).any():
            middle = (before + within) // 2
            inside = self._floor(middle) >= distinct
            before, within = np.where(inside, before, middle), np.where(inside, middle, within)
        return within[inverse]


def finished_frames(times: pd.Index, calendar: Calendar, how: str, notes: list[Note]) -> np.ndarray:
    """[times]: False for those in an unfinished first or last period of `calendar`, which is noted."""
    periods = Periods.of(calendar, how, np.unique(calendar.clock.read(times)))
    finished = ~np.isin(calendar.floor(times), periods.unfinished)
    if not finished.any():
        raise periods.none_finished()
    if periods.unfinished:
        notes.append(periods.note(np.array(periods.unfinished)))
    return finished


def _first_from(calendar: Calendar, readings: np.ndarray) -> np.ndarray:
    """The tick of the first stamp at or after each reading."""
    ticks = calendar.rule.floor(readings, calendar.clock)
    return ticks + (calendar.rule.stamps(ticks, calendar.clock) < readings)


def _others(silences: np.ndarray, edge: np.ndarray, runs: np.ndarray) -> SeriesGroupBy:
    """`silences` without those at `edge`, by series. Series s has those from `runs[s]` to `runs[s + 1]`."""
    others = silences.astype(float)
    others[edge] = np.nan
    return pd.Series(others).groupby(np.repeat(np.arange(len(edge)), np.diff(runs)))
