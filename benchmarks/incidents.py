"""How `anomalies` does on simulated series: false alarms, incidents found, and its speed.

    python benchmarks/incidents.py

These are the series that its constants were chosen on, with other seeds.
"""

import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import morrow

ROWS, TRAIN, SEEDS = 5000, 750, range(10, 13)
RATES = (0.01, 0.001)
KINDS = (
    "normal", "seasonal", "drifting", "growing", "heavy tails", "counts", "rare counts", "bursty", "restless",
    "viral", "on and off", "scheduled", "busy days",
)  # fmt: skip
INCIDENTS = ("spike", "level", "spread", "stuck", "outage", "creep")


def ordinary(kind: str, rows: int, rng: np.random.Generator) -> np.ndarray:
    steps, noise = np.arange(rows), rng.normal(size=rows)
    period = rng.choice([24, 96, 288])
    cycle = np.sin(2 * np.pi * steps / period) + 0.4 * np.sin(4 * np.pi * steps / period + rng.uniform(0, 6))

    def slow(memory: float) -> np.ndarray:
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=rows))

    def aftermath(chance: float) -> np.ndarray:
        return lfilter([1], [1, -0.6], (rng.random(rows) < chance) * rng.lognormal(1, 0.7, rows))

    return {
        "normal": lambda: 50 + noise,
        "seasonal": lambda: 50 + 8 * cycle + slow(0.7),
        "drifting": lambda: 50 + 5 * slow(0.99) + 0.3 * noise,
        "heavy tails": lambda: 50 + 2 * cycle + rng.standard_t(3, rows),
        "counts": lambda: rng.poisson(np.exp(2 + 0.7 * cycle + 0.2 * slow(0.95))).astype(float),
        "rare counts": lambda: rng.poisson(0.3, rows).astype(float),
        "bursty": lambda: np.round(
            5 + 0.2 * noise + (rng.random(rows) < 0.02) * rng.lognormal(2, 0.5, rows), 1
        ),
        "restless": lambda: 50 + slow(0.8) + noise * np.exp(0.5 * slow(0.98)),
        "growing": lambda: np.exp(3 + steps / rows) * (1 + 0.2 * cycle + 0.03 * noise),
        "viral": lambda: (
            rng.poisson(np.exp(2 + 0.5 * cycle + 0.5 * slow(0.9)) * (1 + aftermath(0.004))) + 0.0
        ),
        "on and off": lambda: (slow(0.97) > 1.2) * (rng.random(rows) < 0.6) * rng.uniform(20, 100, rows),
        "scheduled": lambda: 10 + 0.3 * noise + (steps % 411 == 400) * rng.uniform(25, 30, rows),
        "busy days": lambda: (
            20 + np.maximum(cycle, 0) * 15 * np.exp(0.25 * slow(0.995)) + noise * (1.5 + cycle)
        ),
    }[kind]()


def befall(values: np.ndarray, incident: str, at: int, rng: np.random.Generator) -> None:
    """Each is one that a person would notice in a plot: it is sized by the range of the rows before it."""
    low, high = values[:at].min(), values[:at].max()
    size, rows = (high - low) * rng.uniform(0.1, 1), slice(at, at + rng.integers(20, 120))
    if incident == "spike":
        values[at] = high + size
    elif incident == "level":
        values[at:] += size * rng.choice([-1, 1])
    elif incident == "spread":
        values[rows] += rng.normal(0, size / 2, len(values[rows]))
    elif incident == "stuck":
        values[rows] = values[at]
    elif incident == "outage":
        values[rows] = low - (values[rows] - low) / 10 - size / 4
    else:
        values[rows] += (high - np.median(values[:at]) + size / 2) * np.sin(
            np.linspace(0, np.pi, len(values[rows]))
        )


def table(*series: np.ndarray) -> pd.DataFrame:
    steps = np.arange(len(series[0]))
    return pd.concat(pd.DataFrame({"id": k, "step": steps, "y": values}) for k, values in enumerate(series))


def fitted(values: np.ndarray, horizon: int) -> morrow.FittedModel:
    return morrow.fit(table(values), horizon, id="id", time="step", time_limit=5, progress=False)


def trial(kind: str, seed: int) -> list[float]:
    """The ordinary rows flagged at each of RATES, over that rate; and the share of incidents found."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    plain, at = ordinary(kind, ROWS, rng), rng.integers(2 * TRAIN, ROWS - 200)
    struck = [plain.copy() for _ in INCIDENTS]
    for values, incident in zip(struck, INCIDENTS, strict=True):
        befall(values, incident, at, rng)
    found = fitted(plain[:TRAIN], 13).anomalies(table(plain, *struck), progress=False)
    scores, during = found.query("id == 0")["score"], found[found["step"].between(at, at + 120)]
    caught = during.query("id > 0").groupby("id")["anomaly"].any().mean()
    return [*((scores > -np.log10(rate)).mean() / rate for rate in RATES), caught]


if __name__ == "__main__":
    print(f"| Series | {' | '.join(f'Flagged at {rate}' for rate in RATES)} | Incidents found |")
    print("|---|--:|--:|--:|")
    for kind in KINDS:
        *shares, caught = np.mean([trial(kind, seed) for seed in SEEDS], axis=0)
        print(
            f"| {kind} | {' | '.join(f'× {share:.1f}' for share in shares)} | {100 * caught:.0f} % |",
            flush=True,
        )
    values = ordinary("seasonal", 1_010_000, np.random.default_rng(0))
    model, started = fitted(values[:10_000], 47), time.perf_counter()
    model.anomalies(table(values), progress=False)
    print(f"\nA million rows take {time.perf_counter() - started:.0f} s after the fit.")
