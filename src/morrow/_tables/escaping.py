"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula, as OWASP advises."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A text with apostrophes of its own before the sign gets one more, so that reading can always remove one.
_FORMULA = r"'*(?: *[-=+@＝＋－＠]|[\t\r\n])"
_ESCAPED = rf"^'({_FORMULA})"
_NUMBER = r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def escape(cell: object) -> object:
    """The cell, with an apostrophe before it if it is text that a spreadsheet would run."""
    is_formula = isinstance(cell, str) and re.match(_FORMULA, cell) and not re.fullmatch(_NUMBER, cell)
    return f"'{cell}" if is_formula else cell


def escape_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with its header and its texts escaped."""
    frame = frame.rename(columns=escape)
    for position, (_, column) in enumerate(frame.items()):
        distinct = column.dropna().unique().tolist() if column.dtype.kind in "OU" else []
        if changes := {cell: escaped for cell in distinct if (escaped := escape(cell)) is not cell}:
            cells = column.astype(object)
            frame.isetitem(position, cells.mask(cells.isin(changes), cells.map(changes)))
    return frame


def unescape(cell: str) -> str:
    """The text that `escape` was given."""
    return re.sub(_ESCAPED, r"\1", cell) if cell.startswith("'") else cell


def unescape_table(cells: pa.Table) -> pa.Table:
    """A table of text with `unescape` applied to each cell."""
    for position, column in enumerate(cells.columns):
        if pc.any(pc.starts_with(column, "'")).as_py():
            plain = pc.replace_substring_regex(column, _ESCAPED, r"\1")
            cells = cells.set_column(position, cells.field(position), plain)
    return cells
