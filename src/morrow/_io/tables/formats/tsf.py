"""The .tsf files of the Monash Forecasting Archive: one line per series, with its start and its values."""

import re

import numpy as np
import pandas as pd

_STEPS = {
    "yearly": "years",
    "quarterly": "3_months",
    "monthly": "months",
    "weekly": "weeks",
    "daily": "days",
    "hourly": "hours",
    "half_hourly": "30_minutes",
    "minutely": "minutes",
}
_UNITS = {
    "years": "Y",
    "months": "M",
    "weeks": "W",
    "days": "D",
    "hours": "h",
    "minutes": "m",
    "seconds": "s",
}


def is_tsf(content: bytes) -> bool:
    return re.search(rb"^@attribute .*^@data", content[:20_000], re.MULTILINE | re.DOTALL) is not None


def read_tsf(content: bytes) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Long rows, and their id column. Raises ValueError or LookupError on a damaged file."""
    head, body = re.split(r"(?m)^@data\s*$", content.decode(), maxsplit=1)
    kinds = dict(re.findall(r"(?m)^@attribute (\S+) (\S+)", head))
    frequency = re.search(r"(?m)^@frequency (\S+)", head)
    records = [line.split(":") for line in body.splitlines() if line.strip()]
    values = [np.array(record[len(kinds)].replace("?", "nan").split(","), dtype=float) for record in records]
    lengths = [len(series) for series in values]
    labels = {name: np.array([record[at] for record in records]) for at, name in enumerate(kinds)}
    starts = next((labels.pop(name) for name in kinds if kinds[name] == "date"), None)
    if starts is None or frequency is None:
        times = [np.arange(length) for length in lengths]
    else:
        times = [_times(start, length, frequency[1]) for start, length in zip(starts, lengths, strict=True)]
    columns = {name: np.repeat(cells.astype(object), lengths) for name, cells in labels.items()}
    frame = pd.DataFrame(columns | {"time": np.concatenate(times), "value": np.concatenate(values)})
    return frame, tuple(labels)[:1]


def _times(start: str, length: int, frequency: str) -> np.ndarray:
    day, clock = start.split()
    first = np.datetime64(f"{day}T{clock.replace('-', ':')}", "us")
    count, _, word = _STEPS.get(frequency, frequency).rpartition("_")
    steps = (np.arange(length) * int(count or 1)).astype(f"timedelta64[{_UNITS[word]}]")
    if word not in ("years", "months"):
        return first + steps
    months = first.astype("datetime64[M]") + steps
    last_days = (months + 1).astype("datetime64[us]") - np.timedelta64(1, "D")
    return np.minimum(months + (first - first.astype("datetime64[M]")), last_days)
