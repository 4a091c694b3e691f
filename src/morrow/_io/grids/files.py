"""Opening and writing the files that hold grids."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.errors import MorrowError, require
from morrow._core.files import atomic
from morrow._io.grids import NETCDF_ENDINGS, signature
from morrow._io.grids.arrays import check_size, from_array, read_flows, read_hdf5, read_numpy
from morrow._io.layout import free_name
from morrow._io.options import ReadOptions
from morrow._io.output import write_table


@contextmanager
def opened(data: object, options: ReadOptions) -> Iterator[xr.Dataset]:
    """`data` as a Dataset. Values stay in the file until they are asked for, if its format allows."""
    if isinstance(data, np.ndarray):
        yield from_array({"value": data}, options)
    elif isinstance(data, xr.DataArray):
        yield data.to_dataset(
            name="value" if data.name is None or data.name in data.coords else str(data.name)
        )
    elif isinstance(data, xr.Dataset):
        yield data
    else:
        path = Path(str(data)).expanduser()
        if not path.exists():
            raise MorrowError(f"There is no file {data}. Check its name and folder.")
        with reading(path):
            dataset = _open(path, options)
        with dataset:
            yield dataset


@contextmanager
def reading(what: object = "The grid") -> Iterator[None]:
    """Blame the file for whatever its library raises: codecs and parsers share no family of errors."""
    try:
        yield
    except MorrowError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:150] or type(error).__name__
        raise MorrowError(f"{what} is damaged or cut short ({reason}). Save or download it again.") from error


def write_grid(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """As NetCDF or Zarr or, if the ending is a table's, with a row for each cell and time."""
    ending = Path(path).suffix.lower()
    if ending not in (*NETCDF_ENDINGS, ".zarr"):
        write_table([flattened(dataset)], path)
        return
    if ending == ".zarr":
        require("zarr", "zarr", "Writing Zarr")
        if Path(path).is_dir() and any(Path(path).iterdir()) and not _is_store(Path(path)):
            raise MorrowError(f"Cannot write {path}: it is a folder of other files. Choose another name.")
    zoned = {name: index for name, index in dataset.indexes.items() if getattr(index, "tz", None)}
    dataset = dataset.assign_coords(
        {name: index.tz_convert(None) for name, index in zoned.items()}
    )  # CF is UTC
    with atomic(path) as draft:
        try:
            if ending == ".zarr":
                dataset.to_zarr(draft, consolidated=False)
            else:
                unfilled = {
                    name: {"_FillValue": None} for name in dataset.indexes if dataset[name].dtype.kind == "f"
                }
                dataset.to_netcdf(draft, engine="h5netcdf", encoding=unfilled)
        except (RuntimeError, TypeError, ValueError) as error:
            raise MorrowError(
                f"Cannot write {path}: {error}. Mend that, or write a table such as .csv."
            ) from error


def flattened(dataset: xr.Dataset) -> pd.DataFrame:
    """A forecast in the long form of a table's, or any other grid with a column for each variable."""
    names = [name for name, variable in dataset.data_vars.items() if "quantile" in variable.dims]
    bare = dataset.reset_coords(drop=True)
    if not names:
        widest = max(variable.ndim for variable in bare.data_vars.values())
        frame = bare[[name for name in bare if bare[name].ndim == widest]].to_dataframe().reset_index()
    else:
        frame = pd.concat([_long(bare, str(name), names) for name in names], ignore_index=True)
    for name, index in dataset.indexes.items():
        if isinstance(index, xr.CFTimeIndex):
            frame[name] = frame[name].map(str)
    return frame


def _long(dataset: xr.Dataset, name: str, names: list[Any]) -> pd.DataFrame:
    mean = dataset[free_name(f"{name}_mean", [*names, *dataset.dims])]
    keys = mean.to_dataframe(name=free_name("mean", mean.dims)).index.to_frame(index=False)
    keys = keys.rename(columns={"variable": "variable_", "mean": "mean_"})
    quantiles = dataset[name].transpose("quantile", *mean.dims)
    columns = {
        str(level): part.ravel()
        for level, part in zip(dataset["quantile"].values, quantiles.values, strict=True)
    }
    return keys.assign(variable=name, mean=mean.values.ravel(), **columns)


def _is_store(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def _open(path: Path, options: ReadOptions) -> xr.Dataset:
    if path.is_dir():
        require("zarr", "zarr", "Reading Zarr")
        return _open_lazily(path, "zarr", consolidated=False)
    start = signature(path)
    if start.startswith((b"\x93NUM", b"PK")):
        return from_array(read_numpy(path), options)
    if start == b"\x89HDF" and (arrays := read_hdf5(path)) is not None:
        return read_flows(arrays, options) if {"data", "date"} <= set(arrays) else from_array(arrays, options)
    if not start.startswith((b"\x89HDF", b"CDF")):
        raise MorrowError(
            f"{path} is not a NetCDF, HDF5 or NumPy file, or it is damaged. Save or download it again; "
            "if it is a table, give it a table's ending."
        )
    if start == b"CDF\x05":
        raise MorrowError(
            f"{path} is in the rare CDF-5 format. Convert it: nccopy -k nc4 {path} converted.nc"
        )
    dataset = _open_lazily(path, "h5netcdf" if start == b"\x89HDF" else "scipy")
    check_size(dataset.nbytes, path.stat().st_size)
    return dataset


def _open_lazily(path: Path, engine: str, **more: Any) -> xr.Dataset:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        return xr.open_dataset(
            path, engine=engine, decode_times=False, decode_timedelta=False, cache=False, **more
        )
