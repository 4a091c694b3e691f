"""Any grid as a clean Dataset, with its axes and calendar."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.schema import Schema
from morrow._io.columns import is_number
from morrow._io.grids.arrays import axis_names, split_variables
from morrow._io.grids.axes import Axes, find_axes, find_time
from morrow._io.grids.files import opened, reading
from morrow._io.grids.lattice import from_lattice
from morrow._io.grids.times import regular, with_times
from morrow._io.options import ReadOptions
from morrow._io.tables import Table


@dataclass(frozen=True)
class Grid:
    dataset: xr.Dataset
    axes: Axes
    calendar: Calendar
    options: ReadOptions
    notes: list[Note]


@contextmanager
def read_grid(
    data: object, options: ReadOptions, schema: Schema | None = None, calendar: Calendar | None = None
) -> Iterator[Grid]:
    """`schema` and `calendar` are a fitted model's. Values can be read only within the `with` block."""
    notes: list[Note] = []
    if isinstance(data, Table):
        roles, calendar, notes = data.roles, calendar or data.calendar, list(data.notes)
        covariates = {"known": roles.known, "past": roles.past, "static": roles.static}
        options = ReadOptions(time=roles.time, target=roles.targets, **covariates)  # type: ignore[arg-type]
        timed = roles.targets + roles.known + roles.past
        data = from_lattice(data.frame, roles.time, roles.lattice or (), timed, roles.static)
    elif options.id:
        raise MorrowError("A grid's series are its cells, so it takes no --id. Leave that out.")
    with opened(data, options) as dataset:
        with reading():
            dataset, time = timed_dataset(dataset, options)
            if schema:
                options = replace(options, target=_variables_of(schema, dataset))
            axes = find_axes(dataset, time, options, notes)
            dataset, calendar = regular(dataset, time, replace(options, target=axes.targets), calendar, notes)
        yield Grid(dataset, axes, calendar, options, notes)


def timed_dataset(dataset: xr.Dataset, options: ReadOptions) -> tuple[xr.Dataset, str]:
    """`dataset` with the user's names and sentinels applied and real times; and its time dimension."""
    dataset = dataset.rename(
        {name: str(name) for name in (*dataset.variables, *dataset.dims) if name != str(name)}
    )
    if options.axes and dataset.data_vars:
        widest = max(dataset.data_vars.values(), key=lambda variable: variable.ndim)
        if not set(widest.dims) <= {name.strip() for given in options.axes for name in given.split(",")}:
            names = zip(widest.dims, axis_names(options, widest.shape), strict=True)
            dataset = dataset.rename({old: new for old, new in names if old != new})
    dataset = split_variables(dataset)
    time = find_time(dataset, options)
    dataset = with_times(dataset, time, options)
    if options.na_values:
        dataset = dataset.assign(
            {name: _masked(field, options.na_values) for name, field in dataset.items() if time in field.dims}
        )
    return dataset, time


def _masked(field: xr.DataArray, sentinels: tuple[str, ...]) -> xr.DataArray:
    if not is_number(field.dtype):
        return field
    try:
        numbers = np.array(sentinels, float).astype(field.dtype if field.dtype.kind == "f" else float)
    except ValueError:
        raise MorrowError(f"A grid holds numbers, so --na-values must be numbers; got {sentinels}.") from None
    return field.where(~field.isin(numbers))


def _variables_of(schema: Schema, dataset: xr.Dataset) -> tuple[str, ...]:
    """The variables behind a model's targets, some of which may be levels such as "t[850]"."""
    return tuple(dict.fromkeys(name if name in dataset else name.split("[")[0] for name in schema.targets))
