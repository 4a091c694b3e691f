"""What covariates, the transformers and more time are worth to the papers' networks, as Markdown.

    python benchmarks/networks.py DATA [covariates] [encoder] [autoencoder] [limits]

DATA holds the public files, with the arenas in arena/ beside it. Except under `limits`, a fit takes a fixed
number of steps, so the figures do not depend on the machine's speed.
"""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from unittest.mock import patch

import numpy as np
import pandas as pd
from arena_tasks import tables

import morrow
from morrow.models import PatchTST
from morrow.nn import UniSTNetwork

STEPS, GRID_STEPS, SEEDS = 1000, 400, (0, 1, 2)
WITH_COVARIATES = ("price_de", "price_np", "victoria_demand", "orange_juice")
ABLATED = ("m4_hourly", "road_speeds", "wiki_traffic", "m3_quarterly", "etth1")
GRIDS = ("NYC14_M16x8_T60_NewEnd.h5", "era5-2mt-2019-03-uk.nc")


def arena(data: Path) -> dict[str, dict]:
    return tables(data.parent / "arena") | tables(data.parent / "arena" / "wide")


def loss_on(task: dict, seed: int = 0, noise: bool = False, **roles: list[str]) -> float:
    """The scaled quantile loss of `patchtst` from the task's cutoffs."""
    table = pd.read_parquet(task["file"])[
        ["id", "time", "y", *(x for names in roles.values() for x in names)]
    ]
    if noise:
        table["noise"], roles = np.random.default_rng(0).normal(size=len(table)), {"known": ["noise"]}
    options = {"id": "id", "time": "time", "target": "y", "windows": task["windows"], "step": task["step"]}
    past = morrow.backtest(
        table, task["horizon"], model="patchtst", steps=STEPS, seed=seed, progress=False, **options, **roles
    )
    return past.scores["sql"][0]


def change(ratio: float) -> str:
    return f"{100 * (ratio - 1):+.1f} %"


def covariates(data: Path) -> Iterator[str]:
    yield "| Task | Loss without | With its covariates | With one of pure noise |\n|---|--:|--:|--:|"
    ratios = []
    for name in WITH_COVARIATES:
        task = arena(data)[name]
        plain, roles = (
            loss_on(task),
            {role: task[role] for role in ("known", "past", "static") if role in task},
        )
        ratios.append((loss_on(task, **roles) / plain, loss_on(task, noise=True) / plain))
        yield f"| `{name}` | {plain:.3f} | {' | '.join(map(change, ratios[-1]))} |"
    yield f"| Geometric mean | | {' | '.join(change(geometric_mean(x)) for x in zip(*ratios, strict=True))} |"


def no_encoder() -> AbstractContextManager:
    whole = PatchTST._network_config
    return patch.object(PatchTST, "_network_config", lambda *given: replace(whole(*given), layers=0))


def no_autoencoder() -> AbstractContextManager:
    """The head gets tokens of zeros, and so goes by each cell's own features alone."""

    def blank(network: UniSTNetwork, frames, *_):
        return frames.new_zeros(len(frames), int(np.prod(network.layout(frames))), network.config.width)

    return patch.object(UniSTNetwork, "features", blank)


def ablation(name: str, score, without: AbstractContextManager) -> str:
    scores = []
    for circumstance in (nullcontext(), without):
        with circumstance:
            scores.append([score(seed) for seed in SEEDS])
    by_seed = ", ".join(change(less / whole) for whole, less in zip(*scores, strict=True))
    return f"| `{name}` | {mean(scores[0]):.3f} | {change(mean(scores[1]) / mean(scores[0]))} | {by_seed} |"


def encoder(data: Path) -> Iterator[str]:
    yield "| Task | Loss | Without the encoder | By seed |\n|---|--:|--:|--:|"
    for name in ABLATED:
        yield ablation(name, partial(loss_on, arena(data)[name]), no_encoder())


def autoencoder(data: Path) -> Iterator[str]:
    yield "| Grid | RMSE | Without the autoencoder | By seed |\n|---|--:|--:|--:|"
    for name in GRIDS:

        def score(seed: int, file: Path = data / "grids" / name) -> float:
            return morrow.benchmark(file, 6, model="unist", steps=GRID_STEPS, stride=7, seed=seed).rmse

        yield ablation(name, score, no_autoencoder())


def limits(data: Path) -> Iterator[str]:
    seconds = (3, 10, 30, 120)
    yield f"| ETTh1's MSE at horizon | {' | '.join(f'{limit} s' for limit in seconds)} |\n|---|{'--:|' * 4}"
    for horizon in (96, 720):
        file = data / "series" / "ETTh1.csv"
        errors = (morrow.benchmark(file, horizon, split="ett", time_limit=limit).mse for limit in seconds)
        yield f"| {horizon} | {' | '.join(f'{error:.3f}' for error in errors)} |"


if __name__ == "__main__":
    studies = {study.__name__: study for study in (covariates, encoder, autoencoder, limits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help="by default all")
    arguments = parser.parse_args()
    for study in arguments.studies or studies:
        for line in studies[study](arguments.data.resolve()):
            print(line, flush=True)
        print()
