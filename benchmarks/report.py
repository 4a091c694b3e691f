"""The size of a report of 1,000 daily series of three years, and its speed in Chromium.

    python benchmarks/report.py

The series are simulated, and are not whole numbers, which would pack smaller.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import morrow

SERIES, DAYS, HORIZON, LOADS = 1000, 1096, 28, 5
# A time runs until the series' name is shown, which follows the charts in sight, and that frame is painted.
SHOWN = """async (place) => {
  const button = document.querySelectorAll("#list [data-place]")[place], started = performance.now();
  button?.click();
  const name = () => document.querySelector("#series h3").textContent;
  while (button ? name() !== button.textContent : !name()) await new Promise((done) => setTimeout(done));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - (button ? started : 0);
}"""


def sales() -> pd.DataFrame:
    rng, dates = np.random.default_rng(0), pd.date_range("2022-01-01", periods=DAYS)
    week = rng.normal(0, 0.2, (SERIES, 7))[:, dates.day_of_week]
    year = 0.2 * np.sin(2 * np.pi * (np.arange(DAYS) / 365.25 + rng.random((SERIES, 1))))
    values = np.exp(rng.normal(5, 1, (SERIES, 1)) + week + year + rng.normal(0, 0.15, (SERIES, DAYS)))
    shops = np.repeat([f"Shop {k}" for k in range(SERIES)], DAYS)
    return pd.DataFrame({"shop": shops, "date": np.tile(dates, SERIES), "sales": values.ravel()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        report = Path(folder, "report.html")
        morrow.forecast(sales(), HORIZON, model="linear", holidays="US", report=report, progress=False)
        browser, loads, switches = driver.chromium.launch(executable_path=shutil.which("chromium")), [], []
        for _ in range(LOADS):
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            page.goto(report.as_uri())
            loads.append(page.evaluate(SHOWN, -1))
            page.locator("#forecast").evaluate("node => node.scrollIntoView()")
            switches += [page.evaluate(SHOWN, place) for place in range(1, 21)]
            whole = not page.locator("#left-out").count()
            page.close()
        print(
            f"{report.stat().st_size / 1e6:.1f} MB, with {'every' if whole else 'NOT every'} series charted."
        )
        print(f"Usable after {median(loads):.0f} ms; the slowest of {LOADS} loads took {max(loads):.0f} ms.")
        usual, slow = np.quantile(switches, [0.5, 0.95])
        print(f"A switch takes {usual:.0f} ms; 95 % take at most {slow:.0f} ms.")
