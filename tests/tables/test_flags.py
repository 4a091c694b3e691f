"""Simulated sales beside columns that only mark days."""

import numpy as np
import pandas as pd
import pytest

import morrow

DAYS = pd.date_range("2024-01-01", periods=207)
RANDOM = np.random.default_rng(0)
ON = np.append(RANDOM.random(200) < 0.2, [0, 1, 0, 0, 1, 0, 0]).astype(bool)
SALES = pd.DataFrame({"day": DAYS, "y": 100 + 50 * ON + RANDOM.normal(0, 1, 207)})


@pytest.mark.parametrize("mark", [1, True, "x", "Easter"])
def test_a_mark_or_an_empty_cell_is_a_flag(saved, mark):
    table = SALES.assign(promo=[mark if on else None for on in ON])
    history = saved(table[:200].to_csv(index=False))
    model = morrow.fit(history, 7, known="promo", model="linear", progress=False)
    plan = table[200:].drop(columns="y")
    np.testing.assert_allclose(model.forecast(future=plan)["mean"], 100 + 50 * ON[200:], atol=8)
    empty = saved(plan.assign(promo=None).to_csv(index=False), "plan.csv")
    np.testing.assert_allclose(model.forecast(future=empty)["mean"], 100, atol=4)


def test_an_empty_cell_beside_a_written_zero_stays_unknown(read):
    frame = read(SALES[:3].assign(some=[1, None, 0], marks=[1, None, None]), known=["some", "marks"]).frame
    np.testing.assert_equal(frame[["some", "marks"]].to_numpy().T, [[1, np.nan, 0], [1, 0, 0]])


@pytest.mark.parametrize("off", [0, np.nan])
def test_a_flag_is_a_target_only_alone_or_by_name(read, off):
    table = SALES.assign(promo=np.where(ON, 1, off))
    assert read(table).roles.targets == ("y",)
    assert read(table, past="promo").frame["promo"].tolist() == ON.tolist()
    assert read(table.drop(columns="y")).roles.targets == ("promo",)
    assert read(table, target="promo").roles.targets == ("promo",)


@pytest.mark.parametrize("names", [["sku1", "sku2"], ["saws", "nails", "ladders"]])
def test_a_slow_seller_beside_others_is_no_flag(read, names):
    counts = {name: RANDOM.poisson(1, 207) for name in names} | {names[-1]: ON.astype(int)}
    assert read(pd.DataFrame(counts, DAYS)).roles.targets == tuple(names)
