"""Stacks of GeoTIFF files on the way in, and one GeoTIFF file on the way out. All values are simulated."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import morrow
from morrow import MorrowError

rasterio = pytest.importorskip("rasterio")
pytest.importorskip("rasterio.shutil")

QUICK = {"model": "naive", "progress": False}
PLACE = {
    "crs": rasterio.CRS.from_epsg(32633),
    "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 5_800_000),
}
DAYS = pd.date_range("2024-01-01", periods=12)
MAPS = np.arange(72.0).reshape(12, 2, 3)
MAPS[:, 0, 0] = -9999


def save(path, values, profile=(), **of_bands):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = (bands := np.array(values, ndmin=3)).shape
    profile = PLACE | {"dtype": "float32", "nodata": -9999} | dict(profile)
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        for name, value in of_bands.items():
            setattr(file, name, value)
        file.write(bands.astype(profile["dtype"]))
    return path


@pytest.fixture
def stack(tmp_path):
    for day, values in zip(DAYS, MAPS, strict=True):
        save(tmp_path / "rain" / f"rain_{day:%F}.tif", values)
    return tmp_path / "rain"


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


def test_a_stack_keeps_its_place_and_no_data_value_through_a_model_file(stack, tmp_path):
    morrow.fit(stack, 2, **QUICK).save(tmp_path / "rain.morrow")
    model = morrow.load(tmp_path / "rain.morrow")
    result = model.forecast(output=tmp_path / "next.TIF", quantiles=[0.1, 0.9])
    with rasterio.open(tmp_path / "next.TIF") as file:
        assert (file.crs, file.transform, file.nodata) == (PLACE["crs"], PLACE["transform"], -9999)
        assert file.descriptions[:3] == (
            "value_mean 2024-01-13",
            "value_mean 2024-01-14",
            "value quantile=0.1 2024-01-13",
        )
        assert file.read()[:, 0, 0].tolist() == [-9999] * 6
        assert file.read(1).ravel()[1:].tolist() == MAPS[-1].ravel()[1:].tolist()
        np.testing.assert_array_equal(file.read(6, masked=True).filled(np.nan), result.value[1, 1])
    model.forecast(output=tmp_path / "next.nc")
    with rasterio.open(f"netcdf:{tmp_path / 'next.nc'}:value_mean") as file:
        assert (file.crs, file.transform, file.nodata) == (PLACE["crs"], PLACE["transform"], -9999)
        assert file.read(1).ravel().tolist() == [-9999, *MAPS[-1].ravel()[1:]]
    pytest.importorskip("zarr")
    model.forecast(output=tmp_path / "next.zarr")
    with xr.open_zarr(tmp_path / "next.zarr", consolidated=False, decode_coords="all") as saved:
        assert rasterio.CRS.from_wkt(saved[saved.value.encoding["grid_mapping"]].crs_wkt) == PLACE["crs"]
        assert saved.value.encoding["_FillValue"] == -9999


@pytest.mark.parametrize(
    ("spelling", "freq"),
    [
        ("rain_%Y-%m-%d.tif", "D"),
        ("%Y%m%d.TIFF", "D"),
        ("chirps-v2.0.%Y.%m.%d.tif", "D"),
        ("ndvi_%Y%m%d_10m.tif", "D"),
        ("MOD11A1.A%Y%j.h10v05.061.2025%j123456.tif", "D"),
        ("ndvi_doy%Y%j000000_aid0001.tif", "D"),
        ("v20230607_rain_%Y_%m.tif", "MS"),
        ("t2m_%Y%m_10km.tif", "MS"),
        ("pm25 %b %Y.tif", "MS"),
        ("no2_%m_%Y.tif", "MS"),
        ("rain_%d%B%Y.tif", "D"),
        ("rain_%d-%m-%Y.tif", "D"),
        ("rain_%m_%d_%Y.tif", "D"),
        ("forest_%Y_10m.tif", "YS"),
        ("%Y-%m-%dT%H.tif", "6h"),
        ("radar_%Y%m%d%H%M.tif", "5min"),
        ("3B-HHR.%Y%m%d-S%H%M%S-E235959.V07B.tif", "30min"),
        ("s2_%Y%m%dt%H%M%S_%Y%m%dt141234.tif", "5D"),
        ("%Y/%m/%d.tif", "D"),
        ("rain [#1]! 100%%? %Y-%m-%d.tif", "D"),
    ],
)
def test_files_are_dated_by_their_names(tmp_path, spelling, freq):
    times = pd.date_range("2023-12-30", periods=4, freq=freq)
    for time, values in zip(times, MAPS, strict=False):
        save(tmp_path / time.strftime(spelling), values)
    grid = morrow.read(tmp_path / "**" / "*")
    assert list(grid.indexes["time"]) == list(times)
    assert grid.value[:, 1, 2].values.tolist() == MAPS[:4, 1, 2].tolist()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["01-02-2024", "01-03-2024"], "day may come first"),
        (["rain_2024-01-01", "heat_2024-01-01", "rain_2024-01-02"], "same date"),
        (["2024-01-01", "2024-01-02", "elevation"], "'elevation' is not dated"),
        (["2024-02-28", "2024-02-30"], "is not a date"),
        (["A2023365", "A2023366"], "is not a date"),
        (["20240101_6", "20240101_18"], "seems to hold an hour"),
        (["chirps.2024.01.1", "chirps.2024.01.2", "chirps.2024.02.1"], "same date"),
        (["made20240301_20240101", "made20240302_20240102"], "several dates"),
        (["frame1", "frame2"], "hold no dates"),
    ],
)
def test_unclear_dates_are_refused(tmp_path, names, message):
    for name in names:
        save(tmp_path / f"{name}.tif", MAPS[0])
    with pytest.raises(MorrowError, match=message):
        morrow.read(tmp_path)


def test_start_and_freq_date_numbered_files_and_plain_bands(tmp_path):
    for number, values in enumerate(MAPS, 1):
        save(tmp_path / "frames" / f"frame{number}.tif", values)
    save(tmp_path / "rain_2024.tif", MAPS)
    with pytest.raises(MorrowError, match="no dates in their descriptions"):
        morrow.read(tmp_path / "rain_2024.tif")
    for name in ("frames", "rain_2024.tif"):
        grid = morrow.read(tmp_path / name, start="2024-01-01", freq="D")
        assert list(grid.indexes["time"]) == list(DAYS)
        assert grid.value[:, 1, 2].values.tolist() == MAPS[:, 1, 2].tolist()
    save(tmp_path / "frames" / "elevation.tif", MAPS[0])
    with pytest.warns(morrow.MorrowWarning, match="in this order: 'elevation.tif'"):
        morrow.read(tmp_path / "frames", start="2024-01-01", freq="D")


def test_bands_are_dated_by_their_descriptions_in_any_order(tmp_path):
    described = [f"{day:%Y%m%d}_{name}" for day in DAYS[2::-1] for name in ("rain", "heat")]
    grid = morrow.read(save(tmp_path / "all.tif", MAPS[:6], descriptions=described))
    assert list(grid.indexes["time"]) == list(DAYS[:3])
    assert grid.heat[:, 1, 2].values.tolist() == MAPS[5::-2, 1, 2].tolist()
    with pytest.raises(MorrowError, match="same date: band 1"):
        morrow.read(save(tmp_path / "twice.tif", MAPS[:3], descriptions=["2024-01", "2024-01", "2024-02"]))


def test_a_map_that_is_read_in_several_passes_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("morrow._io.grids.stacks._VALUES_PER_PASS", 1)
    values = np.arange(50).reshape(5, 5, 2)
    path = save(tmp_path / "tall.tif", values, {"blockysize": 2})
    np.testing.assert_array_equal(morrow.read(path, start="2024-01-01", freq="D").value, values)


def test_bands_are_variables_with_their_own_scale_and_every_kind_of_gap(tmp_path):
    stored = np.full((2, 2, 3), 100, "int16")
    stored[0, 0, 0] = -1
    for day in DAYS[:3]:
        path = save(
            tmp_path / f"{day:%F}.tif", stored, {"dtype": "int16", "nodata": -1},
            descriptions=["heat", "rain"], scales=[0.5, 2], offsets=[-20, 0], units=["K", "mm"],
        )  # fmt: skip
    with rasterio.open(path, "r+") as file:
        file.write_mask(np.array([[1, 1, 1], [1, 1, 0]], bool))
    grid = morrow.read(tmp_path)
    np.testing.assert_array_equal(grid.heat[-1], [[np.nan, 30, 30], [30, 30, np.nan]])
    assert (grid.rain[0] == 200).all() and grid.rain.units == "mm"
    save(path, stored, descriptions=["rain", "heat"])
    with pytest.raises(MorrowError, match="different orders"):
        morrow.read(tmp_path)


def test_transparency_is_a_mask_and_never_swallows_data(tmp_path):
    bands = np.array([np.full((2, 3), 7), [[255, 0, 255], [255] * 3]])
    for day in DAYS[:3]:
        save(tmp_path / f"{day:%F}.tif", bands, {"dtype": "uint8", "nodata": 9, "alpha": "yes"})
    np.testing.assert_array_equal(morrow.read(tmp_path).value[0], [[7, np.nan, 7], [7, 7, 7]])
    four = save(tmp_path / "four.tif", np.full((4, 2, 3), 7), {"dtype": "uint8", "nodata": None})
    with pytest.raises(MorrowError, match="marked as transparency"):
        morrow.read(four, start="2024-01-01", freq="D")


def test_a_sidecar_is_no_frame_and_gives_the_no_data_value(stack):
    path = save(stack / "rain_2024-01-12.tif", np.full((2, 3), 5), {"nodata": None})
    band = '<PAMRasterBand band="1"><NoDataValue>5</NoDataValue></PAMRasterBand>'
    path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    (stack / "._rain_2024-01-12.tif").write_bytes(b"\0\5\26\7")
    assert morrow.read(stack).value.count(["y", "x"]).values.tolist() == [5] * 11 + [0]


@pytest.mark.parametrize(
    ("values", "profile", "message"),
    [
        (MAPS[0].T, {}, "differ in size"),
        (MAPS[:2], {}, "differ in size"),
        (MAPS[0], {"crs": "EPSG:32632"}, "differ in coordinate system"),
        (MAPS[0], {"transform": rasterio.Affine(30, 0, 500_015, 0, -30, 5_800_000)}, "differ in transform"),
        (MAPS[0], {"transform": rasterio.Affine(30, 3, 500_000, 3, -30, 5_800_000)}, "is rotated"),
        (MAPS[0], {"dtype": "complex64"}, "complex numbers"),
    ],
)
def test_a_file_that_does_not_fit_is_named(stack, values, profile, message):
    save(stack / "rain_2024-01-05.tif", values, profile)
    with pytest.raises(MorrowError, match=rf"rain_2024-01-05\.tif.* {message}"):
        morrow.read(stack)


@pytest.mark.parametrize("kept", [0, 20, -10])
def test_a_file_that_is_cut_short_is_named(stack, kept):
    path = stack / "rain_2024-01-05.tif"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(MorrowError, match=r"rain_2024-01-05\.tif.* damaged"):
        morrow.read(stack)


@pytest.mark.parametrize("name", ["rain_2024-01-05.tif", "rain_2024-01-05.tif.msk"])
def test_a_virtual_raster_in_disguise_is_not_followed(stack, tmp_path, name):
    other = save(tmp_path / "other.tif", MAPS[0])
    rasterio.shutil.copy(other, stack / name, driver="VRT")
    with pytest.raises(MorrowError, match=f"{name} is not a TIFF"):
        morrow.read(stack)


def test_a_small_file_of_a_vast_map_is_refused(tmp_path):
    vast = {"height": 200_000, "width": 200_000, "tiled": True, "blockxsize": 4096, "blockysize": 4096}
    rasterio.open(
        tmp_path / "2024.tif", "w", count=1, dtype="float32", sparse_ok=True, **vast, **PLACE
    ).close()
    with pytest.raises(MorrowError, match="would unpack"):
        morrow.read(tmp_path)


@pytest.mark.parametrize("name", ["next.tif", "next.nc"])
def test_a_forecast_that_equals_the_no_data_value_is_no_gap(tmp_path, name):
    for day in DAYS:
        values = [[0, 10, 11], [12, 13, 14]]
        save(tmp_path / "in" / f"{day:%F}.tif", values, {"dtype": "uint8", "nodata": 0}, offsets=[-10])
    morrow.forecast(tmp_path / "in", 3, output=tmp_path / name, **QUICK)
    mean = morrow.read(tmp_path / name).value_mean[0]
    np.testing.assert_allclose(mean, [[np.nan, 0, 1], [2, 3, 4]], atol=1e-30)


def test_a_written_forecast_is_scored_and_one_new_file_updates_a_model(stack, tmp_path):
    model = morrow.fit(stack, 2, **QUICK)
    result = model.forecast(output=tmp_path / "next.tif")
    new = save(stack / "rain_2024-01-13.tif", MAPS[-1] + 2 * (MAPS[-1] > 0))
    scores = morrow.score(tmp_path / "next.tif", stack).scores
    pd.testing.assert_frame_equal(scores, morrow.score(result, stack).scores)
    assert scores["mae"][0] == 2
    assert model.update(new).forecast().value_mean[0, 1, 2] == MAPS[-1, 1, 2] + 2


def test_a_tile_of_another_zone_does_not_update_a_model(stack, tmp_path):
    other = save(tmp_path / "rain_2024-01-13.tif", MAPS[-1], {"crs": rasterio.CRS.from_epsg(32632)})
    with pytest.raises(MorrowError, match="in EPSG:32633, but the new one is in EPSG:32632"):
        morrow.fit(stack, 2, **QUICK).update(other)


def test_a_missing_file_is_imputed_into_a_file_that_reads_back(stack, tmp_path):
    (stack / "rain_2024-01-05.tif").unlink()
    morrow.impute(stack, output=tmp_path / "whole.tif", steps=1, progress=False)
    whole = morrow.read(tmp_path / "whole.tif")
    assert whole.value.nodata == -9999 and whole.value.count() == 12 * 5
    assert whole.value_imputed.sum(["y", "x"]).values.tolist() == [0] * 4 + [5] + [0] * 7
    assert morrow.inspect(tmp_path / "whole.tif")["target"] == ["value"]


def test_times_keep_their_zone(tmp_path):
    for hour in range(6):
        save(tmp_path / "in" / f"20240101T{hour:02}Z.tif", MAPS[hour])
    result = morrow.forecast(tmp_path / "in", 3, timezone="Asia/Tokyo", output=tmp_path / "next.tif", **QUICK)
    for grid in (result, morrow.read(tmp_path / "next.tif")):
        assert grid.indexes["time"][0].isoformat() == "2024-01-01T15:00:00+09:00"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda city: city.isel(lat=[0, 1, 5]), "cells of one size"),
        (lambda city: city.drop_vars("lat"), "needs coordinates"),
        (lambda city: city.isel(lat=0, drop=True), "not a map"),
        (
            lambda city: city.assign(
                trips=city.trips.assign_attrs(grid_mapping="crs"),
                crs=((), 0, {"grid_mapping_name": "rotated_latitude_longitude"}),
            ),
            "has no crs_wkt",
        ),
    ],
)
def test_a_grid_that_geotiff_cannot_place_is_refused_before_the_fit(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(morrow.models.Naive, "fit", None)
    (path := tmp_path / "next.tif").write_text("old")
    with pytest.raises(MorrowError, match=message):
        morrow.forecast(change(morrow.example("city").isel(time=slice(30))), 1, output=path, **QUICK)
    assert path.read_text() == "old"


def test_a_map_beside_parquet_files_does_not_make_them_a_stack(tmp_path):
    morrow.example("sales", output=tmp_path / "sales.parquet")
    save(tmp_path / "2024-01-01.tif", MAPS[0])
    assert morrow.inspect(tmp_path)["kind"] == "table"


def test_a_missing_extra_is_named(stack, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(MorrowError, match=r"pip install '\.\[geotiff\]'"):
        morrow.read(stack)


@pytest.mark.parametrize("pattern", ["", "*.tif", "**/rain_*"])
@pytest.mark.parametrize("name", ["rain_next.tif", "rain_2024-01-05.tif"])
def test_an_output_may_not_join_the_stack(stack, pattern, name):
    with pytest.raises(MorrowError, match="would be part of the input"):
        morrow.forecast(stack / pattern, 1, output=stack / name, **QUICK)
    morrow.forecast(stack / pattern, 1, output=stack.parent / name, **QUICK)
