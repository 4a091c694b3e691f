"""Events with a time and a place, counted or summed into the cells of a grid."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.calendar import Calendar
from morrow._core.calendar.inference import infer_calendar
from morrow._core.calendar.periods import Periods, scale_sum
from morrow._core.messages import MorrowError, Note, unknown
from morrow._core.options import ReadOptions
from morrow._io.columns import encode, is_number
from morrow._tables import read_rows, words
from morrow._tables.strays import find_stray_runs

MAX_VALUES = 500_000_000
_METRES_PER_DEGREE = 111_195  # of latitude, on a sphere of the Earth's mean radius
_METRES = {"m": 1.0, "km": 1000.0, "mi": 1609.344, "ft": 0.3048}
_TAIL = 0.005


def grid_events(
    data: object,
    options: ReadOptions | None = None,
    *,
    cell: str | float = "500m",
    freq: str = "30min",
    latitude: str | None = None,
    longitude: str | None = None,
    value: str | None = None,
    box: Sequence[float] | str | None = None,
) -> tuple[xr.Dataset, list[Note]]:
    """The `count` of events, or the sum of their `value`, by time, latitude and longitude.

    `cell` is a length, or a number of degrees. `box` is south, west, north, east.
    """
    rows = read_rows(data, replace(options or ReadOptions(), freq=None))
    notes = list(rows.notes)
    frame = rows.frame.sort_values(rows.time, kind="stable")
    frame = frame[~find_stray_runs(pd.Index(frame[rows.time]), np.array([0, len(frame)]), notes)]
    names = [_place_column(frame, latitude, "latitude"), _place_column(frame, longitude, "longitude")]
    notes.append(Note(f"Events are placed by {words.listed(names)}.", "latitude"))
    places = np.stack([encode(frame[name], name, {}, notes) for name in names]).astype(float)
    located = (np.abs(places[0]) <= 90) & (np.abs(places[1]) <= 360)
    if not located.any():
        raise MorrowError(
            f"No row has {words.listed(names)} in degrees. Convert them, or name other columns."
        )
    low, high = _given_box(box) if box is not None else np.transpose([_extent(x[located]) for x in places])
    size = _cell_degrees(cell, (low[0] + high[0]) / 2)
    shape = np.maximum(np.ceil((high - low) / size - 1e-9), 1)
    if box is None:
        low, high = (low + high - shape * size) / 2 - 1e-12, (low + high + shape * size) / 2 + 1e-12
    inside = located & ((places >= low[:, None]) & (places <= high[:, None])).all(axis=0)
    if not inside.any():
        raise MorrowError("No event lies in the box. Give --box as south,west,north,east in degrees.")

    times = pd.Index(frame[rows.time])  # those outside the box too show when the feed was running
    calendar, _ = infer_calendar(times, freq=freq)
    ticks = calendar.floor(times)
    _check_size((int(np.ptp(ticks)) + 1, int(shape[0]), int(shape[1])), times)
    stamps, frames = _frames(calendar, times, ticks)
    dims = (len(stamps), int(shape[0]), int(shape[1]))
    cells = np.minimum((places[:, inside] - low[:, None]) // size[:, None], shape[:, None] - 1).astype(int)
    amounts = None if value is None else _amounts(frame, value, notes)[inside]
    totals = _sum_cells(np.ravel_multi_index((frames[inside], *cells), dims), amounts, dims)
    totals, stamps = _keep_whole_frames(totals, stamps, calendar, times, notes)

    coords = {
        "time": stamps,
        "latitude": _centres("latitude", low[0], size[0], dims[1]),
        "longitude": _centres("longitude", low[1], size[1], dims[2]),
    }
    meaning = {
        "long_name": "number of events" if value is None else f"sum of {value}",
        "cell_methods": "time: sum",
    }
    dataset = xr.Dataset(
        {value or "count": (tuple(coords), totals, meaning)}, coords, {"Conventions": "CF-1.8"}
    )
    notes.append(
        Note(
            f"{dims[1]} × {dims[2]} cells cover latitudes {low[0]:.4f} to {high[0]:.4f} and longitudes "
            f"{low[1]:.4f} to {high[1]:.4f}. {(located & ~inside).sum():,} of {len(frame):,} events "
            "fell outside.",
            "box",
        )
    )
    if not located.all():
        notes.append(Note(f"{(~located).sum():,} event(s) with no valid place are left out.", warning=True))
    return dataset, notes


def _sum_cells(cells: np.ndarray, amounts: np.ndarray | None, dims: tuple[int, int, int]) -> np.ndarray:
    """The number of events in each of the flat `cells`, or the sum of their `amounts`, shaped as `dims`."""
    groups = pd.Series(np.ones(len(cells), np.float32) if amounts is None else amounts).groupby(cells)
    sums = scale_sum(groups.sum(), groups.count(), groups.size())
    totals = np.zeros(math.prod(dims), np.float32 if amounts is None else np.float64)
    totals[sums.index] = sums
    return totals.reshape(dims)


def _keep_whole_frames(
    totals: np.ndarray, stamps: pd.Index, calendar: Calendar, times: pd.Index, notes: list[Note]
) -> tuple[np.ndarray, pd.Index]:
    """The frames and their stamps, with NaN for an outage, and less an unfinished first or last frame."""
    readings = np.unique(calendar.clock.read(times))
    periods = Periods.of(calendar, "sum", readings, np.array([readings[:1], readings[-1:], [len(times)]]))
    ticks = calendar.floor(stamps)
    finished = np.flatnonzero(~np.isin(ticks, periods.unfinished))
    if not len(finished):
        raise periods.none_finished()
    if periods.unfinished:
        notes.append(replace(periods.note(np.array(periods.unfinished)), option="freq"))
    if (silent := periods.find_outages(ticks)).any():
        totals[silent] = np.nan
        text = f"The events stop everywhere in {silent.sum():,} frame(s), the first at {stamps[silent][0]}."
        notes.append(Note(f"{text} Those frames are missing, and not zero."))
    kept = slice(finished[0], finished[-1] + 1)
    return totals[kept], stamps[kept]


def _frames(calendar: Calendar, times: pd.Index, ticks: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """The stamp of each frame, and the frame of each event. An hour that the clocks repeat has two."""
    if not calendar.slack:
        return calendar.times(np.arange(ticks.min(), ticks.max() + 1)), ticks - ticks.min()
    stamps = calendar.ahead(ticks.min(keepdims=True), int(np.ptp(ticks)) + 1 + calendar.slack)[1]
    frames = np.searchsorted(stamps.as_unit("ns").asi8, times.as_unit("ns").asi8, side="right") - 1
    return stamps[frames.min() : frames.max() + 1], frames - frames.min()


def _place_column(frame: pd.DataFrame, given: str | None, kind: str) -> str:
    if given is not None:
        if given not in frame:
            raise unknown("column", given, frame.columns)
        return given
    spellings = words.LATITUDE if kind == "latitude" else words.LONGITUDE
    numeric = [name for name in frame.columns if is_number(frame[name].dtype)]
    found = [name for name in numeric if words.mentions(name, spellings)]
    found = found or [name for name in numeric if name.lower() == ("y" if kind == "latitude" else "x")]
    if len(found) != 1:
        among = words.listed(found or list(frame.columns))
        raise MorrowError(f"It is unclear which of {among} is the {kind}. Name it with --{kind}.")
    return found[0]


def _extent(values: np.ndarray) -> tuple[float, float]:
    """The range of the bulk of `values`. A tail is kept whole if it ends nearby, and cut if it trails on."""
    inner = np.quantile(values, [0.1, 0.9], method="nearest")
    reach = 10 * max(np.ptp(inner), 0.01)
    near = values[(values >= inner[0] - reach) & (values <= inner[1] + reach)]
    low, high = np.quantile(near, [_TAIL, 1 - _TAIL], method="nearest")
    margin = max(high - low, 0.01) / 2

    def stretch(beyond: np.ndarray) -> float:
        trails_on = ((beyond > margin) & (beyond <= 2 * margin)).sum() > 2
        return 0.0 if trails_on else float(beyond[beyond <= margin].max())

    return low - stretch(low - near), high + stretch(near - high)


def _given_box(box: Sequence[float] | str) -> np.ndarray:
    try:
        corners = np.array(box.split(",") if isinstance(box, str) else box, float).reshape(2, 2)
        if (corners[0] < corners[1]).all() and (np.abs(corners) <= [90, 360]).all():
            return corners
    except ValueError:
        pass
    raise MorrowError(
        f"box must be south,west,north,east in degrees, such as 40.6,-74.1,40.9,-73.7; got {box!r}."
    )


def _cell_degrees(cell: str | float, latitude: float) -> np.ndarray:
    """A cell's height and width."""
    parts = re.fullmatch(r"\s*(\d*\.?\d+)\s*(m|km|mi|ft|deg|degrees?|°|)\s*", str(cell).lower())
    if not parts or not (amount := float(parts[1])) or (not parts[2] and amount > 10):
        raise MorrowError(f"Cannot read the cell size {cell!r}. Give a length such as 500m, 2km or 0.01deg.")
    if parts[2] not in _METRES:
        return np.array([amount, amount])
    height = amount * _METRES[parts[2]] / _METRES_PER_DEGREE
    return np.array([height, height / max(math.cos(math.radians(latitude)), 1e-3)])


def _check_size(dims: tuple[int, int, int], times: pd.Index) -> None:
    if math.prod(dims) > MAX_VALUES:
        raise MorrowError(
            f"{dims[1]:,} × {dims[2]:,} cells over {dims[0]:,} steps ({times.min()} to {times.max()}) "
            f"pass the limit of {MAX_VALUES:,} values. Choose a larger --cell or --freq, or a smaller --box."
        )


def _amounts(frame: pd.DataFrame, value: str, notes: list[Note]) -> np.ndarray:
    if value not in frame:
        raise unknown("column", value, frame.columns)
    if value in ("time", "latitude", "longitude"):
        raise MorrowError(
            f"{value!r} is the name of one of the grid's axes. Sum another column, or rename it."
        )
    return encode(frame[value], value, {}, notes).astype(float)


def _centres(name: str, low: float, size: float, count: int) -> xr.Variable:
    units = "degrees_north" if name == "latitude" else "degrees_east"
    return xr.Variable(name, low + size * (np.arange(count) + 0.5), {"standard_name": name, "units": units})
