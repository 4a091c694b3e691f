import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import morrow
from morrow import MorrowError

deltalake = pytest.importorskip("deltalake")


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path)


def latest(place):
    import pyarrow as pa

    return pa.table(deltalake.DeltaTable(place).scan()).to_pandas()


def test_the_latest_version_is_read(place, sales, model, assert_usual):
    deltalake.write_deltalake(f"{place}/sales", sales.assign(sales=0), partition_by=["store"])
    deltalake.write_deltalake(f"{place}/sales", sales, mode="overwrite")
    assert_usual(model.forecast(f"{place}/sales"))


def test_columns_that_are_stored_under_other_names_are_read(tmp_path, sales, model, assert_usual):
    mapped = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(tmp_path, sales, configuration=mapped)
    assert "sales" not in pd.read_parquet(next(tmp_path.rglob("*.parquet")))
    assert_usual(model.forecast(tmp_path))


def test_a_table_is_replaced_only_when_asked(place, model):
    table = f"{place}/next.delta"
    made = model.forecast(output=table)
    assert_frame_equal(latest(table), made, check_dtype=False)
    with pytest.raises(MorrowError, match="exists, and is unchanged"):
        model.forecast(output=table)
    model.forecast(horizon=1, output=table, if_exists="append")
    with pytest.raises(MorrowError, match=r"^Cannot write [^\n]*$"):
        model.forecast(quantiles=0.95, output=table, if_exists="append")
    assert len(latest(table)) == 24
    model.forecast(quantiles=0.95, output=table, if_exists="replace")
    assert latest(table).shape == (21, 5)


def test_an_input_table_is_never_the_output(tmp_path, sales, model):
    deltalake.write_deltalake(tmp_path, sales)
    with pytest.raises(MorrowError, match="is also an input"):
        model.forecast(tmp_path, output=f"{tmp_path}/", if_exists="replace")


def test_times_keep_their_instants(tmp_path, sales):
    times = pd.date_range(end="2023-10-28 23:00", periods=60, freq="h", tz="Europe/Berlin", unit="ns")
    made = morrow.forecast(
        sales[:60].assign(date=times), 6, model="naive", target="sales", output=tmp_path / "a.delta"
    )
    assert list(latest(tmp_path / "a.delta").date) == list(made.date)


def test_a_folder_of_other_files_is_not_made_a_table(tmp_path, model):
    (folder := tmp_path / "a.delta").mkdir()
    (folder / "notes.txt").touch()
    with pytest.raises(MorrowError, match="other files"):
        model.forecast(output=folder)
