"""Groups, archives and compression on the way in; attributes and full disks on the way out."""

import errno
import gzip
import json
import subprocess
import sys
import tempfile
import zipfile
from unittest.mock import Mock

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import morrow
from morrow import MorrowError
from morrow._io.grids.files import write_grid

ATTRIBUTES = {
    "nested": {"a": [1, None], "é": True},
    "nothing": None,
    "truth": True,
    "truths": [True, False],
    "mixed": [1, "a"],
    "ragged": [[1], [2, 3]],
    "square": [[1, 2], [3, 4]],
    "huge": 10**30,
    "empty": [],
    "blank": "",
    "nul": "a\0b",
    "names": ["é", "b"],
    "long": list(range(20_000)),
    "CLASS": "mine",
}


@pytest.fixture
def grid():
    coords = {"time": pd.date_range("2024-01-01", periods=8), "lat": [1.0, 2.0], "lon": [3.0, 4.0]}
    return xr.Dataset({"v": (tuple(coords), np.arange(32.0).reshape(8, 2, 2))}, coords)


def zipped(folder, *parts, name="parts.zip"):
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", "About these data")
        for number, part in enumerate(parts):
            archive.writestr(f"data/{number}.nc", bytes(part.to_netcdf(engine="h5netcdf")))
    return folder / name


@pytest.mark.parametrize("name", ["comp_zstd.nc", "group.nc", "cds.zip", "utf8_nc4.nc"])
def test_published_forms_are_forecast_and_written(files, name, tmp_path):
    if "zstd" in name:
        pytest.importorskip("hdf5plugin")
    for result in (morrow.forecast(files / name, 2, model="naive"), morrow.read(files / name)):
        write_grid(result, tmp_path / "out.nc")
        for field in xr.load_dataset(tmp_path / "out.nc").values():
            assert 270 < field.mean() < 290


def test_compression_that_needs_the_extra_says_so(files, monkeypatch):
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda code: False)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(MorrowError, match="'compression' extra"):
        morrow.read(files / "comp_zstd.nc")


def test_an_unknown_filter_is_named(tmp_path):
    pytest.importorskip("hdf5plugin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (4, 2), "f4", compression=300, allow_unknown_filter=True)
    with pytest.raises(MorrowError, match="filter 300"):
        morrow.read(tmp_path / "a.h5")


@pytest.mark.parametrize(("start", "name"), [(b"GRIB", "a.grib"), (b"\x0e\x03\x13\x01", "a.nc")])
def test_another_format_is_named_with_its_converter(start, name, tmp_path):
    (tmp_path / name).write_bytes(start + bytes(100))
    with pytest.raises(MorrowError, match=r"(GRIB|HDF4) format. Convert it"):
        morrow.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_groups_inherit_coordinates_and_keep_their_names_apart(grid, name, tmp_path):
    bare = grid.drop_vars(grid.coords)
    tree = xr.DataTree.from_dict({"/": grid.drop_vars("v"), "day": bare, "night/low": bare.assign(w=-bare.v)})
    if name.endswith("zarr"):
        pytest.importorskip("zarr")
        tree.to_zarr(tmp_path / name, consolidated=False)
    else:
        tree.to_netcdf(tmp_path / name, engine="h5netcdf")
    expected = xr.Dataset({"day_v": grid.v, "night_low_v": grid.v, "w": -grid.v})
    xr.testing.assert_equal(morrow.read(tmp_path / name), expected)


def test_groups_on_different_grids_are_named(grid, tmp_path):
    tree = xr.DataTree.from_dict({"fine": grid, "coarse": grid.isel(lat=[0])})
    tree.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with pytest.raises(MorrowError, match=r"'/fine'.*do not share one grid"):
        morrow.read(tmp_path / "a.nc")


def test_plain_hdf5_may_keep_its_array_in_a_group(grid, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/v"] = grid.v.values
    found = morrow.read(tmp_path / "a.h5", axes="time,y,x", start="2024-01-01", freq="D")
    np.testing.assert_array_equal(found.run_v, grid.v)


@pytest.mark.parametrize("name", ["parts.zip", "download.nc"])
def test_the_members_of_a_zip_file_are_joined_by_time_and_variable(grid, name, tmp_path):
    parts = grid.isel(time=slice(5, None)), grid.isel(time=slice(5)), grid.rename(v="w")
    xr.testing.assert_equal(morrow.read(zipped(tmp_path, *parts, name=name)), grid.assign(w=grid.v))


def test_members_that_do_not_fit_together_are_refused(grid, tmp_path):
    for other in (grid + 1, grid.rename(v="w").assign_coords(lat=[1.5, 2.5])):
        with pytest.raises(MorrowError, match="Unpack it"):
            morrow.read(zipped(tmp_path, grid, other))


def test_a_gzipped_file_is_read_within_the_limit_on_unpacking(grid, tmp_path, monkeypatch):
    (tmp_path / "a.nc.gz").write_bytes(gzip.compress(grid.to_netcdf(engine="h5netcdf")))
    xr.testing.assert_equal(morrow.read(tmp_path / "a.nc.gz"), grid)
    monkeypatch.setattr("morrow._io.grids.guards.ANY_PACKING_BYTES", 0)
    monkeypatch.setattr("morrow._io.grids.guards.MAX_PACKING", 1)
    with pytest.raises(MorrowError, match="limit"):
        morrow.read(tmp_path / "a.nc.gz")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left"), "TMPDIR"),
        (OSError(errno.EACCES, "Permission denied"), "cannot be read"),
        (MemoryError(), "does not fit in memory"),
    ],
)
def test_a_sound_file_is_not_blamed_for_the_machine(files, error, cause, monkeypatch):
    monkeypatch.setattr(tempfile, "mkdtemp", Mock(side_effect=error))
    with pytest.raises(MorrowError, match=cause):
        morrow.read(files / "cds.zip")


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_text_beyond_ascii_survives(files, name, tmp_path):
    if name.endswith("zarr"):
        pytest.importorskip("zarr")
    morrow.fit(files / "utf8_nc4.nc", 2, model="naive").save(tmp_path / "a.morrow")
    write_grid(morrow.load(tmp_path / "a.morrow").forecast(), tmp_path / name)
    written = xr.load_dataset(tmp_path / name, **({"consolidated": False} if "zarr" in name else {}))
    assert (written.v.units, written.institution) == ("°C", "Météo-France")


