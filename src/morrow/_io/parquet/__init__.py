"""A folder of Parquet files, or one such file, as a stream of batches."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from morrow._core.messages import MorrowError
from morrow._tables.outline import check_columns

WHOLE_CELLS = 40_000_000  # up to here a table is read whole, with everything that the table reader can do
BATCH_ROWS = 1 << 18
_BATCH_CELLS = 1 << 24
_SAMPLE_PLACES, _SAMPLE_ROWS = 6, 20_000
_ENDINGS = (".parquet", ".pq", ".parq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Files:
    """`parts` are each file's path, and the columns that folders such as `store=7` give it.

    `unlike` has one part for each set of columns that the files hold. `filesystem` is fsspec's, for a URL.
    """

    path: Path
    schema: pa.Schema
    parts: list[tuple[str, dict[str, Any]]]
    unlike: list[int]
    rows: int
    filesystem: Any = None

    @property
    def is_large(self) -> bool:
        return self.rows * len(self.schema) > WHOLE_CELLS

    def whole(self) -> pd.DataFrame:
        return self.frame(list(self.batches(self.schema.names)))

    def sample(self) -> pd.DataFrame:
        """Rows from a few places that lie far apart."""
        found, names = [], self.schema.names
        for part in sorted({*_spread(len(self.parts), _SAMPLE_PLACES), *self.unlike[:_SAMPLE_PLACES]}):
            path, keys = self.parts[part]
            with _blamed(path), parquet.ParquetFile(path) as file:
                for group in _spread(file.num_row_groups, max(1, _SAMPLE_PLACES // len(self.parts))):
                    batches = file.iter_batches(min(_SAMPLE_ROWS, _batch_rows(names)), [group])
                    found += [self._columns(batch, keys, names) for batch in islice(batches, 1)]
        return self.frame(found)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """The next batch is decoded while the caller works on this one."""
        stream = self._read(names)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, stream, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, stream, None)
                yield batch

    def frame(self, batches: Sequence[pa.Table]) -> pd.DataFrame:
        with _blamed(self.path):
            return pa.concat_tables(batches or [self.schema.empty_table()]).to_pandas(date_as_object=False)

    def _read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for path, keys in self.parts:
            reading = {"filesystem": self.filesystem, "pre_buffer": False, "buffer_size": 1 << 20}
            with _blamed(path), parquet.ParquetFile(path, **reading) as file:
                held = set(file.schema_arrow.names)
                stored = [name for name in names if name in held]
                for batch in file.iter_batches(_batch_rows(names), columns=stored, use_threads=False):
                    if len(batch):
                        yield self._columns(batch, keys, names)

    def _columns(self, batch: pa.RecordBatch, keys: dict[str, Any], names: Sequence[str]) -> pa.Table:
        """A column that the file lacks comes from its folders' names, or is empty."""
        batch.validate(full=True)  # damaged text would otherwise fail much later
        columns, held = {}, set(batch.schema.names)
        for name in names:
            kind = self.schema.field(name).type
            column = batch[name] if name in held else pa.repeat(pa.scalar(keys.get(name), kind), len(batch))
            columns[name] = column.cast(kind)
        return pa.table(columns)


def find_files(data: object) -> Files | None:
    """The files of a folder, or a Parquet file that is large. A small one is only checked for damage."""
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if os.path.isdir(path):  # noqa: PTH112, since Path.is_dir raises for a name that is too long
        return gather(path, _members(path))
    if not _begins_as_parquet(path):
        return None
    with _blamed(path), parquet.ParquetFile(path) as file:
        check_columns(file.metadata.num_columns)
        if file.metadata.num_rows * file.metadata.num_columns > WHOLE_CELLS:
            return gather(path, [path])
        for batch in file.iter_batches():
            batch.validate(full=True)
    return None


def needs_delta_library(data: object) -> bool:
    """Whether `data` is a Delta Lake table whose rows are not simply those of its current files."""
    if not isinstance(data, str | os.PathLike) or not os.path.isdir(Path(data, "_delta_log").expanduser()):  # noqa: PTH112
        return False
    try:
        _delta_files(Path(data).expanduser())
    except MorrowError:
        return True
    return False


def is_part(name: PurePath) -> bool:
    """Whether a file of this name, within its folder, may hold some of the table's rows."""
    return not _is_hidden(name) and name.suffix.lower() in (*_ENDINGS, "")


def has_versions(names: Iterable[PurePath]) -> bool:
    """Whether the files of a folder are those of a Delta Lake, Hudi or Iceberg table."""
    return any({"_delta_log", ".hoodie"} & {*name.parts} or ".metadata.json" in name.name for name in names)


