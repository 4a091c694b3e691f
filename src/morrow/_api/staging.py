"""Lets every verb read and write URLs, databases and Delta tables, while it sees only frames and local files.

Inputs are fetched first. Outputs go to a temporary folder, and on to their places if the verb succeeds.
"""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pandas as pd

from morrow._core.messages import MorrowError
from morrow._core.options import Destination, Query
from morrow._core.urls import is_database, is_url, shown
from morrow._io.parquet import needs_delta_library
from morrow._io.stores.delta import check_delta, read_delta, write_delta
from morrow._io.stores.remote import Remote
from morrow._tables.formats import is_dask

if TYPE_CHECKING:
    from morrow._io.stores.sql import Database

_SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_MAIN = ("data", "path", "actuals", "history", "events")  # the first that a verb has is what `query` reads
_TABLES = (*_MAIN, "future", "override", "ignore", "forecast")
_MODELS = ("init", "model", "models", "checkpoint", "options")
_OUTPUTS = ("output", "plot", "report", "save")


def staged(verb: Callable[..., Any], groups: tuple[type, ...], writes: str | None) -> Callable[..., Any]:
    """`groups` are the options that `verb` takes. `writes` is an output with the name of an input."""
    signature = inspect.signature(verb)
    main = next((name for name in _MAIN if name in signature.parameters), None)
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), None)

    @functools.wraps(verb)
    def run(*positional: Any, **named: Any) -> Any:
        query, destination = (
            _taken(group, named) if group in groups else None for group in (Query, Destination)
        )
        try:
            given = dict(signature.bind(*positional, **named).arguments)
        except TypeError:
            return verb(*positional, **named)  # which raises it under its own name
        given |= given.pop(rest, {}) if rest else {}
        data = given.get(main or "")
        with Stage() as stage:
            _stage_outputs(stage, given, destination, writes)
            if main and query and query.query is not None:
                given[main] = stage.queried(data, query.query)
            for name in (name for name in (*_TABLES, *_MODELS) if name in given and name != writes):
                if name == main and given.get("cluster") and not is_database(given[name]):
                    given[name] = _local(given[name])  # the workers read it
                else:
                    given[name] = stage.fetched(given[name], is_table=bool(query) and name in _TABLES)
            result = verb(**given)
            stage.send()
        if is_dask(data) and isinstance(result, pd.DataFrame):
            from dask.dataframe import from_pandas

            return from_pandas(result, npartitions=1)
        return result

    return run


def _taken(group: type, named: dict[str, Any]) -> Any:
    """The options of `group`, which leave `named`."""
    return group(**{entry.name: named.pop(entry.name) for entry in fields(group) if entry.name in named})


def _stage_outputs(
    stage: "Stage", given: dict[str, Any], destination: Destination | None, writes: str | None
) -> None:
    if is_url(given.get("logs")):
        raise MorrowError("logs takes a local folder, and no URL.")
    if given.get("resume") and any(is_url(given.get(name)) for name in _OUTPUTS):
        raise MorrowError("resume needs a local output, since checkpoints are kept beside it.")
    if destination and (table := stage.table(given.get("output"), destination)):
        given["output"] = table
    for name in (name for name in (*_OUTPUTS, writes) if name in given):
        given[name] = stage.file(given[name])


class Stage(ExitStack):
    """The temporary folder of one call, and what is to be sent from it. Errors name the real places."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, str] = {}
        self._sendings: list[tuple[Path, Callable[[Path], None]]] = []
        self._table: object = None  # the database's table, or the Delta table, that is to be written

    @cached_property
    def _folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="morrow-"))).resolve()

    def queried(self, data: Any, query: str) -> pd.DataFrame:
        if not (database := _database(data)):
            raise MorrowError("query needs a database: give its URL, or a file that ends in .db.")
        return database.read(query)

    def fetched(self, given: Any, is_table: bool) -> Any:
        """A frame or a local path in place of each URL."""
        if isinstance(given, list | tuple) and any(map(is_url, given)):
            return [self.fetched(one, is_table) for one in given]
        given = _local(given)
        if self._table and self._table == (_database(given) if is_database(given) else _delta_place(given)):
            raise MorrowError(
                f"{shown(str(given))} is also an input, and would be lost. Choose another output."
            )
        if is_table and needs_delta_library(given):
            return read_delta(str(Path(given).expanduser()))
        if not is_url(given):
            return given
        if is_database(given):
            if not (is_table and (database := _database(given))):
                raise MorrowError(f"{shown(given)} is a database, and a file is needed here.")
            return database.read(None)
        members = (remote := Remote(given)).members()
        if is_table and any(name.parts[:1] == ("_delta_log",) for name in members.values()):
            return read_delta(given)
        remote.download(members, copy := self._mirror(remote, given))
        return copy

    def table(self, output: Any, destination: Destination) -> Path | None:
        """A Parquet file that stands in for a database's table or a Delta table; None for other outputs."""
        output, if_exists = _local(output), destination.if_exists or "fail"
        if database := _database(output, destination.output_table):
            database.check_writable(if_exists)
            self._table, send = database, partial(database.write, if_exists=if_exists)
        elif destination.output_table is not None:
            raise MorrowError(
                "output_table needs a database as the output: its URL, or a file that ends in .db."
            )
        elif place := _delta_place(output):
            check_delta(place, if_exists)
            self._table, send = place, partial(write_delta, place=place, if_exists=if_exists)
        elif destination.if_exists:
            raise MorrowError(
                "if_exists is for a database's table or a Delta table. A file is just replaced."
            )
        else:
            return None
        self._sendings.append((file := self._folder / "table.parquet", send))
        return file

    def file(self, output: Any) -> Any:
        if not is_url(output := _local(output)):
            return output
        if is_database(output):
            raise MorrowError(
                f"{shown(output)} is a database, and this output is a file. Give a file's name."
            )
        (remote := Remote(output)).check_writable()
        self._sendings.append((copy := self._mirror(remote, output), remote.upload))
        return copy

    def send(self) -> None:
        for path, send in reversed(self._sendings):  # a table last, since appending cannot be repeated
            if path.exists():  # under torchrun, only the first process has written
                send(path)

    def _mirror(self, remote: Remote, url: str) -> Path:
        copy = remote.mirror(self._folder)
        self._names[str(copy)] = shown(url).rstrip("/")
        return copy

    def __exit__(self, *raised: Any) -> None:
        if isinstance(error := raised[1], MorrowError):
            for copy in sorted(self._names, key=len, reverse=True):
                error.cause = error.cause.replace(copy, self._names[copy])
                error.args = (str(error).replace(copy, self._names[copy]),)
        super().__exit__(*raised)


def _local(given: Any) -> Any:
    return unquote(given[7:]) if isinstance(given, str) and given.startswith("file://") else given


def _database(given: Any, table: str | None = None) -> "Database | None":
    """Of a URL, or of the path of an SQLite file."""
    is_path = isinstance(given := _local(given), str | os.PathLike) and not is_url(given)
    if not (is_database(given) or (is_path and Path(given).suffix.lower() in _SQLITE_ENDINGS)):
        return None
    from morrow._io.stores.sql import Database

    return Database(f"sqlite:///{Path(given).expanduser()}", table) if is_path else Database.at(given, table)


def _delta_place(given: Any) -> str | None:
    """Of a name that ends in .delta, or of a local Delta table."""
    if not isinstance(given, str | os.PathLike):
        return None
    place = given.rstrip("/") if is_url(given) else os.path.realpath(given)
    return place if place.lower().endswith(".delta") or os.path.isdir(f"{place}/_delta_log") else None  # noqa: PTH112
