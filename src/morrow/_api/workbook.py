"""The sheets that follow the forecast in a workbook."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from morrow._core.messages import Note
from morrow._engine import Forecaster
from morrow._io.forecast_file import BOTTOM, rollup_column
from morrow._io.output import SHEET_CELL_LENGTH

_MOST_TOTALS = 20_000


def has_cheap_totals(forecaster: Forecaster, series: int) -> bool:
    """Totals take a second forecast."""
    costs = {member.model.traits.cost for member in forecaster.ensemble.members}
    return series <= _MOST_TOTALS and "pretrained" not in costs


def further_sheets(
    result: Any, totals: pd.DataFrame | None, notes: Sequence[Note]
) -> dict[str, pd.DataFrame]:
    """Those that have any rows, by name."""
    sheets = {}
    if isinstance(result, pd.DataFrame) and (rollup := rollup_column(result)):
        sheets["Aggregates"] = result[result[rollup] != BOTTOM]
    if totals is not None:
        sheets["Totals"] = totals
    ordered = sorted(dict.fromkeys(notes), key=lambda note: not note.warning)
    rows = [("warning" if note.warning else "note", str(note)[:SHEET_CELL_LENGTH]) for note in ordered]
    sheets["Notes"] = pd.DataFrame(rows, columns=["kind", "note"])
    return {name: sheet for name, sheet in sheets.items() if len(sheet)}
