"""Delta Lake tables, through deltalake. A plain local one is read without it, as Parquet files."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from morrow._core.files import check_folder
from morrow._core.messages import MorrowError, require
from morrow._core.urls import is_url, shown
from morrow._io.stores import reaching, taken


def read_delta(place: str) -> pd.DataFrame:
    """The latest version, without the rows that are marked as deleted."""
    with reaching("read", place):
        rows = pa.table(_deltalake().DeltaTable(place).scan())
    texts = {pa.string_view(): pa.large_string()}
    plain = pa.schema((column.name, texts.get(column.type, column.type)) for column in rows.schema)
    return rows.cast(plain).to_pandas(date_as_object=False)


def check_delta(place: str, if_exists: str) -> None:
    """Refuse, before any work, a place that is out of reach, or that holds what must not be replaced."""
    with reaching("write", place):
        if not is_url(place):
            check_folder(place)
        if _deltalake().DeltaTable.is_deltatable(place):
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
    with reaching("write", place), parquet.ParquetFile(path) as file:
        batches = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
        _deltalake().write_deltalake(place, batches, **modes[if_exists])


def _deltalake() -> Any:
    return require("deltalake", "delta", "This Delta table")
