"""The first pass over a large table: which series it has, when each begins and ends, and its calendar."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from morrow._core.calendar import Calendar
from morrow._core.calendar_inference import infer_calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.schema import Schema
from morrow._io.columns import labels
from morrow._io.options import ReadOptions
from morrow._io.parquet.files import Batch, Files, is_text

_SAMPLED_SERIES, _SAMPLED_TIMES = 20, 1_000_000


class SeriesNumbers:
    """Numbers ids in the order in which they are met. Python sees a batch's distinct ids, not its rows."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.numbers: dict[tuple, int] = {}
        self._latest: tuple[list[pa.Array], np.ndarray] = ([], np.zeros(0, int))

    def of(self, batch: Batch) -> np.ndarray:
        if not self.names:
            return np.full(len(next(iter(batch.values()))), self.numbers.setdefault((), 0))
        codes, distinct = self._distinct([batch[name] for name in self.names])
        if distinct != self._latest[0]:
            keys = zip(*(column.to_pylist() for column in distinct), strict=True)
            self._latest = (
                distinct,
                np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys]),
            )
        return self._latest[1].take(codes)

    def frame(self, schema: pa.Schema) -> pd.DataFrame:
        columns = zip(self.names, zip(*self.numbers, strict=True), strict=False)
        ids = {
            name: pa.array(ids, schema.field(name).type).to_pandas(date_as_object=False)
            for name, ids in columns
        }
        return pd.DataFrame(ids, index=range(len(self.numbers)))

    def _distinct(self, columns: list[pa.Array]) -> tuple[np.ndarray, list[pa.Array]]:
        for name, column in zip(self.names, columns, strict=True):
            if column.null_count:
                raise MorrowError(f"Some rows have no {name!r}. Fill it in, or drop those rows.")
        first, *others = (column.dictionary_encode() for column in columns)
        codes = first.indices.to_numpy().astype(np.intp)
        if not others:
            return codes, [first.dictionary]
        for other in others:
            codes, distinct = pd.factorize(codes * len(other.dictionary) + other.indices.to_numpy())
        rows = np.empty(len(distinct), np.int64)
        rows[codes] = np.arange(len(codes))
        return codes, [column.take(rows).dictionary_decode() for column in (first, *others)]


@dataclass(frozen=True)
class Survey:
    """Item i has the id `ids.iloc[i]`; the series that `series` numbers n is item `item_of[n]`."""

    series: SeriesNumbers
    item_of: np.ndarray
    ids: pd.DataFrame
    firsts: pd.Index
    lasts: pd.Index
    calendar: Calendar
    categories: dict[str, tuple[str, ...]]
    notes: list[Note]


def survey(files: Files, schema: Schema, options: ReadOptions, calendar: Calendar | None) -> Survey:
    series, kind = SeriesNumbers(schema.ids), files.schema.field(schema.time).type
    texts: dict[str, set[str]] = {
        name: set() for name in schema.covariates if is_text(files.schema.field(name).type)
    }
    firsts = lasts = pooled = np.zeros(0, np.int64)
    sampled = [np.zeros((2, 0), np.int64)]
    for batch in files.batches([schema.time, *schema.ids, *texts]):
        numbers, counts = series.of(batch), time_counts(batch[schema.time])
        if (new := len(series.numbers) - len(firsts)) > 0:
            firsts = np.append(firsts, np.full(new + len(firsts), np.iinfo(np.int64).max))
            lasts = np.append(lasts, np.full(new + len(lasts), np.iinfo(np.int64).min))
        np.minimum.at(firsts, numbers, counts)
        np.maximum.at(lasts, numbers, counts)
        for name, seen in texts.items():
            seen.update(labels(batch[name].to_pandas())[1])
        if calendar is None:
            if len(pooled := np.append(pooled, pa.array(counts).unique())) > 2 * _SAMPLED_TIMES:
                pooled = np.sort(pd.unique(pooled))[-_SAMPLED_TIMES:]
            if (
                sum(part.shape[1] for part in sampled) < _SAMPLED_TIMES
                and (rows := numbers < _SAMPLED_SERIES).any()
            ):
                sampled.append(np.stack([numbers[rows], counts[rows]]))

    notes: list[Note] = []
    if calendar is None:
        numbers, counts = np.concatenate(sampled, axis=1)
        alone = _SAMPLED_SERIES + np.arange(len(pooled))  # these show open hours, but no series' step
        times = as_times(np.concatenate([counts, pooled]), kind, options.timezone)
        calendar, notes = infer_calendar(times, np.concatenate([numbers, alone]), options.freq)
    ids = series.frame(files.schema)
    ids = ids[(firsts <= lasts)[: len(ids)]]  # a file's dictionary may list ids that have no rows
    order = ids.sort_values(list(schema.ids)).index.to_numpy()
    item_of = np.zeros(len(series.numbers), np.int64)
    item_of[order] = np.arange(len(order))
    first_times, last_times = (as_times(counts[order], kind, options.timezone) for counts in (firsts, lasts))
    categories = {name: tuple(sorted(seen - {""})) for name, seen in texts.items()}
    ids = ids.loc[order].reset_index(drop=True)
    return Survey(series, item_of, ids, first_times, last_times, calendar, categories, notes)


def time_counts(column: pa.Array) -> np.ndarray:
    """Times as the whole numbers that the file stores."""
    if column.null_count:
        raise MorrowError("Some times are empty. Fill them in or drop those rows.")
    stored = column.view(pa.int32()) if pa.types.is_date32(column.type) else column
    return stored.cast(pa.int64()).to_numpy()


def factorized(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `pd.factorize`, which is several times slower on timestamps."""
    encoded = pa.array(counts).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_numpy()


def as_times(counts: np.ndarray, kind: pa.DataType, zone: str | None) -> pd.Index:
    stored = pa.array(counts, pa.int32() if pa.types.is_date32(kind) else pa.int64())
    times = pd.Index(stored.cast(kind).to_pandas(date_as_object=False))
    if not zone or not isinstance(times, pd.DatetimeIndex):
        return times
    if times.tz is not None:
        return times.tz_convert(zone)
    return times.tz_localize(zone, np.ones(len(times), bool), nonexistent="shift_forward")
