"""Which stored row each row of the data takes, and where each item's history ends."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.calendar_anchors import Placement, place
from morrow._core.calendar_inference import check_span
from morrow._core.errors import MorrowError
from morrow._core.notes import Note

_MOST_STRAYS = 0.25


@dataclass(frozen=True)
class Spans:
    """The data's rows `kept` go to the panel's `rows`. The rest is as in Panel."""

    kept: np.ndarray | slice
    rows: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


@dataclass
class Placer:
    """Puts series on a calendar, all at once or a few at a time, and then says what did not fit."""

    calendar: Calendar
    rows: int = 0
    moved: int = 0
    strays: int = 0
    example: object = None

    def place(self, times: pd.Index, bounds: np.ndarray) -> Placement:
        """The series lie end to end, series s in `times[bounds[s]:bounds[s + 1]]`."""
        placed = place(self.calendar, self.calendar.clock.read(times), bounds)
        self.rows, self.moved = self.rows + len(times), self.moved + int(np.count_nonzero(placed.which))
        if placed.on_calendar.all():
            return placed
        self.example = self.example if self.strays else times[~placed.on_calendar][0]
        self.strays += int((~placed.on_calendar).sum())
        homeless = ~np.logical_or.reduceat(
            placed.on_calendar, bounds[:-1]
        )  # these keep what little they have
        return replace(placed, on_calendar=placed.on_calendar | np.repeat(homeless, np.diff(bounds)))

    def report(self, series: int, notes: list[Note]) -> None:
        """Say that some rows are left out, or refuse if they are too many to be accidents."""
        if series > 1 and self.moved:
            notes.append(
                Note(f"{self.moved:,} series keep the same step at other times; each continues its own.")
            )
        if self.strays > max(1, _MOST_STRAYS * self.rows):
            raise MorrowError(
                f"The data should come {self.calendar.describe()}, but {self.strays:,} of {self.rows:,} rows "
                f"fall between those steps, such as {self.example}. Combine the rows of each step with "
                "--aggregate, or change --freq."
            )
        if self.strays:
            text = f"{self.strays:,} row(s) fall between the steps and are left out, such as {self.example}."
            notes.append(Note(text, "freq", warning=True))


def place_rows(calendar: Calendar, times: pd.Index, bounds: np.ndarray, notes: list[Note]) -> Placement:
    """`Placer.place` for all series at once."""
    placer = Placer(calendar)
    placed = placer.place(times, bounds)
    placer.report(len(bounds) - 1, notes)
    return placed


def check_same_step(calendar: Calendar, placed: Placement, bounds: np.ndarray) -> None:
    """Refuse data that fit a model's calendar only because they come at a multiple of its step."""
    gaps = np.delete(np.diff(placed.ticks), bounds[1:-1] - 1)
    if len(gaps) >= 3 and gaps.min() > 1 and np.median(gaps) < 1.15 * gaps.min():
        raise MorrowError(
            f"The model was fitted on data that come {calendar.describe()}, but these rows are "
            f"{gaps.min():,} such steps apart. Give data with the model's step, or fit a new model."
        )


def find_spans(
    calendar: Calendar, placed: Placement, bounds: np.ndarray, observed: np.ndarray | None
) -> Spans:
    """`observed` marks the rows that have a target. If given, the rows after the last are the future."""
    kept: np.ndarray | slice = slice(None)
    if not placed.on_calendar.all():
        kept = np.flatnonzero(placed.on_calendar)
        bounds = np.searchsorted(kept, bounds)
    ticks, sizes = placed.ticks[kept], np.diff(bounds)
    starts, lasts = np.minimum.reduceat(ticks, bounds[:-1]), np.maximum.reduceat(ticks, bounds[:-1])
    check_span(calendar, starts, lasts, len(ticks))
    steps = ticks - np.repeat(starts, sizes)
    stored = lengths = lasts - starts + 1
    if observed is not None:
        lengths = np.maximum.reduceat(np.where(observed[kept], steps + 1, 0), bounds[:-1])
        item = np.repeat(np.arange(len(sizes)), sizes)
        stored = _unbroken(calendar, starts, lengths, stored, item, steps)
        if not (inside := steps < stored[item]).all():
            kept, steps = np.arange(len(observed))[kept][inside], steps[inside]
            sizes = np.bincount(item[inside], minlength=len(sizes))
    offsets = np.concatenate([[0], np.cumsum(stored)])
    return Spans(kept, np.repeat(offsets[:-1], sizes) + steps, offsets, starts, lengths)


def _unbroken(
    calendar: Calendar,
    starts: np.ndarray,
    lengths: np.ndarray,
    stored: np.ndarray,
    item: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Each item's rows up to the first absent future one, so that a stored future row is never a gap."""
    bounds = np.concatenate([[0], np.cumsum(stored - lengths)])
    absent, future = np.ones(bounds[-1], bool), steps >= lengths[item]
    absent[(bounds[:-1] - lengths)[item[future]] + steps[future]] = False
    holes = np.flatnonzero(absent)
    owner = np.searchsorted(bounds, holes, side="right") - 1
    step = holes - bounds[owner] + lengths[owner]
    real = is_real(calendar, starts[owner] + step)
    stored = stored.copy()
    np.minimum.at(stored, owner[real], step[real])
    return stored


def is_real(calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """False for the ticks that daylight saving skips."""
    return calendar.floor(calendar.times(ticks)) == ticks if calendar.slack else np.ones(len(ticks), bool)
