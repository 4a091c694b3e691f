import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import morrow
from morrow import MorrowError

deltalake = pytest.importorskip("deltalake")


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path)


def latest(place):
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
    with pytest.raises(MorrowError, match=r"no column that can hold '0\.95'"):
        model.forecast(quantiles=0.95, output=table, if_exists="append")
    assert len(latest(table)) == 24
    model.forecast(quantiles=0.95, output=table, if_exists="replace")
    assert latest(table).count().to_dict() == dict.fromkeys(made.columns[4:], 0) | dict.fromkeys(
        [*made.columns[:4], "0.95"], 21
    )


def test_replacing_keeps_a_tables_columns_partitions_and_types(tmp_path, model):
    day = pd.Timestamp("2020-01-01").date()
    old = {"store": ["old"], "date": [day], "variable": ["old"], "mean": [1.0], "note": ["mine"]}
    deltalake.write_deltalake(tmp_path, pa.table(old), partition_by=["store"])
    made = model.forecast(quantiles=0.5, output=tmp_path, if_exists="replace")
    kept = latest(tmp_path).sort_values(["store", "date"])
    assert list(kept) == [*old, "0.5"]
    assert (list(kept.date), list(kept["mean"])) == (list(made.date.dt.date), list(made["mean"]))
    assert deltalake.DeltaTable(tmp_path).metadata().partition_columns == ["store"]
    model.forecast(quantiles=0.5, output=tmp_path, if_exists="append")
    assert list(latest(tmp_path)) == [*old, "0.5"]


def test_a_generated_column_keeps_its_formula_and_the_table_is_scored(tmp_path, model, sales):
    formula = {"delta.generationExpression": "mean * 2"}
    columns = {"store": pa.string(), "date": pa.date32(), "variable": pa.string(), "mean": pa.float64()}
    schema = pa.schema(columns).append(pa.field("twice", pa.float64(), metadata=formula))
    deltalake.DeltaTable.create(tmp_path, schema, partition_by=["store"])
    earlier = sales[sales["date"] < "2025-12-20"]
    made = model.forecast(earlier, output=tmp_path, if_exists="replace")
    rows = latest(tmp_path)
    assert list(rows["twice"]) == list(2 * rows["mean"])
    assert formula in [x.metadata for x in deltalake.DeltaTable(tmp_path).schema().fields]
    scores = [morrow.score(one, sales, progress=False).scores for one in (tmp_path, made)]
    pd.testing.assert_frame_equal(*scores)


@pytest.mark.parametrize("if_exists", ["append", "replace"])
@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ("store", pa.int64()),
        ("date", pa.date32()),
        ("date", pa.timestamp("us")),
        ("mean", pa.int64()),
        ("mean", pa.decimal128(9, 2)),
    ],
)
def test_a_column_that_would_change_a_value_is_refused(tmp_path, column, kind, if_exists):
    days = pd.date_range("2024-01-01", periods=20, tz="Europe/Berlin")
    rows = pd.DataFrame({"store": "007", "date": days, "y": [1.234, 2.345] * 10})
    schema = {"store": pa.string(), "date": pa.timestamp("us", "UTC"), "variable": pa.string()}
    schema |= {"mean": pa.float64(), "0.5": pa.float64(), column: kind}
    deltalake.write_deltalake(tmp_path, pa.schema(schema).empty_table())
    ask = {"id": "store", "model": "naive", "quantiles": 0.5, "progress": False}
    with pytest.raises(MorrowError, match=f"no column that can hold '{column}'"):
        morrow.forecast(rows, 2, output=tmp_path, if_exists=if_exists, **ask)
    assert deltalake.DeltaTable(tmp_path).version() == 0


def test_a_partition_is_read_at_the_latest_version(place, sales):
    odd = sales.replace({"Market": "O'Brien & co"})
    deltalake.write_deltalake(f"{place}/t", odd.assign(sales=1), partition_by=["store", "promo"])
    deltalake.write_deltalake(f"{place}/t", odd, mode="overwrite")
    rows = morrow.read(f"{place}/t/store=O%27Brien%20%26%20co/promo=0/", aggregate="sum")
    assert list(rows) == ["date", "sales"]
    assert list(rows.sales) == list(sales.query("store == 'Market' and promo == 0").sales)


def test_a_large_table_is_read_in_pieces(tmp_path, sales, model, assert_usual, monkeypatch):
    deltalake.write_deltalake(tmp_path, sales, partition_by=["store"])
    monkeypatch.setattr("morrow._io.parquet.WHOLE_CELLS", 10)
    monkeypatch.delattr("morrow._io.parquet.Files.whole")
    assert_usual(model.forecast(tmp_path))


def test_a_folder_that_holds_a_table_is_not_read_as_plain_files(tmp_path, sales):
    deltalake.write_deltalake(tmp_path / "inner", sales)
    with pytest.raises(MorrowError, match="holds a Delta Lake table"):
        morrow.read(tmp_path)


@pytest.mark.parametrize("within", ["", "/store=Market"])
@pytest.mark.parametrize("if_exists", ["replace", "append"])
def test_an_input_table_is_never_the_output(place, sales, model, within, if_exists):
    deltalake.write_deltalake(table := f"{place}/a.delta", sales, partition_by=["store"])
    with pytest.raises(MorrowError, match="is also an input"):
        model.forecast(table + within, output=f"{table}/".replace("s3:", "s3a:"), if_exists=if_exists)
    with pytest.raises(MorrowError, match="would be part of the input"):
        model.forecast(table + within, output=f"{table}/next.parquet")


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
