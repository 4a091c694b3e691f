"""UniST's data files: one JSON object, already cut into samples and split three ways."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from morrow._core.calendar_inference import infer_calendar
from morrow._core.errors import MorrowError
from morrow._core.panel import Panel
from morrow._core.schema import Schema

SPLITS = ("train", "val", "test")
_MONDAY = pd.Timestamp("2024-01-01")
_HALF_HOUR = pd.Timedelta(minutes=30)


def read_samples(path: Path) -> tuple[Panel, np.ndarray, int]:
    """A panel with one item for each sample, each item's index in SPLITS, and the frames in a sample.

    A sample's period frames go one, two and more days before it, in the file's order, with gaps between.
    """
    try:
        content = json.loads(path.read_bytes())
        counts = [len(content[f"X_{split}"][0]) for split in SPLITS]
        values, period = (
            np.concatenate([np.asarray(content[f"X_{split}"][part], np.float32) for split in SPLITS])
            for part in (0, 1)
        )
        times, step = _first_times([sample for split in SPLITS for sample in content["timestamps"][split]])
        count, frames, height, width = values.shape
        if period.shape[:2] + period.shape[3:] != values.shape or len(times) != count:
            raise ValueError("the values, period frames and timestamps differ in shape")
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise MorrowError(
            f"{path} cannot be read as UniST's samples ({error}). It must hold X_train, X_val and X_test, "
            "each a list of values [n, T, H, W] and period frames [n, T, P, H, W], and their timestamps."
        ) from error

    calendar, _ = infer_calendar(pd.date_range(times[0], periods=8 * frames, freq=step))
    rows = _laid_out(values, period, calendar.steps_per_day)
    length = rows.shape[1]
    nothing = np.empty((count * length, 1, 0))
    panel = Panel(
        schema=Schema(time="time", targets=("value",)),
        calendar=calendar,
        targets=rows.reshape(count * length, height * width, 1),
        known=nothing,
        past=nothing,
        static=nothing[:count],
        offsets=np.arange(count + 1) * length,
        starts=calendar.floor(times) - (length - frames),
        lengths=np.full(count, length),
        grid=(height, width),
        precut=True,
    )
    return panel, np.repeat(np.arange(len(SPLITS)), counts), frames


def _first_times(stamps: list[Any]) -> tuple[pd.DatetimeIndex, pd.Timedelta]:
    """Each sample's first time, and the step. Only the weekday and time of day of numeric stamps are real."""
    entries = np.asarray(stamps)
    if entries.dtype.kind == "U":
        first, second = (pd.to_datetime(entries[:, frame], format="ISO8601") for frame in (0, 1))
        if (step := (second - first).median()) <= pd.Timedelta(0):
            raise ValueError("the timestamps do not advance")
        return first, step
    if entries.ndim == 2:  # a count of half hours from a Wednesday
        return _MONDAY + pd.Index(entries[:, 0] + 2 * 48) * _HALF_HOUR, _HALF_HOUR
    slots = 24 if entries[..., 1].max() < 24 else 48
    step = pd.Timedelta(days=1) / slots
    return _MONDAY + pd.Index(entries[:, 0, 0] * slots + entries[:, 0, 1]) * step, step


def _laid_out(values: np.ndarray, period: np.ndarray, day: int) -> np.ndarray:
    """[n, days · day + T, H, W]. Only each day's first `day` frames are kept.

    Later ones would overlap the next day, and may come from inside the sample's own horizon.
    """
    count, frames, days = period.shape[:3]
    rows = np.full((count, days * day + frames, *values.shape[2:]), np.nan, np.float32)
    kept = min(frames, day)
    for back in range(days):
        start = (days - 1 - back) * day
        rows[:, start : start + kept] = period[:, :kept, back]
    rows[:, days * day :] = values
    rows[np.isinf(rows)] = np.nan
    return rows