def _is_hidden(name: PurePath) -> bool:
    return any(part[0] in "._" for part in name.parts)


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _batch_rows(names: Sequence[str]) -> int:
    return max(1, min(BATCH_ROWS, _BATCH_CELLS // max(1, len(names))))


def _begins_as_parquet(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(4) == b"PAR1"
    return False


def _members(folder: Path) -> list[Path]:
    """Hive and Athena give their files no ending, so those are known by their first bytes."""
    shown = (x for x in sorted(folder.rglob("*")) if not _is_hidden(x.relative_to(folder)) and x.is_file())
    paths = [path for path in shown if path.suffix.lower() in _ENDINGS or _begins_as_parquet(path)]
    if not (paths := _current(folder, paths)):
        raise MorrowError(f"{folder} is a folder with no Parquet files. Give a file, or a folder of them.")
    return paths


def _current(folder: Path, paths: list[Path]) -> list[Path]:
    """`paths` without those that a Delta Lake table, in or around `folder`, has superseded."""
    top = root = folder.resolve()
    places = {path: root / path.relative_to(folder) for path in paths}
    while "=" in top.name or top.name == "data":  # a partition, or the files of an Iceberg table
        top = top.parent
    above = {parent for place in places.values() for parent in place.parents} - set(top.parents)
    for table in sorted(above):
        if (table / "_delta_log").is_dir():
            live = _delta_files(table)
            if lost := [file for file in live if file.is_relative_to(root) and not file.exists()]:
                raise _not_followed(
                    table, "a Delta Lake", f"whose log names a file that is gone, {lost[0].name}"
                )
            paths = [path for path in paths if places[path] in live or table not in places[path].parents]
        elif (table / ".hoodie").is_dir():
            raise _not_followed(table, "a Hudi", "whose timeline Morrow cannot follow")
        elif any(table.glob("metadata/*.metadata.json*")):
            raise _not_followed(table, "an Iceberg", "whose snapshots Morrow cannot follow")
    return paths


def _delta_files(table: Path) -> set[Path]:
    """The files of the table's latest version."""
    live: dict[Path, bool] = {}  # and whether rows of each are deleted
    try:
        for actions in _delta_versions(table):
            for removed in filter(None, (action.get("remove") for action in actions)):
                live.pop(table / unquote(removed["path"]), None)
            for added in filter(None, (action.get("add") for action in actions)):
                live[table / unquote(added["path"])] = bool(added.get("deletionVector"))
                if re.search(r":/|^/|\.\./", added["path"]):
                    raise _not_followed(table, "a Delta Lake", "with files in other places")
            for metadata in filter(None, (action.get("metaData") for action in actions)):
                if (
                    dict(metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none")
                    != "none"
                ):
                    raise _not_followed(table, "a Delta Lake", "that stores its columns under other names")
    except (AttributeError, LookupError, OSError, TypeError, ValueError, pa.ArrowException) as error:
        raise _not_followed(table, "a Delta Lake", "whose log is damaged") from error
    if any(live.values()):
        raise _not_followed(table, "a Delta Lake", "with deletion vectors")
    return set(live)


def _delta_versions(table: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the newest checkpoint, and of each commit after it."""
    log = sorted((table / "_delta_log").iterdir())
    checkpoints = [path for path in log if re.fullmatch(r"\d{20}\.checkpoint\.parquet", path.name)]
    first = int(checkpoints[-1].name[:20]) + 1 if checkpoints else 0
    commits = [path for path in log if re.fullmatch(r"\d{20}\.json", path.name) and int(path.stem) >= first]
    saved = [action for path in checkpoints[-1:] for action in parquet.read_table(path).to_pylist()]
    unbroken = [int(path.stem) for path in commits] == list(range(first, first + len(commits)))
    if not (unbroken and (saved or commits)) or any(action.get("sidecar") for action in saved):
        raise _not_followed(table, "a Delta Lake", "whose log Morrow cannot follow")
    yield saved
    for path in commits:
        yield [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _not_followed(table: Path, kind: str, reason: str) -> MorrowError:
    return MorrowError(
        f"{table} is {kind} table {reason}, so its files may not be its current rows. Read it with its own "
        "library, and give the frame; or export it to a folder of plain Parquet files."
    )


def gather(root: Path, paths: list[Path], filesystem: Any = None) -> Files:
    schemas: list[pa.Schema] = []
    unlike, rows = [], 0
    for part, path in enumerate(paths):
        with _blamed(path), parquet.ParquetFile(path.as_posix(), filesystem=filesystem) as file:
            rows += file.metadata.num_rows
            fields = [
                field
                for field in file.schema_arrow
                if not field.name.startswith("__index_level_") or pa.types.is_temporal(field.type)
            ]
            schema = pa.schema((field.name, _plain(field.type)) for field in fields)
        if schema not in schemas:
            schemas.append(schema)
            unlike.append(part)
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
    except pa.ArrowException as error:
        raise MorrowError(f"The files in {root} disagree: {error}. Save them with the same types.") from error
    check_columns(len(schema))
    if len(set(schema.names)) < len(schema):
        raise MorrowError(f"Several columns of {root} have the same name. Rename them.")
    keys = _folder_keys(root, paths).drop(columns=schema.names, errors="ignore")
    for field in pa.Schema.from_pandas(keys, preserve_index=False):
        schema = schema.append(field)
    records = keys.to_dict("records") if len(keys.columns) else [{}] * len(paths)
    return Files(
        root, schema, list(zip(map(Path.as_posix, paths), records, strict=True)), unlike, rows, filesystem
    )


def _folder_keys(root: Path, paths: list[Path]) -> pd.DataFrame:
    """A row for each file, from the folders named key=value above it. An id such as 007 stays text."""
    folders = [path.relative_to(root).parts[:-1] for path in paths]
    pairs = ([part.partition("=") for part in parts if "=" in part] for parts in folders)
    keys = pd.DataFrame(
        [{key: unquote(value.replace(_HIVE_NULL, "")) for key, _, value in named} for named in pairs]
    )
    if keys.isna().any(axis=None):
        raise MorrowError(f"Only some files in {root} lie in folders named key=value. Move the others out.")
    for name, texts in keys.items():
        if texts.str.fullmatch(r"-?(0|[1-9]\d{0,17})").all():
            keys[name] = texts.astype(np.int64)
        elif texts.str.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?").all():
            keys[name] = pd.to_datetime(texts, format="ISO8601", errors="coerce")
    return keys


def _spread(total: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, total - 1, min(count, total)).astype(int)).tolist()


@contextmanager
def _blamed(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        reason = str(error).partition("\n")[0][:150]
        raise MorrowError(f"{path} is damaged or cut short ({reason}). Save or download it again.") from error
