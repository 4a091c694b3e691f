"""Columns of 0 and 1, which mark rows and measure nothing. People often leave the 0 out."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from morrow._core.messages import Note


def is_flag(column: pd.Series) -> bool:
    """Whether a column holds 1 or true, and otherwise only 0, false or nothing."""
    if column.dtype.kind not in "biuf" or not column.iloc[:100].dropna().isin([0, 1]).all():
        return False
    values = column.dropna()
    return bool(values.any() and (values.dtype.kind == "b" or values.isin([0, 1]).all()))


def fill_flags(frame: pd.DataFrame, flags: Sequence[str], notes: list[Note]) -> pd.DataFrame:
    """`frame` with 0 in the empty cells of those `flags` in which no 0 is written."""
    filled = {}
    for name in flags:
        column = frame.get(name)
        if column is not None and column.hasnans and (column.dropna() == 1).all():
            filled[name] = column.notna().astype(bool if column.dtype.kind == "b" else np.int64)
            notes.append(Note(f"An empty cell of the flag {name!r} is read as 0."))
    return frame.assign(**filled) if filled else frame


def drop_flags(names: list[str], columns: Mapping[str, pd.Series], is_wide: bool) -> list[str]:
    """`names` without the flags that stand beside a real measure.

    In a table that `is_wide`, a column of 0 and 1 may instead be one of several products that sell slowly.
    """
    flags = {name for name in names if is_flag(columns[name]) and not (columns[name] == 1).all()}
    measures = [name for name in names if name not in flags]
    if not flags or not measures:
        return names
    if is_wide and sum(_is_sparse_count(columns[name]) for name in measures) > 1:
        return names
    stems = {re.sub(r"\d+", "", name) for name in measures}  # sku_7 is of a kind with sku_8
    return [name for name in names if re.sub(r"\d+", "", name) in stems]


def _is_sparse_count(column: pd.Series) -> bool:
    return bool((column == 0).mean() > 0.1 and (column == 1).any() and not (column.dropna() % 1).any())