def test_any_attribute_of_a_store_reaches_both_formats_and_a_model_file(grid, tmp_path):
    pytest.importorskip("zarr")
    grid.attrs = grid.v.attrs = grid.lat.attrs = grid.time.attrs = ATTRIBUTES
    grid.to_zarr(tmp_path / "in.zarr", consolidated=False)
    model = morrow.fit(tmp_path / "in.zarr", 2, model="naive")
    write_grid(model.forecast(), tmp_path / "out.zarr")
    assert xr.open_zarr(tmp_path / "out.zarr", consolidated=False).v.attrs == ATTRIBUTES
    model.save(tmp_path / "a.morrow")
    for result in (
        model.forecast(),
        morrow.load(tmp_path / "a.morrow").forecast(),
        morrow.read(tmp_path / "in.zarr"),
    ):
        write_grid(result, tmp_path / "out.nc")
        attrs = xr.load_dataset(tmp_path / "out.nc").v.attrs
        for name in ("nested", "nothing", "truth", "mixed", "ragged", "huge"):
            assert json.loads(attrs[name]) == ATTRIBUTES[name]
        assert (attrs["names"], attrs["CLASS_"], len(attrs["long"])) == (["é", "b"], "mine", 20_000)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_attributes_of_python_types_are_written_as_text(grid, name, tmp_path):
    if name.endswith("zarr"):
        pytest.importorskip("zarr")
    grid.attrs = {"day": np.datetime64("2024-01-01"), "bytes": "é".encode(), 7: pd.Timedelta("1h")}
    write_grid(grid, tmp_path / name)
    assert morrow.read(tmp_path / name).attrs == {"day": "2024-01-01", "bytes": "é", "7": "0 days 01:00:00"}


@pytest.mark.skipif(sys.platform == "win32", reason="ulimit is POSIX's")
def test_a_disk_that_refuses_netcdf_gives_one_message_and_keeps_the_old_file(tmp_path):
    (tmp_path / "city.nc").write_text("old")
    command = ["sh", "-c", 'ulimit -f 8; exec "$0" -B -m morrow example city -o city.nc', sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Cannot write city.nc") and "Traceback" not in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("netcdf", [False, True])
@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_a_file_cannot_make_another_file_be_read(grid, tmp_path, kind, netcdf):
    other, path, values = tmp_path / "other.h5", tmp_path / "given.nc", grid.v.values
    with h5py.File(other, "w") as file:
        file["v"] = values
    if netcdf:
        grid.to_netcdf(path, engine="h5netcdf")
    with h5py.File(path, "a") as file:
        if kind == "link":
            file["inner/w"] = h5py.ExternalLink(other, "v")
        elif kind == "storage":
            file.create_dataset("inner/w", values.shape, float, external=[(other, 0, values.nbytes)])
        else:
            layout = h5py.VirtualLayout(values.shape, float)
            layout[:] = h5py.VirtualSource(str(other), "v", values.shape)
            file.create_virtual_dataset("inner/w", layout)
    with pytest.raises(MorrowError, match="takes 'inner/w' from other files"):
        morrow.read(path, axes="time,lat,lon", start="2024-01-01", freq="D")
