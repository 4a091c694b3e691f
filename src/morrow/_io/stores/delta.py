"""Delta Lake tables, through deltalake. A plain local one is read without it, as Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from morrow._core.files import check_folder
from morrow._core.messages import MorrowError, require
from morrow._core.urls import is_url, reason, shown
from morrow._io.stores import taken


def read_delta(place: str) -> pd.DataFrame:
    """The latest version, without the rows that are marked as deleted."""
    with _library("read", place) as deltalake:
        rows = pa.table(deltalake.DeltaTable(place).scan())
    texts = {pa.string_view(): pa.large_string()}
    plain = pa.schema((column.name, texts.get(column.type, column.type)) for column in rows.schema)
    return rows.cast(plain).to_pandas(date_as_object=False)


def check_delta(place: str, if_exists: str) -> None:
    """Refuse, before any work, a place that is out of reach, or that holds what must not be replaced."""
    with _library("write", place) as deltalake:
        if not is_url(place):
            check_folder(place)
        if deltalake.DeltaTable.is_deltatable(place):
            if if_exists == "fail":
                raise taken(shown(place))
        elif not is_url(place) and any(x.suffix != ".parquet" for x in Path(place).glob("[!_]*")):
            raise MorrowError(f"Cannot write {place}: it is a folder of other files. Choose another name.")


def write_delta(path: Path, place: str, if_exists: str) -> None:
    """The rows of a Parquet file, as one commit. Earlier versions stay in the table's history."""
    modes: dict[str, dict[str, Any]] = {
        "fail": {"mode": "error"},
        "append": {"mode": "append"},
        "replace": {"mode": "overwrite", "schema_mode": "overwrite"},
    }
    with _library("write", place) as deltalake, parquet.ParquetFile(path) as file:
        batches = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
        deltalake.write_deltalake(place, batches, **modes[if_exists])


@contextmanager
def _library(action: str, place: str) -> Iterator[Any]:
    deltalake = require("deltalake", "delta", "This Delta table")
    try:
        yield deltalake
    except MorrowError:
        raise
    except Exception as error:  # some of its errors are of no narrower class
        raise MorrowError(f"Cannot {action} {shown(place)}: {reason(error, place)}.") from None
