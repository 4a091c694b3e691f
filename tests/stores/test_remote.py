import functools
import http.server
import shutil
import threading
import traceback
from types import SimpleNamespace

import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import morrow
from morrow import MorrowError
from morrow._core.urls import resolve_file_url

fsspec = pytest.importorskip("fsspec")


def listing(url):
    filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    return [name.removeprefix(f"{path}/") for name in filesystem.find(path)]


def test_data_models_and_outputs_may_all_be_in_a_bucket(bucket, command):
    data, plan, saved = (f"{bucket}/{name}" for name in ("sales.csv.gz", "plan.xlsx", "a.morrow"))
    outputs = ["-o", f"{bucket}/next.parquet", "--plot", f"{bucket}/next.svg"]
    runs = [
        command("example", "-o", data),
        command("example", "plan", "-o", plan),
        command("fit", data, "--horizon", 7, "--known", "promo", "--model", "naive", "-o", saved),
        command("update", saved, data, "-o", saved),
        command("inspect", saved),
        command("forecast", "--from", saved, "--future", plan, *outputs),
    ]
    assert [status for status, _ in runs] == [0] * 6, runs
    assert listing(bucket) == ["a.morrow", "next.parquet", "next.svg", "plan.xlsx", "sales.csv.gz"]
    local = morrow.forecast(morrow.example(), 7, known="promo", future=morrow.example("plan"), model="naive")
    with fsspec.open(f"{bucket}/next.parquet", skip_instance_cache=True) as file:
        assert_frame_equal(pd.read_parquet(file), local, check_dtype=False)


def test_a_folder_is_read_and_no_output_may_change_it(bucket, sales, model):
    for store, rows in sales.groupby("store"):
        with fsspec.open(f"{bucket}/sales/store={store}/a.parquet", "wb", skip_instance_cache=True) as file:
            rows.drop(columns="store").to_parquet(file)
    assert_frame_equal(model.forecast(f"{bucket}/sales/"), model.forecast())
    with pytest.raises(
        MorrowError, match=f"{bucket}/sales/b.parquet would be part of the input {bucket}/sales,"
    ):
        model.forecast(f"{bucket}/sales", output=f"{bucket}/sales/b.parquet")


def test_a_pattern_picks_geotiff_files(bucket):
    pytest.importorskip("rasterio")
    city = morrow.example("city").isel(time=slice(0, 72, 24))
    for day in range(3):
        morrow.impute(city.isel(time=[day]), freq="D", steps=1, output=f"{bucket}/2025-06-0{day + 2}.tif")
    assert morrow.inspect(f"{bucket}/*-0[23].tif")["longest"] == 2


@pytest.mark.parametrize("name", ["*.tif", "a.tif", ""])
def test_a_maps_sidecar_comes_with_it(tmp_path, name):
    pytest.importorskip("rasterio")
    city = morrow.example("city").isel(time=slice(0, 1))
    morrow.impute(city, freq="D", steps=1, output=tmp_path / "a.tif")
    band = '<PAMRasterBand band="1"><Scale>0.5</Scale></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    when = {"start": "2025-01-01", "freq": "D"}
    by_path = morrow.read(tmp_path / name, **when)
    xr.testing.assert_equal(morrow.read(f"memory://{tmp_path.name}/{name}", **when), by_path)
    assert float(next(iter(by_path.values())).sum()) == float(city.trips.sum()) / 2


@pytest.mark.parametrize("within", ["", "/data"])
def test_an_iceberg_table_is_refused_by_url_too(tmp_path, within):
    table = f"/{tmp_path.name}"
    fsspec.filesystem("memory").pipe(
        {f"{table}/metadata/v1.metadata.json": b"", f"{table}/data/a.parquet": b""}
    )
    with pytest.raises(MorrowError, match="Iceberg"):
        morrow.read(f"memory:/{table}{within}")


def test_an_upload_that_fails_undoes_the_others(bucket, sales, tmp_path, monkeypatch):
    store = fsspec.filesystem("s3", skip_instance_cache=True)
    store.pipe(f"{bucket}/a.csv", b"old")
    copy = shutil.copyfileobj

    def refuse_model(source, target):
        if str(getattr(target, "path", "")).endswith(".morrow"):
            raise ConnectionResetError("Connection reset by peer")
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfileobj", refuse_model)
    to = {"output": f"{bucket}/a.csv", "plot": f"{bucket}/a.svg", "save": f"{bucket}/a.morrow"}
    with pytest.raises(MorrowError, match="Connection reset"):
        morrow.forecast(sales, 2, target="sales", model="naive", progress=False, **to)
    assert (listing(bucket), store.cat(f"{bucket}/a.csv")) == (["a.csv"], b"old")


def test_an_update_does_not_replace_its_new_rows(model, sales, tmp_path, command):
    model.save(tmp_path / "a.morrow")
    morrow.example(output=(new := f"memory://{tmp_path.name}/new.csv"))
    status, said = command("update", tmp_path / "a.morrow", new, "-o", new)
    assert (status, "is also an input" in said) == (2, True)


