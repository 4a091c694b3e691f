"""The way in: any table or grid as clean data, or as a Panel and the layout of its results.

Grid code is imported on demand, since xarray takes longer to load than a small table does.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.schema import Schema
from morrow._io.future import as_predicted, read_plan, with_future
from morrow._io.grids import is_grid
from morrow._io.holiday_flags import with_holidays
from morrow._io.layout import Layout, Source
from morrow._io.options import ReadOptions
from morrow._io.parquet.files import find_files
from morrow._io.parquet.panel import streamed_source
from morrow._io.plans import supplied
from morrow._io.summary import summary
from morrow._io.table_layout import TableLayout
from morrow._io.table_panel import table_schema, table_source
from morrow._io.tables import Table, read_table

__all__ = [
    "Layout",
    "Source",
    "as_predicted",
    "load",
    "load_like",
    "read",
    "read_plan",
    "restore_layout",
    "summary",
    "with_future",
]


def read(data: object, options: ReadOptions) -> tuple[Any, list[Note]]:
    """A clean pandas frame or, for a grid, an xarray Dataset."""
    table = None if is_grid(data) else whole_table(data, options)
    if table and not table.roles.lattice:
        return table.frame, list(table.notes)
    from morrow._io.grids.files import reading
    from morrow._io.grids.reading import read_grid

    with read_grid(table or data, options) as grid, reading():
        return grid.dataset.compute(), grid.notes


def load(data: object, options: ReadOptions, holidays: str | None = None) -> Source:
    return with_holidays(_load(data, options, None, None), holidays, options)


def load_like(data: object, panel: Panel, layout: Layout, options: ReadOptions) -> Source:
    """Other history for a model that was fitted on `panel`, with its roles, categories and calendar."""
    options, schema = fitted_roles(data, panel, options)
    source = _load(data, options, schema, panel.calendar)
    if isinstance(source.layout, TableLayout) != isinstance(layout, TableLayout):
        raise MorrowError("The model was fitted on a grid, but this is a table. Give a grid like it.")
    return with_holidays(source, panel.schema.holidays, options)


def restore_layout(saved: dict[str, Any], arrays: dict[str, np.ndarray]) -> Layout:
    """The inverse of `Layout.to_saved`."""
    try:
        if saved["kind"] == "table":
            return TableLayout.from_saved(saved, arrays)
        from morrow._io.grids.layout import GridLayout

        return GridLayout.from_saved(saved, arrays)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise MorrowError(
            f"The saved ids or coordinates are damaged ({error}). Fit the model again."
        ) from error


def fitted_roles(data: object, panel: Panel, options: ReadOptions) -> tuple[ReadOptions, Schema]:
    """The options and the schema that give `data` the roles of `panel`."""
    schema = replace(panel.schema, known=supplied(panel.schema), holidays=None)
    roles: dict[str, Any] = {"known": schema.known, "past": schema.past, "static": schema.static}
    if not panel.grid:
        if is_grid(data):
            raise MorrowError("The model was fitted on a table, but this is a grid. Give a table like it.")
        roles |= {"id": schema.ids, "time": schema.time, "target": schema.targets}
    return replace(options, **roles), schema


def whole_table(data: object, options: ReadOptions, calendar: Calendar | None = None) -> Table:
    files = find_files(data)
    return read_table(files.whole() if files else data, options, calendar=calendar)


def _load(data: object, options: ReadOptions, schema: Schema | None, calendar: Calendar | None) -> Source:
    files = None if is_grid(data) else find_files(data)
    if files and files.is_large and (source := streamed_source(files, options, schema, calendar)):
        return source
    table = (
        None if is_grid(data) else read_table(files.whole() if files else data, options, calendar=calendar)
    )
    if table and not table.roles.lattice:
        return table_source(data, table, schema or table_schema(table), calendar)
    from morrow._io.grids.panel import grid_source
    from morrow._io.grids.reading import read_grid

    with read_grid(table or data, options, schema, calendar) as grid:
        return grid_source(grid, schema)
