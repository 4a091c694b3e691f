"""From a fitted model and some history to dated results, a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from morrow._api.options import plain
from morrow._api.rereading import check_reading
from morrow._api.telling import tell
from morrow._api.totals import count_totals, totals
from morrow._core.errors import MorrowError
from morrow._core.files import Location
from morrow._core.forecast import Forecast, quantile_levels
from morrow._core.notes import Note
from morrow._core.windows import Windows
from morrow._io.options import ReadOptions
from morrow._io.output import check_holds
from morrow._io.source import Source, load, load_like, with_future
from morrow._scoring.streaming import batches
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster

_PIECE_ROWS = 250_000
_POINT_COLUMN = "morrow"


@dataclass(frozen=True)
class Request:
    """What to forecast from a Source: steps or `total`s, with quantiles or with intervals of each `level`."""

    total: int | str | None = None
    level: Sequence[float] | float | None = None

    def intervals(self) -> dict[str, float]:
        """The quantile behind each of the Nixtla-style columns."""
        if self.level is None:
            return {}
        level = plain(self.level)
        given = [plain(x) for x in level] if isinstance(level, Iterable) else [level]
        if not given or not all(isinstance(x, int | float) and 1 <= x < 100 for x in given):
            raise MorrowError(
                f"level takes percentages from 1 to 99, such as 80 or [80, 95]; got {self.level!r}."
            )
        ends = {
            f"{_POINT_COLUMN}-{side}-{x:g}": round(0.5 + sign * x / 200, 6)
            for x in given
            for side, sign in (("lo", -1), ("hi", 1))
        }
        return dict(sorted(ends.items(), key=lambda pair: pair[1]))

    def check(self, source: Source, horizon: int, output: Location | None = None) -> None:
        """Refuse what these data cannot give, or `output` cannot hold. It needs no fit."""
        panel = source.panel
        if self.intervals() and panel.grid:
            raise MorrowError("level shapes a table's columns. For a grid, choose quantiles in the fit.")
        steps = horizon if self.total is None else count_totals(source, horizon, self.total)
        check_holds(output, grid=bool(panel.grid), rows=panel.items * panel.channels * steps)


def history(fitted: Fitted, data: Any, options: ReadOptions) -> Source:
    """The fitted data, or `data` read the way they were. The notes are only those that are new."""
    check_reading(fitted, options, data is not None)
    if data is None:
        return replace(fitted.source, notes=[])
    panel = fitted.source.panel
    if fitted.general and not any(member.shape.known.width for member in fitted.forecaster.ensemble.members):
        return load(data, options).without_absurd_values().seasoned(None)
    return load_like(data, panel, fitted.source.layout, fitted.reading_with(options)).without_absurd_values()


def ready(fitted: Fitted, source: Source, future: Any) -> Source:
    """`source` with the known covariates of the horizon, once its warnings have been given."""
    forecaster = fitted.forecaster
    if fitted.horizon + source.panel.calendar.slack > forecaster.horizon:
        raise MorrowError("This model cannot follow changes of the clocks. Convert the times to UTC.")
    source = with_future(
        source, future, forecaster.horizon, fitted.horizon, fitted.reading_with(ReadOptions())
    )
    notes = _fallback_notes(forecaster, source)
    tell([*source.notes, *notes], progress=False)
    return replace(source, notes=[*source.notes, *notes])


def pieces(fitted: Fitted, source: Source, request: Request) -> Iterator[Any]:
    """Pandas frames for runs of items, in order; or a grid's one Dataset."""
    request.check(source, fitted.horizon)
    panel, intervals = source.panel, request.intervals()
    levels = quantile_levels(intervals.values()) if intervals else fitted.levels
    forecaster = replace(fitted.forecaster, calibration=fitted.forecaster.calibration.including(levels))
    size = max(1, _PIECE_ROWS // (panel.channels * fitted.horizon))
    for start in range(0, panel.items, size):
        items = np.arange(start, min(start + size, panel.items))
        windows = Windows.at(panel, items, panel.lengths[items])
        checked = [forecaster.checked(batch) for batch in batches(forecaster, windows)]
        forecast = Forecast.concatenate((part for part, _ in checked), len(windows))
        if len(lost := windows[np.concatenate([lost for _, lost in checked])]):
            text = "left all that the model knows, so the last value is repeated. Fit again on these data"
            tell([Note(f"{len(lost)} series {text}: {source.names(lost)}.", warning=True)])
        if request.total is None:
            piece = source.layout.present(panel, items, forecast.at(levels), fitted.horizon)
        else:
            covariance = forecaster.calibration.covariance
            piece = totals(source, items, forecast, covariance, fitted.horizon, request.total, levels)
        yield _as_intervals(piece, intervals, panel.variables) if intervals else piece


def gathered(parts: Iterable[Any]) -> Any:
    """The `pieces` as one pandas frame or Dataset."""
    first, *rest = parts
    return pd.concat([first, *rest], ignore_index=True) if rest else first


def _as_intervals(frame: pd.DataFrame, intervals: dict[str, float], variables: int) -> pd.DataFrame:
    names = {"mean": _POINT_COLUMN} | {str(level): name for name, level in intervals.items()}
    return frame.rename(columns=names).drop(columns=["variable"] if variables == 1 else [])


def _fallback_notes(forecaster: Forecaster, source: Source) -> list[Note]:
    panel, windows = source.panel, Windows.last(source.panel)
    starved = np.concatenate([forecaster.starved(batch) for batch in batches(forecaster, windows)])
    problems = {"too few recent values, so the last one is repeated (the model naive)": starved}
    if not panel.grid:
        problems["no values, so the forecast is empty"] = windows.age() == 0
    notes = []
    for problem, affected in problems.items():
        if count := int(affected.sum()):
            verb, names = "has" if count == 1 else "have", source.names(windows[affected])
            text = f"{count} series {verb} {problem}: {names}."
            notes.append(Note(text, warning=True))
    return notes
