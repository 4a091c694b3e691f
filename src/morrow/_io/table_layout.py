"""Results for a table: long frames under the caller's own names and types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from morrow._core.calendar import Calendar
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._io.layout import Layout, Saved
from morrow._io.packing import pack, unpack

_LIBRARIES = ("pandas", "polars", "pyarrow")


@dataclass(frozen=True, eq=False)
class TableLayout(Layout):
    """
    Attributes:
        ids: a row for each item.
        anchors, anchor_of: item i keeps the calendar `anchors[anchor_of[i]]`, the panel's or a shifted one.
        unit: of the caller's times.
        library: that of the caller's frame; `dates` is whether its time column held dates with no time.
        unfinished: [items, 2]; the tick at which each item ends, and how many instants of a doubled hour
            are yet to come before that tick. None where no item ends within such an hour.
    """

    ids: pd.DataFrame
    anchors: tuple[Calendar, ...]
    anchor_of: np.ndarray
    unit: str = "us"
    library: str = "pandas"
    dates: bool = False
    unfinished: np.ndarray | None = None

    def arrange(self, panel: Panel, items: np.ndarray, times: pd.Index, forecast: Forecast) -> pd.DataFrame:
        channels = panel.channels
        rows = np.repeat(np.arange(len(times)).reshape(len(items), -1), channels, axis=0).ravel()
        item, channel = np.repeat(items, channels), np.tile(np.arange(channels), len(items))
        return self.long(panel, item, channel, times[rows], forecast)

    def history(self, panel: Panel) -> pd.DataFrame:
        item = np.repeat(np.arange(panel.items), panel.lengths)
        step = np.arange(len(item)) - (np.cumsum(panel.lengths) - panel.lengths)[item]
        times = self.times(panel, item, panel.starts[item] + step)
        values = np.asarray(panel.targets[panel.offsets[item] + step, 0])
        columns = self._labels(item, item) | {panel.schema.time: times}
        frame = pd.DataFrame(columns | dict(zip(panel.schema.targets, values.T, strict=True)))
        if panel.calendar.slack:  # a tick that the clocks skipped has no time of its own
            frame = frame[panel.calendar.floor(times) == panel.starts[item] + step].reset_index(drop=True)
        return frame

    def calendars(self, panel: Panel, item: np.ndarray) -> Iterator[tuple[Calendar, np.ndarray]]:
        if len(self.anchors) == 1 or not len(item):
            yield self.anchors[0], np.arange(len(item))
            return
        for anchor, rows in pd.Series(item).groupby(self.anchor_of[item]).indices.items():
            yield self.anchors[anchor], rows

    def native(self, result: Any) -> Any:
        if self.library == "pandas":
            return result
        frame = nw.from_arrow(pa.Table.from_pandas(result, preserve_index=False), backend=self.library)  # type: ignore[arg-type]
        dated = [name for name, kind in frame.schema.items() if kind == nw.Datetime and name not in self.ids]
        return frame.with_columns(nw.col(name).cast(nw.Date) for name in dated if self.dates).to_native()

    def name(self, item: int) -> str:
        """Such as "store 'a'"; empty for the only series of a table without ids."""
        return ", ".join(f"{name} {str(column.iloc[item])!r}" for name, column in self.ids.items())

    def to_saved(self) -> Saved:
        arrays: dict[str, np.ndarray] = {}
        saved = {
            "kind": "table",
            "ids": [[name, pack(column, arrays)] for name, column in self.ids.items()],
            "anchors": [calendar.to_json() for calendar in self.anchors],
            "anchor_of": pack(self.anchor_of, arrays),
            "unfinished": pack(self.unfinished, arrays),
        }
        return saved | {"unit": self.unit, "library": self.library, "dates": self.dates}, arrays

    @staticmethod
    def from_saved(saved: dict[str, Any], arrays: dict[str, np.ndarray]) -> "TableLayout":
        anchors = tuple(map(Calendar.from_json, saved["anchors"]))
        anchor_of = np.arange(len(anchors))[unpack(saved["anchor_of"], arrays)]
        columns = {str(name): unpack(column, arrays) for name, column in saved["ids"]}
        typed = {name: pd.Series(column, dtype=column.dtype) for name, column in columns.items()}
        if any(len(column) != len(anchor_of) for column in typed.values()):
            raise ValueError("there is not one id for each series")
        ids = pd.DataFrame(typed, index=range(len(anchor_of)))
        library = _LIBRARIES[_LIBRARIES.index(saved["library"])]
        if (unfinished := unpack(saved["unfinished"], arrays)) is not None:
            unfinished = unfinished.reshape(len(ids), 2).astype(np.int64)
        return TableLayout(
            ids, anchors, anchor_of, str(saved["unit"]), library, bool(saved["dates"]), unfinished
        )

    def _back(self, item: np.ndarray, first_ticks: np.ndarray) -> np.ndarray | int:
        if self.unfinished is None:
            return 0
        ends, instants = self.unfinished[item].T
        return np.where(first_ticks == ends, instants, 0)

    def _labels(self, item: np.ndarray, site: np.ndarray) -> dict[str, Any]:
        return {str(name): column.array.take(item) for name, column in self.ids.items()}


def library_of(data: object, time: str) -> tuple[str, bool]:
    """The library whose frame `data` is, pandas for a file; and whether its column `time` holds dates."""
    frame = None if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame) and str(frame.implementation) in _LIBRARIES:
        return str(frame.implementation), frame.collect_schema().get(time) == nw.Date
    return "pandas", False
