"""Opening and writing the files that hold grids."""

import errno
import gzip
import json
import os
import re
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.errors import MorrowError, require
from morrow._core.files import atomic
from morrow._io.grids import NETCDF_ENDINGS, packed_netcdf, signature
from morrow._io.grids.arrays import check_size, from_array, read_flows, read_hdf5, read_numpy
from morrow._io.grids.axes import pointed_at
from morrow._io.grids.times import in_utc
from morrow._io.layout import free_name
from morrow._io.options import ReadOptions
from morrow._io.output import write_table
from morrow._io.tables.words import listed

PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")
_OTHER_FORMATS = {
    b"CDF\x05": "the rare CDF-5 format. Convert it: nccopy -k nc4 {} converted.nc",
    b"GRIB": "GRIB format. Convert it: cdo -f nc4 copy {} converted.nc",
    b"\x0e\x03\x13\x01": "HDF4 format. Convert it: h4toh5 {} converted.h5",
}
# Of the way in which a variable was stored, what any file can repeat. Chunks and most codecs cannot be.
_PORTABLE = {*PACKING, "units", "calendar", "grid_mapping", "bounds", "zlib", "shuffle"}
# NetCDF-4 keeps its own records in attributes of these names.
_RESERVED_NAMES = {
    *("", "CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST"),
    *("_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"),
}


@contextmanager
def opened(data: object, options: ReadOptions) -> Iterator[list[xr.Dataset]]:
    """`data` as a Dataset or, if it is a zip file, as one for each of its members.

    Values stay in the file until they are asked for, if its format allows.
    """
    with ExitStack() as cleanup:
        if isinstance(data, np.ndarray):
            parts = [from_array({"value": data}, options)]
        elif isinstance(data, xr.DataArray):
            name = "value" if data.name is None or data.name in data.coords else str(data.name)
            parts = [data.to_dataset(name=name)]
        elif isinstance(data, xr.Dataset):
            parts = [data]
        else:
            path = Path(str(data)).expanduser()
            if not path.exists():
                raise MorrowError(f"There is no file {data}. Check its name and folder.")
            with reading(path):
                parts = [_open(file, options, cleanup) for file in _unpacked(path, cleanup)]
        yield [with_attributes(part, as_text) for part in parts]


@contextmanager
def reading(what: object = "The grid") -> Iterator[None]:
    """Blame the file for whatever its library raises: codecs and parsers share no family of errors."""
    try:
        yield
    except MorrowError:
        raise
    except PermissionError as error:
        raise MorrowError(
            f"{what} cannot be read: {error.strerror}. Give a file that you can open."
        ) from error
    except MemoryError as error:
        raise MorrowError(f"{what} does not fit in memory. Give a smaller region or period.") from error
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EFBIG):
            raise MorrowError(
                f"{what} cannot be unpacked in {tempfile.gettempdir()}. Free some space there, or set TMPDIR "
                "to a folder on a larger disk."
            ) from error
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
    dataset = with_attributes(in_utc(dataset), _zarr_attribute if ending == ".zarr" else netcdf_attribute)
    for variable in dataset.variables.values():
        variable.encoding = {key: value for key, value in variable.encoding.items() if key in _PORTABLE}
    with atomic(path) as draft:
        try:
            if ending == ".zarr":
                dataset.to_zarr(draft, consolidated=False)
            else:
                draft.write_bytes(_netcdf(dataset))
        except (RuntimeError, TypeError, ValueError) as error:
            raise MorrowError(
                f"Cannot write {path}: {error}. Mend that, or write a table such as .csv."
            ) from error


def _netcdf(dataset: xr.Dataset) -> memoryview:
    """A file's bytes. HDF5 must not write them itself: it crashes when the disk refuses one."""
    for holder in (dataset, *dataset.variables.values()):
        for name in _RESERVED_NAMES.intersection(holder.attrs):
            holder.attrs[free_name(f"{name}_", holder.attrs)] = holder.attrs.pop(name)
    unfilled = {name: {"_FillValue": None} for name in dataset.indexes if dataset[name].dtype.kind == "f"}
    return dataset.to_netcdf(engine="h5netcdf", encoding=unfilled)


def with_attributes(dataset: xr.Dataset, convert: Callable[[Any], Any]) -> xr.Dataset:
    """A copy, in which the values of all attributes have passed through `convert`."""
    dataset = dataset.copy()
    for holder in (dataset, *dataset.variables.values()):
        holder.attrs = {as_text(str(name)): convert(value) for name, value in holder.attrs.items()}
    return dataset


