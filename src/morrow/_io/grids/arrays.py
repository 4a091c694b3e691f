"""Bare arrays, whose axes and times must be named: NumPy files, plain HDF5, and BikeNYC's layout."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.errors import MorrowError, require
from morrow._io.columns import is_number
from morrow._io.options import ReadOptions
from morrow._io.tables.words import listed

VARIABLE = "variable"
ANY_PACKING_BYTES, MAX_PACKING = 1 << 30, 1000
_SLOTS_PER_DAY = (24, 48, 96, 144, 288)


def check_size(size: int, packed: int) -> None:
    """A small file can declare an array that no machine could hold."""
    if size > max(ANY_PACKING_BYTES, MAX_PACKING * packed):
        raise MorrowError(
            f"The grid would unpack from {packed:,} to {size:,} bytes; past 1 GiB the limit is "
            f"{MAX_PACKING:,} times the file's size. If it is sound, cut it to where it holds data."
        )


def read_numpy(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        return {"value": np.load(path, mmap_mode="r", allow_pickle=False)}
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    with np.load(path, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays}


def read_hdf5(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays of a plain HDF5 file; None for NetCDF, which names its own dimensions."""
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # which follows no link to another file
        found = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        for array in found.values():
            _load_filters(array, path)
        if not found or any(array.is_scale for array in found.values()):
            return None
        found = {name: array for name, array in found.items() if "/" not in name} or found
        check_size(sum(array.nbytes for array in found.values()), path.stat().st_size)
        return {name.replace("/", "_"): np.asarray(array) for name, array in found.items()}


def _load_filters(array: Any, path: Path) -> None:
    """HDF5 leaves Zstandard, Blosc, bzip2 and most other compression to plugins."""
    from h5py import h5z

    settings = array.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5z.filter_avail(code):
            require("hdf5plugin", "compression", f"{path} is compressed with an HDF5 plugin, and so")
        if not h5z.filter_avail(code):
            raise MorrowError(
                f"{path} is compressed with HDF5 filter {code}, which Morrow does not have. Where it was "
                f"written, convert it: nccopy -F none {path} converted.nc"
            )


def from_array(arrays: dict[str, np.ndarray], options: ReadOptions) -> xr.Dataset:
    """Arrays of one shape, with `options.axes` as their dimensions."""
    numeric = {name: array for name, array in arrays.items() if is_number(array.dtype) and array.ndim}
    if not numeric:
        raise MorrowError("The file holds no array of numbers. Check that it is the one you meant.")
    shape = max(numeric.values(), key=np.size).shape
    if options.axes is None:
        raise MorrowError(
            f"An array of shape {shape} does not say what its axes are, or when it begins. Give --axes, "
            "--start and --freq, such as --axes time,y,x,variable --start 2024-01-01 --freq 30min."
        )
    axes = axis_names(options, shape)
    fitting = [name for name, array in numeric.items() if array.shape == shape]
    if len(fitting) == 1 and fitting[0] in axes:
        return split_variables(xr.Dataset({"value": (axes, numeric[fitting[0]])}))
    return split_variables(xr.Dataset({name: (axes, numeric[name]) for name in fitting}))


def axis_names(options: ReadOptions, shape: tuple[int, ...]) -> tuple[str, ...]:
    axes = tuple(name.strip() for given in options.axes or () for name in given.split(","))
    if len(set(axes)) != len(shape) or len(axes) != len(shape) or not all(axes):
        raise MorrowError(
            f"The array has {len(shape)} axes, of sizes {shape}, but --axes names {listed(axes)}. "
            "Give each axis a name of its own, in order, such as time,y,x,variable."
        )
    return axes


def split_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Each position on an axis called `variable` becomes a variable: by its label, or else by its number."""
    if VARIABLE not in dataset.dims:
        return dataset
    stacked = [name for name in dataset.data_vars if VARIABLE in dataset[name].dims]
    labels = dataset[VARIABLE].values
    named = len(stacked) == 1 and not is_number(labels.dtype)
    parts = {
        str(label) if named else f"{name}_{label}": dataset[name].isel({VARIABLE: at}, drop=True)
        for name in stacked
        for at, label in enumerate(labels)
    }
    return dataset.drop_dims(VARIABLE).assign(parts)


def read_flows(arrays: dict[str, np.ndarray], options: ReadOptions) -> xr.Dataset:
    """`data` is time × flow × y × x. `date` is YYYYMMDD and then the slot of the day, counted from 1."""
    data, stamps = arrays["data"], pd.Series(arrays["date"].astype(str))
    parts = stamps.str.extract(r"^(\d{8})(\d{1,3})$")
    if data.ndim != 4 or len(data) != len(stamps) or parts.isna().any(axis=None):
        raise MorrowError(
            "In an HDF5 file, 'data' must be time × flow × y × x, and 'date' must have an entry such as "
            "2014040101 for each time. Save it so, or as NetCDF."
        )
    slots = parts[1].astype(int)
    slots -= min(slots.min(), 1)
    per_day = next((count for count in _SLOTS_PER_DAY if count > slots.max()), slots.max() + 1)
    times = pd.to_datetime(parts[0], format="%Y%m%d") + slots * (pd.Timedelta(days=1) / per_day)
    axes = axis_names(options, data.shape) if options.axes else ("time", VARIABLE, "y", "x")
    return split_variables(xr.Dataset({"flow": (axes, data)}, {axes[0]: times.to_numpy()}))
