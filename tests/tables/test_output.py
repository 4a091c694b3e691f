import csv
import json

import numpy as np
import pandas as pd
import pytest

from morrow._core.messages import MorrowError
from morrow._io.output import check_table_path, write_table


def forecast(zone=None):
    times = pd.date_range("2023-10-29", periods=5, freq="h", tz=zone)
    frame = pd.MultiIndex.from_product([["007", "=1+1", "{=A1}"], times], names=["=id", "time"]).to_frame(
        index=False
    )
    return frame.assign(mean=np.arange(15) / 8 + 0.001)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("ending", [".csv", ".CSV.gz", ".parquet", ".json", ".xlsx"])
def test_pieces_read_back_as_one_table(read, tmp_path, ending, zone):
    frame, path = forecast(zone), tmp_path / f"out{ending}"
    write_table(iter([frame[:5], frame[5:]]), path)
    assert read(path).frame.to_dict("list") == frame.to_dict("list")
    assert list(tmp_path.iterdir()) == [path]


def test_without_a_path_csv_goes_to_standard_output(capsys):
    write_table([forecast()[5:7]], None)
    assert capsys.readouterr().out.splitlines()[:2] == ["'=id,time,mean", "'=1+1,2023-10-29 00:00:00,0.626"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_csv_escapes_formulas_and_reads_back_the_same_ids(read, tmp_path, dtype):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", '=T("a,b")', "＝1", "'=1+1", "''@x"]
    harmless = ["'s-Hertogenbosch", "-5", "a=b"]
    ids = pd.Series(formulas + harmless, dtype=dtype).repeat(3).reset_index(drop=True)
    frame = pd.DataFrame({"@id": ids, "day": np.tile(pd.date_range("2024", periods=3), 11), "y": -1.5})
    write_table([frame], path := tmp_path / "out.csv")
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'@id", "day", "y"]
    assert [row[0] for row in rows[::3]] == [f"'{text}" for text in formulas] + harmless
    assert {row[2] for row in rows} == {"-1.5"}
    assert sorted(read(path, id="@id").frame["@id"]) == sorted(frame["@id"]) == sorted(ids)


def test_line_breaks_in_an_id_stay_in_their_cell(tmp_path):
    ids = ["a\rb", "c\r\n", "d\ne", '"\r', "plain"]
    write_table([pd.DataFrame({"mean": 1, "id\r": ids})], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row[1] for row in csv.reader(file)] == ["id\r", *ids]
    assert (tmp_path / "out.csv").read_bytes().endswith(b'"\n1,plain\n')


def test_a_workbook_holds_text_as_text_and_dates_as_dates(tmp_path):
    write_table([forecast()], tmp_path / "out.xlsx")
    sheet = pytest.importorskip("openpyxl").load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert (sheet["A7"].value, sheet["B7"].value) == ("=1+1", pd.Timestamp("2023-10-29"))


def test_json_is_strict_and_exact(tmp_path):
    frame = pd.DataFrame({"y": [0.1 + 0.2, np.nan, np.inf], "z": np.float32(0.1)})
    write_table([frame], tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"y": y, "z": 0.1} for y in (0.1 + 0.2, None, None)
    ]


def test_too_many_rows_for_a_sheet_leave_the_old_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(MorrowError, match="1,048,576 rows"):
        write_table([pd.DataFrame({"y": np.zeros(1_048_576)})], path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_hopeless_destination_is_refused_beforehand(tmp_path):
    with pytest.raises(MorrowError, match=r"\.parquet"):
        check_table_path(tmp_path / "out.txt")
    with pytest.raises(MorrowError, match="does not exist"):
        check_table_path(tmp_path / "absent" / "out.csv")
