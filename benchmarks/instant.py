"""`instant` before the arenas' cutoffs, and its time for one series: python benchmarks/instant.py ARENA

No window here reaches a value that an arena scores, so a change to the simulator or the network may be
judged by them.
"""

import sys
import timeit
import warnings
from pathlib import Path

import numpy as np
from arena_tasks import cuts, tables

import morrow

ROLES = ("known", "past", "static", "holidays")


def validate(task: dict) -> tuple[float, float]:
    """The loss over seasonal naive's, and the share inside the 80 % interval."""
    history = cuts(task)[0][0]
    spare = int(history.groupby("id").size().median()) // 4
    scores = morrow.backtest(
        history,
        task["horizon"],
        models="instant",
        windows=int(np.clip(min(300 // history["id"].nunique(), spare // task["horizon"]), 1, None)),
        id="id",
        time="time",
        target="y",
        progress=False,
        **{role: task[role] for role in ROLES if role in task},
    ).scores.set_index("model")
    return 1 - scores["skill"]["instant"], scores["coverage"]["instant"]


def time_one_series(model: str) -> float:
    """Milliseconds for a fitted model's forecast, at the median."""
    market = morrow.example("sales").query("store == 'Market'")
    fitted = morrow.fit(market, 28, target="sales", model=model, progress=False)
    return 1000 * np.median(timeit.repeat(lambda: fitted.forecast(progress=False), number=1, repeat=50))


if __name__ == "__main__":
    warnings.simplefilter("ignore", morrow.MorrowWarning)
    arena = Path(sys.argv[1])
    losses = []
    for name, task in (tables(arena / "wide") | tables(arena)).items():
        loss, inside = validate(task)
        losses.append(loss)
        print(f"{name}: loss {loss:.3f}, inside {inside:.0%}", flush=True)
    print(f"geometric mean: {np.exp(np.log(losses).mean()):.3f}")
    for model in ("instant", "auto"):
        print(f"one series with {model}: {time_one_series(model):.1f} ms")
