"""A folder of Parquet files, or one such file, as a stream of batches."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from morrow._core.errors import MorrowError

WHOLE_CELLS = 40_000_000  # up to here a table is read whole, with everything that the table reader can do
BATCH_ROWS = 1 << 18
_SAMPLE_PLACES, _SAMPLE_ROWS = 6, 20_000

Batch = dict[str, pa.Array]


@dataclass(frozen=True)
class Files:
    """`parts` are each file's path, and the columns that folders such as `store=7` give it."""

    path: Path
    schema: pa.Schema
    parts: list[tuple[str, dict[str, Any]]]
    rows: int

    @property
    def is_large(self) -> bool:
        return self.rows * len(self.schema) > WHOLE_CELLS

    def whole(self) -> pd.DataFrame:
        return self._frame(list(self.batches(self.schema.names)))

    def sample(self) -> pd.DataFrame:
        """Rows from a few places that lie far apart."""
        found = []
        for path, keys in _spread(self.parts, _SAMPLE_PLACES):
            with _blamed(path), parquet.ParquetFile(path) as file:
                for group in _spread(range(file.num_row_groups), max(1, _SAMPLE_PLACES // len(self.parts))):
                    stored = [name for name in self.schema.names if name not in keys]
                    for batch in file.iter_batches(_SAMPLE_ROWS, [group], stored):
                        found.append(self._columns(batch, keys, self.schema.names))
                        break
        return self._frame(found)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """Text comes dictionary-encoded. The next batch is decoded while the caller works on this one."""
        stream = self._read(names)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, stream, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, stream, None)
                yield batch

    def _read(self, names: Sequence[str]) -> Iterator[Batch]:
        for path, keys in self.parts:
            stored = [name for name in names if name not in keys]
            texts = [name for name in stored if is_text(self.schema.field(name).type)]
            with (
                _blamed(path),
                parquet.ParquetFile(
                    path, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
                ) as file,
            ):
                if absent := [name for name in stored if name not in file.schema_arrow.names]:
                    raise MorrowError(f"{path} lacks the column {absent[0]!r}, which the other files have.")
                for batch in file.iter_batches(BATCH_ROWS, columns=stored, use_threads=False):
                    yield self._columns(batch, keys, names)

    def _columns(self, batch: pa.RecordBatch, keys: dict[str, Any], names: Sequence[str]) -> Batch:
        columns = {}
        for name in names:
            kind = self.schema.field(name).type
            column = pa.repeat(pa.scalar(keys[name], kind), len(batch)) if name in keys else batch[name]
            columns[name] = column if is_text(kind) and is_text(column.type) else column.cast(kind)
        return columns

    def _frame(self, batches: list[Batch]) -> pd.DataFrame:
        with _blamed(self.path):
            tables = [pa.table(batch).cast(self.schema) for batch in batches] or [self.schema.empty_table()]
            return pa.concat_tables(tables).to_pandas(date_as_object=False)


def find_files(data: object) -> Files | None:
    """The files of a folder, or a Parquet file that is large. None for anything else."""
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if path.is_dir():
        return _gather(path, _members(path))
    if path.suffix.lower() in (".parquet", ".pq") and path.is_file():
        files = _gather(path, [path])
        return files if files.is_large else None
    return None


def is_text(kind: pa.DataType) -> bool:
    return _plain(kind) in (pa.string(), pa.large_string())


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _members(folder: Path) -> list[Path]:
    paths = (
        path for path in sorted(folder.rglob("*")) if path.suffix.lower() in (".parquet", ".pq", ".parq")
    )
    shown = [path for path in paths if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    if not (files := [path for path in shown if path.is_file()]):
        raise MorrowError(f"{folder} is a folder with no Parquet files. Give a file, or a folder of them.")
    return files


def _gather(root: Path, paths: list[Path]) -> Files:
    schemas: list[pa.Schema] = []
    rows = 0
    for path in paths:
        with _blamed(path), parquet.ParquetFile(path) as file:
            rows += file.metadata.num_rows
            fields = [
                field
                for field in file.schema_arrow
                if not field.name.startswith("__index_level_") or pa.types.is_temporal(field.type)
            ]
            schema = pa.schema((field.name, _plain(field.type)) for field in fields)
        if schema not in schemas:
            schemas.append(schema)
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise MorrowError(f"The files in {root} disagree: {error}. Save them with the same types.") from error
    keys = _folder_keys(root, paths).drop(columns=schema.names, errors="ignore")
    for field in pa.Schema.from_pandas(keys, preserve_index=False):
        schema = schema.append(field)
    records = keys.to_dict("records") if len(keys.columns) else [{}] * len(paths)
    return Files(root, schema, list(zip(map(str, paths), records, strict=True)), rows)


def _folder_keys(root: Path, paths: list[Path]) -> pd.DataFrame:
    """A row for each file, from the folders named key=value above it. An id such as 007 stays text."""
    folders = [path.relative_to(root).parts[:-1] for path in paths]
    pairs = ([part.partition("=") for part in parts if "=" in part] for parts in folders)
    keys = pd.DataFrame([{key: unquote(value) for key, _, value in named} for named in pairs])
    if keys.isna().any(axis=None):
        raise MorrowError(f"Only some files in {root} lie in folders named key=value. Move the others out.")
    for name, texts in keys.items():
        if texts.str.fullmatch(r"-?(0|[1-9]\d{0,17})").all():
            keys[name] = texts.astype(np.int64)
        elif texts.str.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?").all():
            keys[name] = pd.to_datetime(texts, format="ISO8601", errors="coerce")
    return keys


def _spread(things: Sequence[Any], count: int) -> list[Any]:
    return [
        things[at] for at in np.unique(np.linspace(0, len(things) - 1, min(count, len(things))).astype(int))
    ]


@contextmanager
def _blamed(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        reason = str(error).partition("\n")[0][:150]
        raise MorrowError(f"{path} is damaged or cut short ({reason}). Save or download it again.") from error