def test_a_grid_goes_in_and_out_as_zarr(bucket):
    pytest.importorskip("zarr")
    city = morrow.example("city", output=f"{bucket}/city.zarr")
    xr.testing.assert_equal(morrow.read(f"{bucket}/city.zarr"), city)
    with pytest.raises(MorrowError, match="cannot replace in one step"):
        morrow.example("city", output=f"{bucket}/city.zarr")


@pytest.mark.parametrize(
    ("data", "output", "cause"),
    [
        ("{}/absent.csv", None, r"Cannot read s3://shop/\S+/absent\.csv: it does not exist"),
        ("{}/a.csv", "s3://absent/a.csv", "its bucket or folder does not exist"),
        ("{}/a.csv", "{}/a.csv", r"s3://shop/\S+/a\.csv is also an input"),
        ("{}/a.csv", "{}/a.doc", r"Cannot write a table to s3://shop/\S+/a\.doc"),
        ("{}/*.csv", None, "Give the folder"),
        ("nosuch://a/b.csv", None, "Protocol not known"),
    ],
)
def test_a_mistake_names_the_url(bucket, model, data, output, cause):
    morrow.example(output=f"{bucket}/a.csv")
    with pytest.raises(MorrowError, match=cause):
        model.forecast(data.format(bucket), output=output and output.format(bucket))
    assert listing(bucket) == ["a.csv"]


@pytest.mark.parametrize("name", ["a.csv", "a.delta"])
@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_one_line_that_does_not_give_it(bucket, model, monkeypatch, variable, name):
    if name == "a.delta":
        pytest.importorskip("deltalake")
    monkeypatch.setenv(variable, "hunter22hunter22")
    with pytest.raises(MorrowError, match=r"^Cannot write s3://[^\n]*$") as raised:
        model.forecast(output=f"{bucket}/{name}")
    assert "hunter22" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_dropped_connection_leaves_no_part_of_an_output(bucket, monkeypatch, name):
    if name == "a.zarr":
        pytest.importorskip("zarr")
    old, copies = morrow.example(output=f"{bucket}/a.csv"), []
    fsspec.filesystem("s3", skip_instance_cache=True).mv(f"{bucket}/a.csv", f"{bucket}/a.nc")

    def dropping(source, copy):
        copies.append(copy.write(source.read(1000)))
        if name == "a.nc" or len(copies) == 3:
            raise ConnectionResetError("Connection reset by peer")

    with (
        monkeypatch.context() as patch,
        pytest.raises(MorrowError, match=f"{name}: Connection reset by peer"),
    ):
        patch.setattr("morrow._io.stores.remote.shutil.copyfileobj", dropping)
        morrow.example("city", output=f"{bucket}/{name}")
    assert listing(bucket) == ["a.nc"]
    with fsspec.open(f"{bucket}/a.nc", skip_instance_cache=True) as file:
        assert len(pd.read_csv(file)) == len(old)


def test_a_web_address_is_read_and_its_signature_is_not_repeated(sales, model, tmp_path, assert_usual):
    pytest.importorskip("aiohttp")
    sales.to_csv(tmp_path / "a.csv", index=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site, signed = f"http://127.0.0.1:{server.server_port}", "?sig=hunter22"
        assert_usual(model.forecast(f"{site}/a.csv{signed}"))
        with pytest.raises(MorrowError, match="404") as raised:
            model.forecast(f"{site}/b.csv{signed}")
        server.shutdown()
    assert "hunter22" not in "".join(traceback.format_exception(raised.value))


def test_a_web_address_is_sent_as_it_was_given(sales, tmp_path):
    pytest.importorskip("aiohttp")
    sales.to_csv(tmp_path / "a,b c.csv", index=False)
    asked = set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.add(self.path)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        morrow.read(f"http://127.0.0.1:{server.server_port}/a%2Cb c.csv?sig=a%2Fb%3A")
        server.shutdown()
    assert asked == {"/a%2Cb%20c.csv?sig=a%2Fb%3A"}


def test_file_urls_are_local_paths(tmp_path):
    path = tmp_path / "a b.csv"
    rest = path.as_uri().removeprefix("file://")
    for start in ("file://", "file://localhost", "FILE://LOCALHOST", "file:"):
        assert resolve_file_url(start + rest) == str(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_file_urls_on_windows(monkeypatch):
    monkeypatch.setattr("urllib.request.url2pathname", pytest.importorskip("nturl2path").url2pathname)
    monkeypatch.setattr("morrow._core.urls.os", SimpleNamespace(name="nt"))
    for start in ("file:///", "file://localhost/", "file://"):
        assert resolve_file_url(f"{start}C:/my%20data/a.csv") == r"C:\my data\a.csv"
    assert resolve_file_url("file://server/share/a.csv") == r"\\server\share\a.csv"


def test_other_protocols_serve_too(model, tmp_path):
    for place in (f"memory://{tmp_path.name}/a.morrow", (tmp_path / "a b.morrow").as_uri()):
        model.save(place)
        assert_frame_equal(morrow.load(place).forecast(), model.forecast())
    assert (tmp_path / "a b.morrow").exists()


def test_what_needs_a_local_folder_says_so(sales):
    with pytest.raises(MorrowError, match="resume needs a local output"):
        morrow.fit(sales, 7, output="memory://a.morrow", resume=True)
    with pytest.raises(MorrowError, match="logs takes a local folder"):
        morrow.fit(sales, 7, logs="memory://logs")
