"""A forecast as Morrow wrote it, read back."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow._core.messages import MorrowError, Note
from morrow._core.options import ReadOptions
from morrow._io.columns import encode
from morrow._io.grids import is_grid
from morrow._io.merging import texts
from morrow._tables import RawTable, read_raw, read_rows
from morrow._tables.dates import is_stamp
from morrow._tables.words import listed

BOTTOM = "series"


@dataclass(frozen=True)
class ForecastRows:
    """
    Attributes:
        keys: A row for each series, as text: its ids, and `variable` unless the file leaves that out.
        series, times, mean: [rows]; `series` is a row of `keys`.
        quantiles: [rows] for each level.
    """

    keys: pd.DataFrame
    time: str
    series: np.ndarray
    times: pd.Index
    mean: np.ndarray
    quantiles: dict[float, np.ndarray]
    notes: list[Note]

    def name(self, series: int) -> str:
        return " ".join(column.iat[series] for _, column in self.keys.items()) or "the series"


def rollup_column(frame: pd.DataFrame) -> str | None:
    """The column that says which level of a hierarchy each row is of. An id of that name comes before it."""
    names = [str(name) for name in frame if re.fullmatch("rollup_*", str(name))]
    name = max(names, key=len, default=None)
    return name if name and frame[name].isin([BOTTOM, "total"]).any() else None


def read_forecast(data: object, options: ReadOptions) -> ForecastRows:
    """Of a hierarchy, only the bottom series. Of the `options`, only those about times apply."""
    options, notes = ReadOptions(timezone=options.timezone, dayfirst=options.dayfirst), list[Note]()
    raw = _raw(_flattened(data) if is_grid(data) else data, options)
    # A table that was replaced keeps the columns of earlier results, empty.
    raw = replace(raw, frame=raw.frame.dropna(axis="columns", how="all"))
    if rollup := rollup_column(raw.frame):
        bottom = (raw.frame[rollup] == BOTTOM).to_numpy(bool)
        if not bottom.any():
            raise MorrowError(f"The forecast has only aggregates. Give the rows whose {rollup} is 'series'.")
        raw = replace(raw, frame=raw.frame[bottom].drop(columns=rollup).reset_index(drop=True))
        notes.append(Note(f"The series are scored, and not the {np.sum(~bottom):,} rows of aggregates."))
    keys, time, mean, levels = _columns(raw)
    wanted = [*keys, time, mean, *levels.values()]
    options = replace(options, time=time, id=tuple(keys), target=(mean, *levels.values()), decimal=".")
    try:
        rows = read_rows(
            replace(raw, frame=raw.frame[wanted]), _with_own_decimal(raw, options), is_history=False
        )
    except MorrowError as error:
        raise MorrowError(f"In the forecast: {error}") from error
    frame = rows.frame
    labels = pd.DataFrame({name: texts(frame[name]) for name in keys}, index=frame.index, dtype=object)
    for name in keys if rollup else ():  # beside the aggregates' empty cells, whole numbers may become 7.0
        if labels[name].str.fullmatch(r"-?\d+\.0").all():
            labels[name] = labels[name].str.removesuffix(".0")
    series = labels.groupby(keys, sort=False).ngroup().to_numpy() if keys else np.zeros(len(frame), np.int64)
    found = ForecastRows(
        labels.take(np.unique(series, return_index=True)[1]).reset_index(drop=True),
        time,
        series,
        pd.Index(frame[rows.time]),
        encode(frame[mean].values, mean, {}, notes).astype(float),
        {level: encode(frame[name].values, name, {}, notes).astype(float) for level, name in levels.items()},
        notes + [note for note in rows.notes if note.warning],
    )
    for row in np.flatnonzero(pd.MultiIndex.from_arrays([series, found.times]).duplicated())[:1]:
        raise MorrowError(
            f"The forecast has two rows for {found.name(series[row])} at {found.times[row]}. "
            "Score one forecast at a time."
        )
    return found


def _flattened(data: object) -> pd.DataFrame:
    from morrow._io.grids.files import flattened, opened
    from morrow._io.grids.guards import reading
    from morrow._io.grids.layout import QUANTILE
    from morrow._io.grids.reading import clean_dataset

    with opened(data, ReadOptions()) as parts, reading("The forecast"):
        grid, _ = clean_dataset(parts, ReadOptions(), [])
        names = [name for name, field in grid.data_vars.items() if QUANTILE in field.dims]
        if not names or not all(f"{name}_mean" in grid for name in names):
            raise MorrowError(
                "This grid is not a forecast as Morrow writes one, with quantiles and a mean. Give the "
                "whole forecast first, and then the actuals."
            )
        return flattened(grid).dropna(subset="mean")


def _raw(data: object, options: ReadOptions) -> RawTable:
    """A header of quantiles looks like a row of numbers, so the first line is tried before any guess."""
    as_written = replace(options, sheet=0, header=1)
    if isinstance(data, str) and data == "-":  # it can be read only once
        return read_raw(data, as_written, [])
    with suppress(MorrowError):
        if {"mean", "morrow"} & set((raw := read_raw(data, as_written, [])).frame):
            return raw
    return read_raw(data, replace(options, sheet=0), [])


def _with_own_decimal(raw: RawTable, options: ReadOptions) -> ReadOptions:
    """Morrow writes points. A file with another separator was saved again, perhaps with commas."""
    return options if raw.separator in (None, ",") else replace(options, decimal=None)


def _columns(raw: RawTable) -> tuple[list[str], str, str, dict[float, str]]:
    """The keys, the time, the mean, and the column of each quantile."""
    names = [str(name) for name in raw.frame]
    mean = next((name for name in ("mean", "morrow") if name in names[1:]), None)
    before = names[: names.index(mean)] if mean else []
    leading = [name for name in before if name != "variable" and not re.fullmatch("imposed_*", name)]
    if not mean or not leading or {"model", "cutoff", "actual"} <= {*names}:
        raise MorrowError(
            "This is not a forecast as Morrow writes one, with ids, a time, variable, mean and quantiles: "
            f"it has {listed(names)}. Give the forecast first, and then the actuals."
        )
    dated = [x for x in leading if raw.frame[x].dtype.kind == "M" or is_stamp(str(raw.frame[x].iloc[0]))]
    time = (dated or leading)[-1]
    levels = {}
    for name in names[names.index(mean) :]:
        if re.fullmatch(r"0[.,]\d+|\d(\.\d+)?e-\d+", name) and (level := float(name.replace(",", "."))):
            levels[round(level, 6)] = name
        elif end := re.fullmatch(r"morrow-(lo|hi)-(\d\d?(?:\.\d+)?)", name):
            levels[round(0.5 + float(end[2]) / (200 if end[1] == "hi" else -200), 6)] = name
    keys = [name for name in leading if name != time] + ["variable"] * ("variable" in names)
    # A table may have an id after the mean, as one that it is partitioned by or that was added later.
    for name in (name for name in names[names.index(mean) + 1 :] if raw.frame[name].dtype.kind in "Oiu"):
        if name not in (*keys, *levels.values()) and _parts_repeats(raw.frame, [*keys, time], name):
            keys.append(name)
    return keys, time, mean, dict(sorted(levels.items()))


def _parts_repeats(frame: pd.DataFrame, keys: list[str], name: str) -> bool:
    """Whether the column `name` tells some rows with the same `keys` apart, and is no row number."""
    repeats = frame.duplicated(keys).sum()
    return bool(repeats and frame.duplicated([*keys, name]).sum() < repeats and not frame[name].is_unique)
