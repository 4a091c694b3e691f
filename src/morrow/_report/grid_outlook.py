"""What to draw of a grid's forecast, or of a grid alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.errors import MorrowError
from morrow._core.windows import Windows
from morrow._io.grids.axes import Axes, find_axes, find_time
from morrow._io.grids.layout import QUANTILE, GridLayout
from morrow._io.grids.times import in_own_zone
from morrow._io.layout import Source, free_name
from morrow._io.options import ReadOptions
from morrow._report.maps import MOST_FIELDS, Maps, by_site, fields, with_units
from morrow._report.outlook import Outlook, forecast_trace, named, totals_remark, typical_size
from morrow._report.traces import Fan, Total, largest
from morrow._report.words import series_names

_MOST_CELLS = 4


def grid_outlook(grid: xr.Dataset, source: Source | None, total: Total, wanted: Sequence[Any]) -> Outlook:
    """Maps of the first variables, and the cells where each is largest."""
    grid = in_own_zone(grid)
    axes = source.layout.axes if source and isinstance(source.layout, GridLayout) else grid_axes(grid)
    variables = list(fields(grid, axes))
    keys = pd.DataFrame([(label, name) for label, name, _ in variables])
    chosen = named(keys, wanted) if wanted else np.arange(min(len(keys), MOST_FIELDS))
    times, maps, traces = grid.indexes[axes.time], [], []
    for variable in chosen:
        label, name, where = variables[variable]
        values = by_site(grid[name].isel(where), axes)
        layers = {"Observed": values}
        if QUANTILE in grid[name].dims:
            quantiles = dict(zip(grid[QUANTILE].values.tolist(), values, strict=True))
            mean = by_site(grid[_mean_name(grid, name, axes)].isel(where), axes)
            layers = _layers(mean, quantiles)
            for site in largest(typical_size(mean, 0), max(1, _MOST_CELLS // len(chosen))):
                fan = Fan.of(
                    times, mean[:, site], {level: each[:, site] for level, each in quantiles.items()}
                )
                channel = site * len(variables) + variable
                end = Windows.last(source.panel)[channel : channel + 1] if source else None
                cell = _cell_name(grid, axes, site, label, len(variables) > 1)
                traces.append(forecast_trace(cell, fan, source, end, total))
        if len(axes.space) == 2:
            maps.append(Maps.of(with_units(label, grid[name]), times, layers, grid, axes.space))
    if not maps and not traces:
        raise MorrowError("This Dataset is not a forecast and has no two axes of space, so it has no map.")
    return Outlook(traces, len(variables) * values.shape[-1], maps, totals_remark(source, total))


def grid_axes(grid: xr.Dataset) -> Axes:
    """Those of a forecast, whose targets are the variables with quantiles, or of any other grid."""
    targets = tuple(str(name) for name, field in grid.data_vars.items() if QUANTILE in field.dims)
    plain = grid.isel({QUANTILE: 0}, drop=True, missing_dims="ignore")
    options = ReadOptions(target=targets or None)
    return find_axes(plain, find_time(plain, options), options, [])


def _mean_name(grid: xr.Dataset, name: str, axes: Axes) -> str:
    mean = free_name(f"{name}_mean", axes.targets)
    if mean not in grid:
        raise MorrowError(
            f"The forecast lacks {mean!r}. Give the whole Dataset, and choose with series={name!r}."
        )
    return mean


def _layers(mean: np.ndarray, quantiles: dict[float, np.ndarray]) -> dict[str, np.ndarray]:
    low, high = min(quantiles), max(quantiles)
    if not low < 0.5 < high:
        return {"Mean": mean}
    return {f"Low ({low:g})": quantiles[low], "Mean": mean, f"High ({high:g})": quantiles[high]}


def _cell_name(grid: xr.Dataset, axes: Axes, site: int, label: str, several: bool) -> str:
    place = np.unravel_index(site, [grid.sizes[dim] for dim in axes.space]) if axes.space else ()
    keys = {dim: grid[dim].values[[at]] for dim, at in zip(axes.space, place, strict=True)}
    return series_names(pd.DataFrame(keys | {"variable": [label]}), variable=several, grid=True)[0]
