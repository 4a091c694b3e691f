"""What to show of the rows that were judged: the incidents, and each series beside what was expected."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from morrow._core.messages import MorrowError
from morrow._report import words
from morrow._report.packing import Timeline, decimals, rounded, thinned
from morrow._report.records import MOST_RECORDS, Record, points_within
from morrow._report.traces import Fan, Trace, largest, names_of
from morrow._report.views import View, named
from morrow._tasks.anomalies import COLUMNS, JOINED, Judgement

_MOST_DRAWN, _DRAWN_POINTS = 4, 3000
_MOST_LISTED = 100


def incident_view(judgement: Judgement) -> View:
    """The series with the most surprising rows."""
    series, traces = _by_surprise(judgement), []
    for number, name in zip(series, names_of(judgement.history, series[:_MOST_DRAWN]), strict=False):
        rows = _shown(judgement, number, _DRAWN_POINTS)
        columns = {column: getattr(judgement, column)[number, rows] for column in COLUMNS}
        traces.append(_trace(name, judgement.times(0 * rows + number, rows), rows, columns))
    return View(traces, len(series), centre="expected")


def is_judged(result: Any) -> bool:
    return isinstance(result, pd.DataFrame) and list(result.columns[-7:]) == ["variable", *COLUMNS]


def judged_view(frame: pd.DataFrame, wanted: Sequence[Any] = ()) -> View:
    """Of the frame that `anomalies` gave: the series with the most surprising rows, or those `wanted`."""
    from morrow._report.results import numbered, times_in  # it loads xarray

    if frame.empty or frame.shape[1] < 8 or frame["anomaly"].dtype != bool:
        raise MorrowError(
            "This table has no rows, no time or no alarms. Give plot the frame that anomalies made."
        )
    *ids, time = frame.columns[:-7]
    series = numbered(frame[[*ids, "variable"]])
    keys = frame[[*ids, "variable"]].iloc[np.unique(series, return_index=True)[1]]
    scores = frame["score"].groupby(series).max().to_numpy()
    chosen = named(keys, wanted) if wanted else largest(scores, _MOST_DRAWN)
    names, traces = words.series_names(keys.iloc[chosen], variable=keys["variable"].nunique() > 1), []
    for name, number in zip(names, chosen, strict=True):
        own = frame[series == number].sort_values(time, kind="stable")
        rows = np.flatnonzero(thinned(own["actual"].to_numpy(), _DRAWN_POINTS) | own["anomaly"].to_numpy())
        columns = {column: own[column].to_numpy()[rows] for column in COLUMNS}
        traces.append(_trace(name, times_in(own[time].iloc[rows]), rows, columns))
    return View(traces, len(keys), centre="expected")


def _trace(name: str, times: pd.Index, rows: np.ndarray, columns: dict[str, np.ndarray]) -> Trace:
    """Of some `rows` of a series, with all its alarms among them."""
    fan = Fan(times, columns["expected"], {"ordinary": (columns["low"], columns["high"])})
    alarms = np.flatnonzero(columns["anomaly"])
    firsts = np.diff(rows[alarms], prepend=-np.inf) > JOINED
    incidents = np.column_stack([alarms[firsts], alarms[np.roll(firsts, -1)]])
    return Trace(name, times, columns["actual"], [fan], columns["anomaly"], incidents)


def incident_rows(judgement: Judgement) -> list[dict[str, Any]]:
    """The most surprising, for a table."""
    found = judgement.incidents[:_MOST_LISTED]
    if found.empty:
        return []
    series = found["series"].to_numpy()
    ends = words.moments(judgement.times(series.repeat(2), found[["first", "last"]].to_numpy().ravel()))
    spans = [" to ".join(dict.fromkeys(pair)) for pair in zip(ends[::2], ends[1::2], strict=True)]
    return list(found.assign(name=names_of(judgement.history, series), span=spans).to_dict("records"))


def incident_records(
    judgement: Judgement, listed: np.ndarray, timeline: Timeline
) -> Iterator[tuple[int, Record]]:
    """As `Records`, for the `listed` series, the most surprising first."""
    series, incidents = _by_surprise(judgement), judgement.incidents
    series = series[np.isin(series, listed)][:MOST_RECORDS]
    for number, place in zip(series, pd.Index(listed).get_indexer(pd.Index(series)).tolist(), strict=True):
        rows = _shown(judgement, number, points_within(5 * len(series)))
        places, own = decimals(judgement.actual[number]), incidents[incidents["series"] == number]
        ends, alarms = (
            own[["first", "last"]].to_numpy().ravel(),
            np.flatnonzero(judgement.anomaly[number, rows]),
        )
        numbers = {
            name: rounded(getattr(judgement, name)[number, rows], places)
            for name in ("expected", "low", "high")
        }
        yield (
            place,
            {
                "decimals": places,
                "history": {
                    "times": timeline.steps(judgement.times(0 * rows + number, rows)),
                    "values": rounded(judgement.actual[number, rows], places),
                },
                "thinned": judgement.actual.shape[1] - len(rows),
                "outliers": [],
                "events": {
                    "names": list(own["kinds"]),
                    "ends": timeline.steps(judgement.times(0 * ends + number, ends)) if len(ends) else [],
                },
                "judged": numbers
                | {"score": rounded(judgement.score[number, rows], 1), "alarms": alarms.tolist()},
            },
        )


def _by_surprise(judgement: Judgement) -> np.ndarray:
    series = np.flatnonzero(np.isfinite(judgement.actual).any(axis=1))
    return series[np.argsort(-judgement.score[series].max(axis=1), kind="stable")]


def _shown(judgement: Judgement, series: int, most: int) -> np.ndarray:
    return np.flatnonzero(thinned(judgement.actual[series], most) | judgement.anomaly[series])
