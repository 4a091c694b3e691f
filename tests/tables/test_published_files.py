import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from morrow._core.options import ReadOptions
from morrow._tables import read_rows

AS_SAVED = {
    "air_quality_uci.csv": {"na_values": -200},
    "beijing_pm25.csv": {},
    "boxoffice_endgame.csv": {},
    "eia_residential_energy.xlsx": {},
    "eurusd_metatrader_utf16.csv": {},
    "gistemp_year_by_month.csv": {},
    "gold_futures_investing.csv": {},
    "jhu_covid_wide.csv": {},
    "montreal_bikes_2012.csv": {},
    "pjm_deok_2016.csv": {"timezone": "America/New_York"},
    "scripps_co2_weekly.csv": {},
    "smard_load_de_2024-10.csv": {"timezone": "Europe/Berlin"},
    "statsnz_gdp_quarterly.csv": {},
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_saved_reads_as_expected(shared, read, name):
    folder = shared / "data" / "as-saved"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))[name]
    if name == "gistemp_year_by_month.csv":  # the six cells that pad its last year are no rows
        expected |= {"series_length": 1674, "last_timestamp": "2019-06-01T00:00:00", "missing_values": 0}
    table = read(folder / name, **AS_SAVED[name])
    frame, column = table.frame, expected["value_column"]
    if table.roles.ids:
        frame = frame[frame["Country/Region"] == "Austria"]
    column = frame.columns[column] if isinstance(column, int) else column if column in frame else "value"
    values, times = frame[column], frame[table.roles.time].dt.tz_localize(None)

    assert column in table.roles.targets
    assert len(frame) == expected["series_length"]
    assert times.iloc[0].isoformat() == expected["first_timestamp"]
    assert times.iloc[-1].isoformat() == expected["last_timestamp"]
    assert table.calendar.freq == expected["frequency"]
    assert values.isna().sum() == expected["missing_values"]
    assert values.dropna().head(3).tolist() == expected["first_3_non_missing"]
    assert values.sum() == pytest.approx(expected["sum"], rel=1e-9)

    again = read(table.frame)
    pd.testing.assert_frame_equal(again.frame, table.frame)
    assert (again.roles, again.calendar) == (table.roles, table.calendar)


def test_a_sentinel_is_pointed_out(shared, read):
    notes = read(shared / "data/as-saved/air_quality_uci.csv").notes
    assert [note.option for note in notes if note.warning and "-200" in note.text] == ["na_values"]


def test_a_sheet_with_titles_and_units(shared, read):
    table = read(shared / "data/as-saved/eia_residential_energy.xlsx", sheet="annual data")
    assert table.calendar.freq == "YS"
    assert table.frame["Coal Consumed by the Residential Sector"].iloc[0] == 1271.551


@pytest.mark.parametrize(
    ("name", "rows", "ids", "targets", "freq"),
    [
        ("AirPassengers.csv", 144, (), 1, "MS"),
        ("ETTm1.csv.gz", 69_680, (), 7, "15min"),
        ("exchange_rate.csv", 7588, (), 8, "D"),
        ("national_illness.csv", 966, (), 7, "W-TUE"),
        ("vic_electricity.csv", 52_608, (), 2, "30min"),
        ("m5_sales_exog_small.csv", 15_752, ("unique_id",), 1, "D"),
        ("m4_hourly_dataset.tsf", 373_372, ("series_name",), 1, "h"),
        ("nn5_daily_dataset_with_missing_values.tsf", 87_801, ("series_name",), 1, "D"),
    ],
)
def test_benchmark_sets_need_no_options(shared, read, name, rows, ids, targets, freq):
    table = read(shared / "data/series" / name)
    assert (len(table.frame), table.roles.ids, len(table.roles.targets)) == (rows, ids, targets)
    assert table.calendar.freq == freq


def test_floats_are_exact(shared, read):
    path = shared / "data/series/ETTh1.csv"
    exact = pd.read_csv(path, dtype=str).iloc[:, 1:].map(float)
    assert np.array_equal(read(path).frame.iloc[:, 1:], exact)


def test_a_zipped_event_list(shared):
    rows = read_rows(shared / "data/events/uber-raw-data-apr14.csv.zip", ReadOptions())
    assert len(rows.frame) == 564_516
    assert rows.frame.iloc[0].tolist() == [pd.Timestamp("2014-04-01 00:11"), 40.769, -73.9549, "B02512"]


@pytest.mark.parametrize(
    ("name", "first", "last", "freq", "series", "total"),
    [
        ("about_sheets_first.xlsx", "2018-01-01", "2024-08-01", "MS", 3, 521.2),
        ("declared_sentinel.csv", "2023-01-01", "2024-08-22", "D", 1, 15697.33),
        ("epi_weeks.csv", "2013-09-29", "2016-03-20", "W-SUN", 2, 52195),
        ("prometheus_matrix.json", "2024-05-01 10:00:00.825", "2024-05-01 13:19:00.825", "min", 2, 2435.6),
        ("station_provisional.txt", "2018-01-01", "2024-08-01", "MS", 5, 1210.3),
        ("years_quarters_months.csv", "2018-01-01", "2024-08-01", "MS", 1, 311.7),
    ],
)
def test_simulated_values_in_the_forms_of_publishers(read, name, first, last, freq, series, total):
    table = read(Path(__file__).parent / "files" / name)
    assert (table.times.min(), table.times.max()) == (pd.Timestamp(first), pd.Timestamp(last))
    assert (table.calendar.freq, (len(table.bounds) - 1) * len(table.roles.targets)) == (freq, series)
    assert table.frame[table.roles.targets[0]].sum() == pytest.approx(total)
    assert [note for note in table.notes if note.warning] == []
