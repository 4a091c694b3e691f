"""A grid's known covariates for times to come, from another grid or from a table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.columns import encode_all
from morrow._io.grids import is_grid
from morrow._io.grids.files import opened, reading
from morrow._io.grids.lattice import from_lattice
from morrow._io.grids.layout import GridLayout
from morrow._io.grids.panel import stack
from morrow._io.grids.reading import clean_dataset
from morrow._io.layout import Source
from morrow._io.options import ReadOptions
from morrow._io.plans import CUTOFF, Plan, check_supplied, read_plan_rows, supplied


def read_grid_plan(source: Source, future: object, options: ReadOptions, notes: list[Note]) -> Plan:
    layout, schema = source.layout, source.panel.schema
    assert isinstance(layout, GridLayout)
    space = layout.axes.space
    if is_grid(future):
        with opened(future, options) as files, reading("future"):
            own = options if options.time in files[0].dims else replace(options, time=None)
            dataset, time = clean_dataset(files, own, [])
            check_supplied(schema, [str(name) for name in dataset.variables])
            cutoffs = dataset.indexes.get(CUTOFF)
            parts = (
                [dataset] if cutoffs is None else [dataset.isel({CUTOFF: at}) for at in range(len(cutoffs))]
            )
            return _joined([_plan(source, layout, part, time, notes) for part in parts], cutoffs)
    rows, cutoffs = read_plan_rows(future, options, notes)
    frame, names = rows.frame, supplied(schema)
    check_supplied(schema, frame.columns)
    if not space or not all(name in frame for name in space):
        return Plan(
            pd.Index(frame[rows.time]),
            encode_all(frame, names, schema.categories, notes)[:, None],
            cutoffs=cutoffs,
        )
    codes, cutoffs = (np.zeros(len(frame)), None) if cutoffs is None else pd.factorize(cutoffs)
    grids = [from_lattice(part, rows.time, space, names) for _, part in frame.groupby(codes)]
    return _joined([_plan(source, layout, grid, rows.time, notes) for grid in grids], cutoffs)


def _plan(source: Source, layout: GridLayout, dataset: xr.Dataset, time: str, notes: list[Note]) -> Plan:
    schema, template = source.panel.schema, layout.template
    for name in (name for name in layout.axes.space if name in dataset.dims):
        ours, theirs = template[name].values, dataset[name].values
        if ours.dtype.kind == "f":  # coordinates pass through float32 and text
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        places = pd.Index(theirs).get_indexer(pd.Index(ours))
        if (places < 0).any():
            raise MorrowError(
                f"future has nothing at {name} {ours[places < 0][0]}. Give it on the same grid."
            )
        dataset = dataset.isel({name: places})
    names, sites = supplied(schema), source.panel.targets.shape[1]
    dataset = dataset.assign_coords({name: template[name].values for name in layout.axes.space})
    values = stack(dataset, replace(layout.axes, time=time), names, schema.categories, notes)
    if values.shape[1:] not in ((1, len(names)), (sites, len(names))):
        raise MorrowError("future has axes that the history lacks. Give it on the same grid.")
    return Plan(dataset.indexes[time], values)


def _joined(plans: list[Plan], cutoffs: pd.Index | None) -> Plan:
    if cutoffs is None:
        return plans[0]
    times = plans[0].times.append([plan.times for plan in plans[1:]])
    values = np.concatenate([plan.values for plan in plans])
    return Plan(times, values, cutoffs=cutoffs.repeat([len(plan.times) for plan in plans]))