def as_text(value: Any) -> Any:
    """NetCDF's text is UTF-8, but HDF5 labels it ASCII, and so h5py gives its other bytes as surrogates."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    if isinstance(value, str):
        value = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", value).encode(errors="surrogateescape")
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def netcdf_attribute(value: Any) -> Any:
    """Text, a number, or a flat list of either, which is all that NetCDF holds. The rest becomes JSON."""
    plain = _zarr_attribute(value)
    items = plain if isinstance(plain, list) else [plain]
    if items and all(isinstance(item, str) for item in items):
        texts = [item.replace("\0", "") for item in items]
        return texts if isinstance(plain, list) else texts[0]
    if all(type(item) in (int, float) for item in items) and np.asarray(value).dtype.kind in "iuf":
        return value
    return json.dumps(plain, ensure_ascii=False)


def _zarr_attribute(value: Any) -> Any:
    """What JSON can hold. Anything else becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if isinstance(value, dict):
        return {as_text(str(name)): _zarr_attribute(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_zarr_attribute(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return as_text(value if isinstance(value, bytes) else str(value))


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


def _unpacked(path: Path, cleanup: ExitStack) -> list[Path]:
    """Temporary copies of the NetCDF files that `path` holds; or else `path` itself."""
    if path.is_dir() or not (names := packed_netcdf(path)):
        return [path]
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="morrow-"))
    archive = cleanup.enter_context(zipfile.ZipFile(path)) if signature(path).startswith(b"PK") else None
    copies = [Path(folder, f"{number}-{PurePosixPath(name).name}") for number, name in enumerate(names)]
    size = 0
    for name, copy in zip(names, copies, strict=True):
        with archive.open(name) if archive else gzip.open(path) as member, copy.open("wb") as file:
            while piece := member.read(1 << 24):
                check_size(size := size + len(piece), path.stat().st_size)
                file.write(piece)
    return copies


def _open(path: Path, options: ReadOptions, cleanup: ExitStack) -> xr.Dataset:
    if path.is_dir():
        require("zarr", "zarr", "Reading Zarr")
        return _open_lazily(path, cleanup, "zarr", consolidated=False)
    start = signature(path)
    if start in _OTHER_FORMATS:
        raise MorrowError(f"{path} is in {_OTHER_FORMATS[start].format(path)}")
    if start.startswith((b"\x93NUM", b"PK")):
        return from_array(read_numpy(path), options)
    if start.startswith(b"CDF"):
        dataset = _open_lazily(path, cleanup, "scipy")
    elif start != b"\x89HDF":
        raise MorrowError(
            f"{path} is not a NetCDF, HDF5 or NumPy file, or it is damaged. Save or download it again; "
            "if it is a table, give it a table's ending."
        )
    elif (arrays := read_hdf5(path)) is not None:
        return read_flows(arrays, options) if {"data", "date"} <= set(arrays) else from_array(arrays, options)
    else:
        dataset = _open_lazily(path, cleanup, "h5netcdf", phony_dims="access")
    check_size(dataset.nbytes, path.stat().st_size)
    return dataset


def _open_lazily(path: Path, cleanup: ExitStack, engine: str, **more: Any) -> xr.Dataset:
    """The root of the file or, if that holds no field, its groups."""
    more |= {"engine": engine, "decode_times": False, "decode_timedelta": False, "cache": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        root = cleanup.enter_context(xr.open_dataset(path, **more))
        if engine == "scipy" or _most_axes(root) > 1:
            return root
        groups = {name: cleanup.enter_context(group) for name, group in xr.open_groups(path, **more).items()}
    most = max(map(_most_axes, groups.values()))
    if most == _most_axes(root):
        return root
    return _joined_groups(groups, [name for name, group in groups.items() if _most_axes(group) == most])


def _most_axes(dataset: xr.Dataset) -> int:
    aids = pointed_at(dataset)
    return max((field.ndim for name, field in dataset.items() if name not in aids), default=0)


def _joined_groups(groups: dict[str, xr.Dataset], chosen: Sequence[str]) -> xr.Dataset:
    """The groups `chosen`, and those above them, whose coordinates they inherit."""
    paths = [path for path in groups if any(PurePosixPath(each).is_relative_to(path) for each in chosen)]
    uses = Counter(name for path in paths for name in groups[path].data_vars)
    parts = []
    for path in paths:
        prefix = "".join(f"{part}_" for part in path.split("/") if part)
        shared = [name for name, field in groups[path].items() if uses[name] > 1 and field.ndim]
        renamed = {name: f"{prefix}{name}" for name in shared if name not in pointed_at(groups[path])}
        parts.append(groups[path].rename(renamed))
    try:
        return xr.merge(parts, compat="no_conflicts", join="exact", combine_attrs="drop_conflicts")
    except ValueError as error:
        raise MorrowError(
            f"The groups {listed(chosen)} do not share one grid. Save one of them as a file of its own, or "
            f"give Python's functions xarray.open_dataset(path, group={chosen[0]!r})."
        ) from error
