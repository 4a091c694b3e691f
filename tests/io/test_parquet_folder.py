import numpy as np
import pandas as pd
import pytest

from morrow._core.errors import MorrowError
from morrow._io import scratch
from morrow._io.options import ReadOptions
from morrow._io.parquet import files
from morrow._io.source import load, load_like, read

ROLES = {"id": "store", "time": "date", "target": "sales"}
DAYS = pd.date_range("2024-01-01", periods=30)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(files, "WHOLE_CELLS", 10)
    monkeypatch.setattr(files, "BATCH_ROWS", 17)
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 100)


def table(times=DAYS, ids=("b", "007", "7", "a")):
    rng = np.random.default_rng(0)
    parts = [
        pd.DataFrame({"store": name, "date": times[at : len(times) - at]}) for at, name in enumerate(ids)
    ]
    frame = pd.concat(parts, ignore_index=True).drop([4, 5, 40])
    return frame.assign(
        sales=rng.random(len(frame), "f4"),
        sky=rng.choice(["sun", "rain", None], len(frame)),
        price=rng.integers(1, 9, len(frame)),
        region=frame.store.map(lambda name: f"r{len(str(name))}"),
    )


def saved(frame, folder):
    shuffled = frame.sample(frac=1, random_state=0)
    for part in range(3):
        shuffled[part::3].to_parquet(folder / f"part-{part}.parquet", row_group_size=25)
    return folder


def assert_same(streamed, whole):
    assert (streamed.panel.schema, streamed.panel.calendar) == (whole.panel.schema, whole.panel.calendar)
    for name in ("targets", "known", "past", "static", "offsets", "starts", "lengths"):
        np.testing.assert_array_equal(getattr(streamed.panel, name), getattr(whole.panel, name), name)
    assert streamed.layout.ids.to_dict() == whole.layout.ids.to_dict()


@pytest.mark.parametrize(
    "options",
    [
        {},
        ROLES | {"known": "price", "past": "sky", "static": "region"},
        ROLES | {"id": ["region", "store"], "target": ["price", "sales"], "na_values": 3},
        ROLES | {"missing": "zero"},
        ROLES | {"timezone": "Asia/Tokyo"},
    ],
)
def test_pieces_in_any_order_give_the_panel_of_the_whole(options, tmp_path):
    frame = table()
    assert_same(load(saved(frame, tmp_path), ReadOptions(**options)), load(frame, ReadOptions(**options)))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2023-10-28 20:00", periods=30, freq="h", tz="Europe/Berlin"),
        pd.date_range(end="2023-10-29 01:30", periods=30, freq="15min", tz="UTC").tz_convert("Europe/Berlin"),
        pd.date_range("2020-01-31", periods=30, freq="ME"),
        pd.bdate_range("2024-01-01", periods=30).date,
        DAYS.insert(10, pd.Timestamp("2024-01-10 03:00")),
        np.arange(30),
    ],
)
def test_any_calendar_is_streamed(times, tmp_path):
    frame, options = table(times, ids=(10, 2, 33)), ReadOptions(**ROLES)
    assert_same(load(saved(frame, tmp_path), options), load(frame, options))


def test_one_large_file_is_mapped_and_stays_float32(tmp_path):
    table().astype({"store": "category"}).query("store != 'a'").to_parquet(tmp_path / "all.parquet")
    source = load(tmp_path / "all.parquet", ReadOptions(**ROLES))
    assert source.layout.ids.store.tolist() == ["007", "7", "b"]
    assert source.panel.targets.dtype == np.float32
    assert isinstance(source.panel.targets.base, np.memmap)
    assert_same(load_like(tmp_path / "all.parquet", source.panel, source.layout, ReadOptions()), source)


@pytest.mark.parametrize("cells", [10, 10**6])
@pytest.mark.parametrize("key", ["store", "date"])
def test_folders_named_by_a_column(key, cells, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "WHOLE_CELLS", cells)
    frame, options = table(), ReadOptions(**ROLES)
    frame.to_parquet(tmp_path, partition_cols=[key])
    (tmp_path / "_SUCCESS").touch()
    assert_same(load(tmp_path, options), load(frame, options))
    assert len(read(tmp_path, options)[0]) == len(frame)


def test_trailing_rows_are_the_future(tmp_path):
    frame, options = table(), ReadOptions(**ROLES, known="price")
    frame.loc[frame.date > DAYS[25], "sales"] = np.nan
    assert_same(load(saved(frame, tmp_path), options), load(frame, options))
    with pytest.raises(MorrowError, match="store 'b' lack 2024-01-28"):
        load(saved(frame.drop(27), tmp_path), options)


def test_faults_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SAMPLE_ROWS", 2)
    options = ReadOptions(**ROLES)
    with pytest.raises(MorrowError, match="no Parquet files"):
        load(tmp_path, options)
    with pytest.raises(MorrowError, match="named as static"):
        load(saved(table(), tmp_path), ReadOptions(**ROLES, static="price"))
    with pytest.raises(MorrowError, match="several rows"):
        load(saved(pd.concat([table(), table()[:1].assign(sales=np.float32(9))]), tmp_path), options)
    (tmp_path / "part-1.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(MorrowError, match=r"part-1\.parquet is damaged"):
        load(tmp_path, options)
