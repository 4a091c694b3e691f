"""A long table with latitude and longitude columns, as a Dataset."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from morrow._io.columns import float_type, is_number
from morrow._io.grids.arrays import check_size

_MAX_AXIS_GROWTH = 3


def from_lattice(
    frame: pd.DataFrame, time: str, space: Sequence[str], timed: Sequence[str], static: Sequence[str] = ()
) -> xr.Dataset:
    """The columns `timed` along time and `space`, and `static` along `space`. Absent cells are NaN."""
    moment, times = pd.factorize(frame[time], sort=True)
    positions, lines = zip(*(_axis(frame[name].to_numpy()) for name in space), strict=True)
    dims, index = (time, *space), (moment, *positions)
    shape = (len(times), *map(len, lines))
    check_size(8 * len(timed) * int(np.prod(shape, dtype=float)), int(frame.memory_usage().sum()))
    variables = {}
    for name in (*timed, *static):
        first, column = int(name in static), frame[name]
        values = np.full(
            shape[first:], np.nan, float_type([column.dtype]) if is_number(column.dtype) else object
        )
        filled = column.notna().to_numpy()
        values[tuple(part[filled] for part in index[first:])] = column.to_numpy()[filled]
        variables[name] = (dims[first:], values)
    return xr.Dataset(variables, dict(zip(dims, (pd.Index(times, name=time), *lines), strict=True)))


def _axis(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position on its ascending axis, which keeps evenly spaced lines that have no rows."""
    positions, line = pd.factorize(values, sort=True)
    if len(line) < 3:
        return positions, line
    places = np.concatenate([[0], np.cumsum(np.round(np.diff(line) / np.diff(line).min()))]).astype(int)
    if places[-1] >= _MAX_AXIS_GROWTH * len(line):
        return positions, line
    return places[positions], np.interp(np.arange(places[-1] + 1), places, line).astype(line.dtype)
