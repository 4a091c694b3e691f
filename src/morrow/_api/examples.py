"""Small simulated data sets, for a first try and for the manual."""

from typing import Any

import numpy as np
import pandas as pd

from morrow._core.errors import unknown


def example(name: str = "sales") -> Any:
    """Simulated data, the same every time.

    "sales" is two years of daily `sales` in three stores, with a `promo` flag. "plan" is the promotions of
    the 28 days that follow. "city" is four weeks of hourly `trips` on an 8 × 6 grid.
    """
    makers = {"sales": lambda: _shops()[0], "plan": lambda: _shops()[1], "city": _city}
    if name not in makers:
        raise unknown("example", name, makers)
    return makers[name]()


def _shops() -> tuple[pd.DataFrame, pd.DataFrame]:
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", "2026-01-28")
    week = np.array([0.85, 0.8, 0.85, 0.95, 1.2, 1.45, 0.9])[dates.day_of_week]
    year = 1 + 0.15 * np.sin(2 * np.pi * (dates.day_of_year.to_numpy() - 100) / 365.25)
    stores = []
    for store, size in {"Harbour": 220, "Market": 140, "Station": 380}.items():
        promo = np.repeat(rng.random(len(dates)) < 0.12, 3)[: len(dates)].astype(int)
        level = size * np.exp(np.cumsum(rng.normal(0.0002, 0.004, len(dates))))
        sales = rng.poisson(level * week * year * (1 + 0.35 * promo))
        stores.append(pd.DataFrame({"store": store, "date": dates, "sales": sales, "promo": promo}))
    table = pd.concat(stores)
    past = table["date"] < dates[-28]
    return table[past].reset_index(drop=True), table[~past].drop(columns="sales").reset_index(drop=True)


def _city() -> Any:
    import xarray as xr

    rng, times = np.random.default_rng(0), pd.date_range("2025-06-02", periods=28 * 24, freq="h")
    row, column = np.mgrid[:8, :6]
    hour, workday = times.hour.to_numpy(), times.day_of_week.to_numpy() < 5
    rate = np.ones((len(times), 8, 6))
    for (y, x), peak, size in [((2, 1), 8, 30 * workday + 8), ((5, 4), 18, 25 * workday + 20)]:
        when = size * np.exp(3 * (np.cos(2 * np.pi * (hour - peak) / 24) - 1))
        rate += when[:, None, None] * np.exp(-((row - y) ** 2 + (column - x) ** 2) / 5)
    weather = np.exp(np.convolve(rng.normal(0, 0.05, len(times)), 0.95 ** np.arange(48))[: len(times)])
    trips = rng.poisson(rate * weather[:, None, None]).astype("f4")
    return xr.Dataset(
        {"trips": (("time", "lat", "lon"), trips, {"long_name": "simulated trips", "units": "1"})},
        coords={
            "time": times,
            "lat": ("lat", np.round(52.48 + 0.01 * np.arange(8), 2), {"units": "degrees_north"}),
            "lon": ("lon", np.round(13.36 + 0.015 * np.arange(6), 3), {"units": "degrees_east"}),
        },
        attrs={"title": "A simulated city"},
    )
