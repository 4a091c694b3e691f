"""Numbers such as -999, which may stand for a missing value."""

import re

import numpy as np

from morrow._core.notes import Note
from morrow._io.tables.words import listed

_SENTINEL = re.compile(
    r"-(9+(\.9+)?|[12]00+|32768|32767|999+0|[\d.]+e\+[23]\d)|9{2,}(\.9+)?|32767|65535|[\d.]+e\+[23]\d"
)


def note_sentinels(columns: dict[str, np.ndarray], notes: list[Note]) -> None:
    """Point out an extreme that is spelt like a sentinel and lies well apart from the other values."""
    found: dict[str, list[str]] = {}
    for name, values in columns.items():
        for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)) if values.dtype.kind in "if" else ():
            if _SENTINEL.fullmatch(spelt := f"{extreme:.7g}") and _lies_apart(extreme, values):
                found.setdefault(spelt, []).append(name)
    for spelt, holders in found.items():
        text = f"{spelt} lies far from the other values of {listed(holders)}, and may stand for 'missing'."
        notes.append(Note(text, "na_values", warning=True))


def _lies_apart(extreme: float, values: np.ndarray) -> bool:
    rest = np.unique(values[(values != extreme) & ~np.isnan(values)]).astype(float)
    if len(rest) <= 2:
        return False
    share = 0.1 if extreme < 0 <= rest[0] else 0.5  # a lone negative needs less of a gap
    return bool(np.abs(rest - extreme).min() > share * np.ptp(rest))
