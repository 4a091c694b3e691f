"""A grid's fields as maps: turned north up, on one colour scale, and as strips of frames for a page."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image, ImageColor

from morrow._core.arrays import observed_mean
from morrow._io.grids.axes import Axes
from morrow._report import words
from morrow._report.words import printable

COLOURS = ("#f7f1d0", "#bfe0b8", "#62b8b4", "#2b83ad", "#274c8f", "#1a1f4e")
_PIXELS = 2_400_000  # on a whole page; at worst each takes 4/3 of a byte
_MOST_FRAMES = 96
_TALLEST = 16_000  # what browsers will draw
_BLANK = 255


@dataclass(frozen=True, eq=False)
class Maps:
    """One variable. Each of `layers` is [times, rows, columns], north up and east to the right.

    Attributes:
        aspect: The width of a map over its height.
        extent: The coordinates at the edges, and any time zone, in words.
    """

    name: str
    times: pd.Index
    layers: dict[str, np.ndarray]
    aspect: float
    extent: str

    @staticmethod
    def of(
        name: str, times: pd.Index, layers: Mapping[str, np.ndarray], grid: xr.Dataset, space: tuple[str, ...]
    ) -> "Maps":
        """Each of `layers` is [times, sites], with the sites of `grid` in row-major order."""
        y, x = space
        north, east = _coordinate(grid, y, x, "lat"), _coordinate(grid, x, y, "lon")
        dy, dx = _spacing(north), _spacing(east)
        rows, columns = grid.sizes[y], grid.sizes[x]
        turned = {
            label: values.reshape(-1, rows, columns)[:, :: -1 if dy > 0 else 1, :: -1 if dx < 0 else 1]
            for label, values in layers.items()
        }
        cell = abs(dx / dy) if dx and dy else 1.0
        if north is not None and _is_degrees(north, "lat"):
            cell *= np.cos(np.radians(float(north.mean())))
        edges = [_edges(line) for line in (north, east) if line is not None]
        zone = [f"times in {times.tz}"] if getattr(times, "tz", None) else []
        extent = "; ".join([f"{rows:,} × {columns:,} cells", *edges, *zone])
        return Maps(printable(name), times, turned, float(np.clip(cell * columns / rows, 0.3, 5)), extent)

    @cached_property
    def scale(self) -> tuple[float, float, float]:
        """The lowest value, the highest, and a power: 0.5 where a few busy cells would pale the rest."""
        values = np.concatenate([layer[np.isfinite(layer)] for layer in self.layers.values()])
        if not len(values):
            return 0.0, 1.0, 1.0
        low, high = float(values.min()), float(values.max())
        crowded = low >= 0 and values.mean() - low < 0.15 * (high - low)
        return low, high if high > low else low + max(abs(low), 1.0), 0.5 if crowded else 1.0


def fields(grid: xr.Dataset, axes: Axes) -> Iterator[tuple[str, str, dict[str, int]]]:
    """A panel's variables, in order: each one's label, name in the Dataset, and place on any levels."""
    for name in axes.targets:
        levels = [str(dim) for dim in grid[name].dims if dim not in ("quantile", axes.time, *axes.space)]
        for place in product(*(range(grid.sizes[dim]) for dim in levels)):
            where = dict(zip(levels, place, strict=True))
            label = ", ".join([name, *(f"{dim} {grid[dim].values[at]}" for dim, at in where.items())])
            yield label, name, where


def with_units(label: str, field: xr.DataArray | None) -> str:
    units = "1" if field is None else str(field.attrs.get("units", "1"))
    return label if units == "1" else f"{label} ({units})"


def by_site(field: xr.DataArray, axes: Axes) -> np.ndarray:
    """[…, times, sites]"""
    values = field.transpose(..., axes.time, *axes.space).to_numpy()
    return values.reshape(*values.shape[: values.ndim - len(axes.space)], -1)


def _coordinate(grid: xr.Dataset, dim: str, other: str, kind: str) -> xr.DataArray | None:
    """What places each step of `dim`. None for a bare array, which is drawn as a picture is, from the top."""
    for curved in grid.coords.values():
        if set(curved.dims) == {dim, other} and _is_degrees(curved, kind):
            return curved.isel({other: grid.sizes[other] // 2})
    placed = dim in grid.coords and grid[dim].dtype.kind in "iuf" and dim.lower() not in ("row", "rows")
    return grid[dim] if placed else None


def _is_degrees(coordinate: xr.DataArray, kind: str) -> bool:
    units = {"lat": "degrees_north", "lon": "degrees_east"}[kind]
    return str(coordinate.name).lower().startswith(kind) or coordinate.attrs.get("units") == units


def _spacing(line: xr.DataArray | None) -> float:
    """The median, which a jump from longitude 359 to 0 does not turn."""
    return (
        0.0 if line is None or line.size < 2 else float(np.nanmedian(np.diff(line.to_numpy().astype(float))))
    )


def _edges(line: xr.DataArray) -> str:
    first, last = line.to_numpy()[[0, -1] if _spacing(line) >= 0 else [-1, 0]]
    return f"{printable(line.name)} {first:.5g} to {last:.5g}"


@dataclass(frozen=True)
class MapStrips:
    """`strips` maps each layer's label to a data URL. `key` labels the colour bar's ends and middle."""

    name: str
    times: list[str]
    strips: dict[str, str]
    rows: int
    columns: int
    aspect: float
    key: list[str]
    caption: str
    colours: tuple[str, ...] = COLOURS


def map_strips(maps: Maps, among: int) -> MapStrips:
    """One of `among` on the page. One that would be too large loses frames and detail, and says so."""
    count, rows, columns = next(iter(maps.layers.values())).shape
    frames = np.unique(np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int))
    pixels = len(frames) * rows * columns * len(maps.layers) * among
    merged = math.ceil(max(math.sqrt(pixels / _PIXELS), len(frames) * rows / _TALLEST))
    low, high, power = maps.scale
    layers = {label: _coarser(values[frames], merged) for label, values in maps.layers.items()}
    strips = {
        label: _picture(np.clip((x - low) / (high - low), 0, 1) ** power) for label, x in layers.items()
    }
    remarks = {
        f"{maps.extent}.": True,
        "Colours follow the square root, so that quiet cells show.": power != 1,
        "Blank cells have no value.": any(np.isnan(values).any() for values in layers.values()),
        f"Each square is the mean of {merged} × {merged} cells.": merged > 1,
        f"{len(frames)} of the {count:,} frames are shown.": len(frames) < count,
    }
    key = [words.number(low + (high - low) * share ** (1 / power), high - low) for share in (0, 0.5, 1)]
    caption = " ".join(remark for remark, applies in remarks.items() if applies)
    _, rows, columns = next(iter(layers.values())).shape
    return MapStrips(
        maps.name, words.moments(maps.times[frames]), strips, rows, columns, maps.aspect, key, caption
    )


def _coarser(values: np.ndarray, size: int) -> np.ndarray:
    count, rows, columns = values.shape
    padded = np.pad(
        values.astype(float), [(0, 0), (0, -rows % size), (0, -columns % size)], constant_values=np.nan
    )
    blocks = padded.reshape(count, padded.shape[1] // size, size, -1, size).swapaxes(2, 3)
    return np.asarray(observed_mean(blocks.reshape(*blocks.shape[:3], -1), 3))


def _picture(shares: np.ndarray) -> str:
    """[frames, rows, columns] from 0 to 1, as one PNG in which NaN is transparent."""
    shades = np.where(np.isnan(shares), _BLANK, np.round(shares * (_BLANK - 1))).astype(np.uint8)
    stops = np.array([ImageColor.getrgb(colour) for colour in COLOURS])
    ramp = [np.interp(np.arange(256), np.linspace(0, _BLANK - 1, len(stops)), part) for part in stops.T]
    image, file = Image.fromarray(shades.reshape(-1, shades.shape[2])), io.BytesIO()
    image.putpalette(np.stack(ramp, axis=1).round().astype(np.uint8).tobytes())
    image.save(file, "PNG", transparency=_BLANK)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
