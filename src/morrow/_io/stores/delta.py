"""Delta Lake tables, through deltalake."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from morrow._core.files import check_folder
from morrow._core.messages import MorrowError, require
from morrow._core.urls import is_url, shown
from morrow._io.stores import reaching, taken
from morrow._io.stores.values import cannot_hold, check_unchanged, is_text

PROTOCOLS = ("s3", "s3a", "gs", "az", "abfs", "abfss", "adl", "hdfs", "lakefs")  # those that deltalake reads
_MODES = {"fail": "error", "append": "append", "replace": "overwrite"}


def export_delta(place: str, partition: Mapping[str, str | None], path: Path) -> None:
    """Copy the latest version's rows to a Parquet file, without the columns that `partition` selects by."""
    conditions = [
        _quote(name, '"') + (" IS NULL" if value is None else " = " + _quote(value, "'"))
        for name, value in partition.items()
    ]
    with reaching("read", place):
        table = _deltalake().DeltaTable(place)
        columns = pa.schema(table.schema().to_arrow())
        schema = pa.schema((x.name, _delta_type(x.type)) for x in columns if x.name not in partition)
        batches = pa.RecordBatchReader.from_stream(table.scan(predicate=" AND ".join(conditions) or None))
        with parquet.ParquetWriter(path, schema) as writer:
            for batch in batches:
                writer.write_batch(batch.select(schema.names).cast(schema))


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


@contextmanager
def prepare_delta(path: Path, place: str, if_exists: str) -> Iterator[Callable[[], None]]:
    """Yield a function that commits the rows of a Parquet file. The table keeps its columns and types."""
    deltalake = _deltalake()
    with reaching("write", place):
        exists = deltalake.DeltaTable.is_deltatable(place)
        existing = pa.schema(deltalake.DeltaTable(place).schema().to_arrow() if exists else [])
    types = dict(zip(existing.names, existing.types, strict=True))

    def commit() -> None:
        merging = None if set(types) == set(schema.names) else "merge"  # which may reorder the columns
        with reaching("write", place):
            batches = pa.RecordBatchReader.from_batches(schema, (x.cast(schema) for x in file.iter_batches()))
            deltalake.write_deltalake(place, batches, mode=_MODES[if_exists], schema_mode=merging)

    with parquet.ParquetFile(path) as file:
        schema = pa.schema((x.name, types.get(x.name, _delta_type(x.type))) for x in file.schema_arrow)
        for column in schema:
            if exists and if_exists == "append" and column.name not in types:
                raise cannot_hold(shown(place), column.name)
            for batch in file.iter_batches(columns=[column.name]):
                _check_column(shown(place), column, batch[column.name])
        yield commit


def _check_column(table: str, column: pa.Field, values: pa.Array) -> None:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    try:
        stored = values.cast(column.type, safe=False)
    except pa.ArrowException as error:
        raise cannot_hold(table, column.name, str(error)) from None
    check_unchanged(table, column.name, values, stored)


def _delta_type(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Delta has. It keeps times in microseconds, and zoned ones in UTC."""
    if pa.types.is_dictionary(kind):
        return _delta_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.large_string() if is_text(kind) or pa.types.is_null(kind) else kind


def _quote(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _deltalake() -> Any:
    return require("deltalake", "delta", "This Delta table")
