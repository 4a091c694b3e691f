"""Numbers such as -999, which stand for a missing value."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from morrow._core.notes import Note
from morrow._io.tables.words import listed, plain

_LIKELY = re.compile(r"-(9+(\.9+)?|[12]00+|32768|32767|999+0)|9{2,}(\.9+)?|32767|65535|-?[\d.]+e\+[23]\d")
_UNMISTAKABLE = re.compile(  # the last are the fill values of Fortran, NetCDF and 32-bit floats
    r"-(9{3,}(\.9+)?|99\.9+|3276[78])|9{4,}(\.9+)?|999\.9|-?(1e\+(20|3\d)|9\.9\d*e\+3\d|3\.4\d*e\+38)"
)
_DECLARATION = re.compile(
    r"missing|no.?data|fill.?value|not available|undefined|fehlwert|fehlend|manquant|faltante|mancant|ontbrek"
)
# Negative, or one digit over and over: other numbers on such a line count days, or number a footnote.
_DECLARED = re.compile(r"(?<![\w.-])(?:-?\d(?:\.\d+)?e\+?\d\d|(?:-\d+|99|(\d)\1{2,})(?:[.,]\d+)?)(?![\w%/-])")


def declared_sentinels(lines: Iterable[str]) -> tuple[float, ...]:
    """The numbers in lines such as "Missing values are -999"."""
    declarations = filter(_DECLARATION.search, (plain(line[:500]).replace("−", "-") for line in lines))
    numbers = (number[0] for line in declarations for number in _DECLARED.finditer(line))
    return tuple(float(number.replace(",", ".")) for number in numbers)


def without_sentinels(
    columns: dict[str, pd.Series], declared: Collection[float], guess: bool, notes: list[Note]
) -> dict[str, pd.Series]:
    """`columns` with NaN for the `declared` numbers and, with `guess`, for the unmistakable ones."""
    numeric = {name: column.to_numpy() for name, column in columns.items() if column.dtype.kind in "if"}
    guessed = {mark for values in numeric.values() for mark in _unmistakable(values)} if guess else set()
    marks, cleaned = sorted({*declared, *guessed}), dict(columns)
    holders: dict[float, list[str]] = {}
    for name, values in numeric.items() if marks else ():
        if held := _beyond_the_rest(marks, values):
            cleaned[name] = columns[name].mask(np.isin(values, held))
        for mark in held:
            holders.setdefault(mark, []).append(name)
    for mark, names in holders.items():
        reason = "as the file declares" if mark in declared else "since it lies far from every other value"
        text = f"{mark:.7g} in {listed(names)} is read as missing, {reason}."
        notes.append(Note(text, "na_values", warning=mark not in declared))
    return cleaned


def _beyond_the_rest(marks: list[float], values: np.ndarray) -> list[float]:
    """The `marks` among `values`. Where real values lie on both sides of one, it is a value too."""
    rest = values[~np.isin(values, marks) & ~np.isnan(values)]
    return [mark for mark in marks if mark in values and not (len(rest) and rest.min() < mark < rest.max())]


def _unmistakable(values: np.ndarray) -> list[float]:
    if not any(_is_spelt(extreme, _UNMISTAKABLE) for extreme in _extremes(values)):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    marks = [value for value in ends if _is_spelt(value, _UNMISTAKABLE)]
    rest = distinct[~np.isin(distinct, marks)].astype(float)

    def share(mark: float) -> float:
        """One negative may be a refund, and a large number a record, so these need more of a gap."""
        return 10 if mark > 0 else 0.1 if np.all(rest >= 0) and counts[distinct == mark] > 1 else 3

    return [mark for mark in marks if _lies_apart(mark, rest, share(mark))]


def note_likely_sentinels(columns: dict[str, np.ndarray], notes: list[Note]) -> None:
    """Point out an extreme that is spelt like a sentinel and lies well apart from the other values."""
    found: dict[str, list[str]] = {}
    for name, values in columns.items():
        for extreme in _extremes(values) if values.dtype.kind in "if" else ():
            if _is_spelt(extreme, _LIKELY):
                rest = np.unique(values[(values != extreme) & ~np.isnan(values)]).astype(float)
                # A lone negative needs less of a gap.
                if _lies_apart(extreme, rest, 0.1 if extreme < 0 and np.all(rest >= 0) else 0.5):
                    found.setdefault(f"{extreme:.7g}", []).append(name)
    for spelt, holders in found.items():
        text = f"{spelt} lies far from the other values of {listed(holders)}, and may stand for 'missing'."
        notes.append(Note(text, "na_values", warning=True))


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(values), np.fmax.reduce(values)


def _is_spelt(value: float, spelling: re.Pattern[str]) -> bool:
    return spelling.fullmatch(f"{value:.7g}") is not None


def _lies_apart(value: float, rest: np.ndarray, share: float) -> bool:
    """Whether the gap to the distinct values `rest` is more than a `share` of their range."""
    return len(rest) > 2 and bool(np.abs(rest - value).min() > share * np.ptp(rest))
