"""One Dask worker against two, on 100,000 simulated series of 200 days: python benchmarks/cluster.py [MODEL]

Each worker has one thread, and has imported Morrow. The time is that of the whole command, from a folder to a
folder. A third run kills one of the two workers halfway. All three must give the numbers of one machine.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scale import write_table

import morrow

SERIES, DAYS, FILES, HORIZON = 100_000, 200, 20, 28


def timed(folder: Path, *options: str) -> tuple[float, pd.DataFrame]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "morrow", "forecast", "sales", "--from", "a.morrow", *options]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return time.perf_counter() - started, pd.read_parquet(folder / options[-1])


def on_cluster(folder: Path, workers: int, kill_after: float | None = None) -> tuple[float, pd.DataFrame]:
    local = LocalCluster(
        n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=50
    )
    with local, Client(local) as client:
        victim, *_ = client.run(lambda: import_module("morrow._api") and os.getpid()).values()
        if kill_after:
            threading.Timer(kill_after, os.kill, [victim, signal.SIGKILL]).start()
        return timed(folder, "--cluster", local.scheduler_address, "-o", "next")


def main(model: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("sales").mkdir()
        for first in range(0, SERIES, size := SERIES // FILES):
            write_table(folder / "sales" / f"{first:06}.parquet", size, DAYS, first)
        few = write_table(folder / "few.parquet", 500, DAYS)
        print(morrow.fit(few, HORIZON, id="id", model=model, time_limit=30, output=folder / "a.morrow"))
        seconds, alone = timed(folder, "-o", "alone.parquet")
        print(f"no cluster: {seconds:.1f} s", flush=True)
        runs = {"one worker": on_cluster(folder, 1), "two workers": on_cluster(folder, 2)}
        runs["two, one killed"] = on_cluster(folder, 2, runs["two workers"][0] / 2)
    for label, (seconds, result) in runs.items():
        pd.testing.assert_frame_equal(result, runs["one worker"][1], check_exact=True)
        pd.testing.assert_frame_equal(result.iloc[:, :3], alone.iloc[:, :3])
        gap = np.abs(result.iloc[:, 3:] - alone.iloc[:, 3:]).max(axis=1) / alone["mean"]
        speed = runs["one worker"][0] / seconds
        print(f"{label}: {seconds:.1f} s, {speed:.2f} times as fast; within {gap.max():.0e} of one machine")


if __name__ == "__main__":
    main(*sys.argv[1:])
