"""Stacks of GeoTIFF files on the way in, and one GeoTIFF file on the way out. All values are simulated."""

import numpy as np
import pytest

import morrow

rasterio = pytest.importorskip("rasterio")

QUICK = {"model": "naive", "progress": False}


def test_a_grid_of_latitudes_is_written_north_up_with_each_value_in_its_place(tmp_path):
    city = morrow.example("city").isel(time=slice(60))
    result = morrow.forecast(city, 2, output=tmp_path / "next.tif", quantiles=[0.9], **QUICK)
    with rasterio.open(tmp_path / "next.tif") as file:
        assert file.crs.to_epsg() == 4326 and file.transform.e < 0 and np.isnan(file.nodata)
        assert file.descriptions[1:3] == (
            "trips_mean 2025-06-04T13:00:00",
            "trips quantile=0.9 2025-06-04T12:00:00",
        )
        for lat, lon in [(52.48, 13.36), (52.53, 13.42)]:
            cell = result.sel(lat=lat, lon=lon)
            assert list(next(file.sample([(lon, lat)]))) == [*cell.trips_mean, *cell.trips[0]]
