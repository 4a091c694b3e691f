"""Hierarchies: each level's loss and coverage on real tasks, and the cost of reconciling many series.

    python benchmarks/hierarchy.py WIDE_ARENA [--time-limit 60] [--peer] [TASK ...]
    python benchmarks/hierarchy.py --large

`--peer` runs AutoETS with MinT instead of Morrow, and needs statsforecast.
Sums that lack a part are not scored.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from scale import values, watched

import morrow

HIERARCHIES = {
    "tourism_regions": ["state/region", "purpose"],
    "ambulance_wales": ["area/board", "priority"],
    "walmart_weekly": ["store_type/store", "dept"],
    "orange_juice": ["store", "brand"],
    "m5_stores": ["state/store", "category/dept/item"],
}
LEVELS = np.arange(1, 10) / 10
DECILES = [str(level) for level in LEVELS]


def cuts(table: pd.DataFrame, task: dict) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    times = np.sort(table["time"].unique())
    starts = [len(times) - task["horizon"] - k * task["step"] for k in reversed(range(task["windows"]))]
    return [
        (table[table["time"] < times[k]], table[table["time"].isin(times[k : k + task["horizon"]])])
        for k in starts
    ]


def scored(
    forecast: pd.DataFrame, past: pd.DataFrame, ahead: pd.DataFrame, keys: list[str], season: int
) -> dict:
    """One level's scaled quantile loss and coverage. A sum counts the parts that have values."""
    forecast, past, ahead = (
        x.assign(all="").astype(dict.fromkeys(keys, str)) for x in (forecast, past, ahead)
    )
    keys = keys or ["all"]
    history = past.groupby([*keys, "time"])["y"].sum(min_count=1).unstack(keys)
    scale = history.diff(season).abs().mean().rename("scale").reset_index()
    actual = ahead.groupby([*keys, "time"])["y"].agg(y="sum", parts="count", rows="size").reset_index()
    rows = forecast.merge(actual.query("parts == rows")).merge(scale).query("scale > 0")
    error = rows[["y"]].to_numpy() - rows[DECILES].to_numpy()
    loss = 2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1) / rows["scale"]
    median = (rows["y"] - rows["mean"]).abs() / rows["scale"]
    return {
        "loss": loss.mean(),
        "mean's error": median.mean(),
        "inside": rows["y"].between(rows["0.1"], rows["0.9"]).mean(),
    }


def ours(table: pd.DataFrame, task: dict, hierarchy: list[str], seconds: float) -> list[pd.DataFrame]:
    roles = {role: task[role] for role in ("known", "past", "static", "holidays") if role in task}
    windows = cuts(table, task)
    options = {"id": "id", "time": "time", "target": "y", "time_limit": seconds, "progress": False}
    model = morrow.fit(windows[0][0], task["horizon"], hierarchy=hierarchy, **roles, **options)
    print(next(note for note in model.notes if "reconciled" in note))
    plans = [ahead[["id", "time", *task["known"]]] if "known" in task else None for _, ahead in windows]
    return [model.forecast(past, future=plan) for (past, _), plan in zip(windows, plans, strict=True)]


def peer(table: pd.DataFrame, task: dict, groupings: list[list[str]]) -> list[pd.DataFrame]:
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import MinTrace
    from hierarchicalforecast.utils import aggregate
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    results, spec = [], [["top", *keys] for keys in groupings]
    for past, _ in cuts(table, task):
        past = past.rename(columns={"time": "ds"}).assign(top="all")
        sums, matrix, tags = aggregate(past.astype(dict.fromkeys(spec[-1], str)), spec)
        fitter = StatsForecast([AutoETS(season_length=task["season"])], freq=task["freq"])
        base = fitter.forecast(df=sums, h=task["horizon"], fitted=True, level=[20, 40, 60, 80])
        found = HierarchicalReconciliation([MinTrace("mint_shrink")]).reconcile(
            Y_hat_df=base,
            Y_df=fitter.forecast_fitted_values(),
            S_df=matrix,
            tags=tags,
            level=[20, 40, 60, 80],
        )
        name = "AutoETS/MinTrace_method-mint_shrink"
        columns = (
            [f"{name}-lo-{x}" for x in (80, 60, 40, 20)]
            + [name]
            + [f"{name}-hi-{x}" for x in (20, 40, 60, 80)]
        )
        found = found.rename(columns=dict(zip(columns, DECILES, strict=True)) | {"ds": "time"})
        frames = []
        for keys, members in zip(groupings, tags.values(), strict=True):
            rows = found[found["unique_id"].isin(members)]
            ids = rows["unique_id"].str.split("/", expand=True).iloc[:, 1:].set_axis(keys, axis=1)
            rollup = "series" if keys == groupings[-1] else ",".join(keys) or "total"
            frames.append(ids.join(rows[["time", *DECILES]]).assign(mean=rows["0.5"], rollup=rollup))
        results.append(pd.concat(frames))
    return results


def run(folder: Path, name: str, seconds: float, use_peer: bool) -> None:
    task = tomllib.loads((folder / "tasks.toml").read_text())[name]
    table, chains = (
        pd.read_parquet(folder / "tasks" / task["file"]),
        [x.split("/") for x in HIERARCHIES[name]],
    )
    first, second = ([chain[:depth] for depth in range(len(chain) + 1)] for chain in chains)
    groupings = [one + other for one in first for other in second]
    forecasts = peer(table, task, groupings) if use_peer else ours(table, task, HIERARCHIES[name], seconds)
    rows = []
    for forecast, (past, ahead) in zip(forecasts, cuts(table, task), strict=True):
        for keys in groupings:
            level = "series" if keys == groupings[-1] else ",".join(keys) or "total"
            own = forecast[forecast["rollup"] == level][[*keys, "time", "mean", *DECILES]]
            rows.append({"level": level, **scored(own, past, ahead, keys, task["season"])})
    scores = pd.DataFrame(rows).groupby("level", sort=False).mean()
    scores.loc["upper levels"], scores.loc["all levels"] = scores.drop("series").mean(), scores.mean()
    print(f"{name}\n{scores.round(3)}\n", flush=True)


def large() -> None:
    """30,000 simulated series, 3,000 products in 10 stores, on 12 levels."""
    store, product = np.divmod(np.arange(30_000).repeat(200), 3000)
    days = np.tile(pd.date_range("2024-01-01", periods=200), 30_000)
    table = pd.DataFrame(
        {"store": store, "product": product, "day": days, "y": values(30_000, 200, 0).ravel()}
    )
    table = table.assign(state=store // 4, category=product // 1000, dept=product // 500)
    hierarchy = ["state/store", "category/dept/product"]
    model = morrow.fit(table, 14, id=["store", "product"], target="y", hierarchy=hierarchy, model="theta")
    del table, store, product, days
    forecast, seconds, memory = watched(model.forecast)
    print(f"{len(forecast) // 14:,} series and sums, reconciled in {seconds:.1f} s and {memory:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_intermixed_args()
    if arguments.large:
        large()
    else:
        for chosen in arguments.tasks or HIERARCHIES:
            run(arguments.folder, chosen, arguments.time_limit, arguments.peer)
