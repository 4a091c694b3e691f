"""Simulated grids whose values are packed into integers, or have a fill value."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import morrow

DAYS = pd.date_range("2024-01-01", periods=30)
STORED = np.random.default_rng(0).integers(0, 100, (30, 2, 3)).astype("i2")
STORED[-1, 0, 0] = -9999
TRUE = np.where(STORED == -9999, np.nan, 20 + STORED / 100)
AXES = {"axes": "time,y,x", "start": "2024-01-01", "freq": "D"}
SPELLINGS = [
    {"_FillValue": np.int16(-9999), "scale_factor": 0.01, "add_offset": 20.0},
    {"missing_value": [-9999, -9998], "scale_factor": [0.01], "add_offset": [20]},
    {"FillValue": "-9999", "ScaleFactor": "0.01", "AddOffset": "20"},
    {"nodata": -9999, "gain": 0.01, "offset": 20},
    {"valid_range": np.array([0, 100], "i2"), "scale_factor": 0.01, "add_offset": 20.0},
]


def grid(values, attrs=None):
    return xr.Dataset({"t": (("time", "y", "x"), values, attrs)}, {"time": DAYS})


@pytest.mark.parametrize("attrs", SPELLINGS)
@pytest.mark.parametrize("form", ["Dataset", "DataArray", "HDF5"])
def test_values_are_decoded_however_they_arrive(tmp_path, form, attrs):
    data = grid(STORED, attrs)
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.create_dataset("t", data=STORED).attrs.update(attrs)
    given = {"Dataset": data, "DataArray": data["t"], "HDF5": tmp_path / "plain.h5"}[form]
    options = AXES if form == "HDF5" else {}
    np.testing.assert_allclose(morrow.read(given, **options)["t"], TRUE, rtol=1e-6)
    morrow.forecast(given, 1, model="naive", output=tmp_path / "next.nc", progress=False, **options)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "next.nc")["t_mean"][0, 1], TRUE[-1, 1], rtol=1e-6)
    assert data["t"].attrs.keys() == attrs.keys()


def test_a_masked_array_and_hdf5s_own_fill_value(tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.create_dataset("value", data=STORED, fillvalue=-9999)
    for data in (tmp_path / "plain.h5", np.ma.masked_equal(STORED, -9999)):
        np.testing.assert_allclose(20 + morrow.read(data, **AXES)["value"] / 100, TRUE, rtol=1e-6)


def test_decoded_values_are_not_decoded_again():
    decoded = xr.decode_cf(grid(STORED, SPELLINGS[0] | {"scale": 30, "offset": 5}))
    np.testing.assert_allclose(morrow.read(morrow.read(decoded))["t"], TRUE)


def test_a_far_frame_is_left_out():
    data = grid(TRUE).assign(time=DAYS[1:].insert(0, pd.Timestamp("1970")))
    found = morrow.inspect(data)
    assert any(note["warning"] and "1970-01-01" in note["text"] for note in found["notes"])
    assert (found["target"], found["start"]) == (["t"], DAYS[1].isoformat())
