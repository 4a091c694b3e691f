import zipfile
from datetime import date

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import morrow
from morrow._api.workbook import further_sheets


@pytest.fixture(scope="module")
def model():
    sales = morrow.example("sales").replace({"Market": "=1+1"})
    return morrow.fit(sales[sales["date"] >= "2025-09-01"], 7, target="sales", model="linear", progress=False)


def sheets(path):
    book = CalamineWorkbook.from_path(path)
    rows = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    return {name: pd.DataFrame(cells[1:], columns=cells[0]) for name, cells in rows.items()}


@pytest.mark.parametrize("stream", [False, True])
def test_totals_and_notes_follow_the_forecast(model, stream, tmp_path):
    like = {"New": "Harbour"}
    model.forecast(like=like, output=(file := tmp_path / "f.xlsx"), stream=stream)
    first, totals, notes = (found := sheets(file)).values()
    assert list(found) == ["Sheet1", "Totals", "Notes"]
    assert list(first["mean"]) == pytest.approx(list(model.forecast(like=like)["mean"]))
    assert list(totals["0.9"]) == pytest.approx(list(model.forecast(like=like, total=7)["0.9"]))
    assert (totals["store"][0], totals["date"][0]) == ("=1+1", date(2026, 1, 1))
    assert set(model.notes) < set(notes["note"])
    assert "borrows" in notes["note"].iloc[-1]
    with zipfile.ZipFile(file) as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())
    assert len(morrow.read(file)) == len(first)


def test_a_forecast_of_totals_or_of_one_step_has_no_sheet_of_them(model, tmp_path):
    for order in ({"total": 7}, {"horizon": 1}):
        model.forecast(output=tmp_path / "f.xlsx", **order)
        assert list(sheets(tmp_path / "f.xlsx")) == ["Sheet1", "Notes"]


def test_aggregates_are_the_rows_above_the_series():
    frame = pd.DataFrame({"rollup": ["total", "region", "series"], "mean": [3, 2, 1]})
    assert list(further_sheets(frame, None, [])["Aggregates"]["mean"]) == [3, 2]
    assert further_sheets(frame.assign(rollup=["a", "b", "c"]), None, []) == {}
