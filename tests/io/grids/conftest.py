from pathlib import Path

import numpy as np
import pytest
import xarray as xr


@pytest.fixture
def files():
    """Simulated values, in the forms that publishers use."""
    return Path(__file__).parent / "files"


@pytest.fixture
def saved(tmp_path):
    """Save numbers and attributes exactly as given, as `v` along time on a map of one cell."""

    def save(values, attrs=None, times=None, time_attrs=None, engine="h5netcdf"):
        times = np.arange(len(values), dtype="i4") if times is None else times
        time = ("time", times, {"units": "days since 2024-01-01"} if time_attrs is None else time_attrs)
        field = (("time", "y", "x"), np.reshape(values, (-1, 1, 1)), attrs)
        xr.Dataset({"v": field}, {"time": time}).to_netcdf(tmp_path / "saved.nc", engine=engine)
        return tmp_path / "saved.nc"

    return save
