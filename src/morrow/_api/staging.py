"""Lets every verb read and write URLs, databases and Delta tables, while it sees only frames and local files.

Inputs are fetched first. Outputs go to a temporary folder, and on to their places if the verb succeeds.
"""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from morrow._core.messages import MorrowError
from morrow._core.options import Destination, Query
from morrow._core.urls import is_database, is_url, shown
from morrow._io.parquet import needs_delta_library
from morrow._io.stores.delta import check_delta, read_delta, write_delta
from morrow._io.stores.remote import Remote
from morrow._tables.formats import is_dask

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
        query = Query(query=named.pop("query", None) if Query in groups else None).query
        asked = {
            x: named.pop(x) for x in ("output_table", "if_exists") if x in named and Destination in groups
        }
        given = dict(signature.bind(*positional, **named).arguments)
        given |= given.pop(rest, {}) if rest else {}
        data, destination = given.get(main or ""), Destination(**asked)
        with Stage() as stage:
            _stage_outputs(stage, given, destination if Destination in groups else None, writes)
            if main and query is not None:
                given[main] = stage.queried(data, query)
            for name in (name for name in (*_TABLES, *_MODELS) if name in given and name != writes):
                # A cluster's workers read their own parts.
                if name != main or not given.get("cluster") or is_database(data) or _local(data) is not data:
                    given[name] = stage.fetched(given[name], Query in groups and name in _TABLES)
            result = verb(**given)
            stage.send()
        if is_dask(data) and isinstance(result, pd.DataFrame):
            from dask.dataframe import from_pandas

            return from_pandas(result, npartitions=1)
        return result

    return run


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

    @cached_property
    def _folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="morrow-"))).resolve()

    def queried(self, data: Any, query: str) -> pd.DataFrame:
        if not (url := _database_url(data)):
            raise MorrowError("query needs a database: give its URL, or an SQLite file. Or leave query out.")
        from morrow._io.stores.sql import Database

        return Database.at(url).read(query)

    def fetched(self, given: Any, is_table: bool) -> Any:
        """A frame or a local path in place of each URL."""
        if isinstance(given, list | tuple) and any(map(is_url, given)):
            return [self.fetched(one, is_table) for one in given]
        given = _local(given)
        if is_table and needs_delta_library(given):
            return read_delta(str(Path(given).expanduser()))
        if not is_url(given):
            return given
        if is_database(given):
            if not is_table:
                raise MorrowError(f"{shown(given)} is a database, and a file is needed here.")
            from morrow._io.stores.sql import Database

            return Database.at(given).read(None)
        members = (remote := Remote(given)).members()
        if is_table and any(name.parts[:1] == ("_delta_log",) for name in members.values()):
            return read_delta(given)
        remote.download(members, copy := self._mirror(remote, given))
        return copy

    def table(self, output: Any, destination: Destination) -> Path | None:
        """A Parquet file that stands in for a database's table or a Delta table; None for other outputs."""
        output, if_exists = _local(output), destination.if_exists or "fail"
        if is_database(output) or destination.output_table is not None:
            if not (url := _database_url(output)):
                raise MorrowError("output_table needs a database as the output: its URL, or an SQLite file.")
            from morrow._io.stores.sql import Database

            (database := Database.at(url, destination.output_table)).check_writable(if_exists)
            send = partial(database.write, if_exists=if_exists)
        elif place := _delta_place(output):
            check_delta(place, if_exists)
            send = partial(write_delta, place=place, if_exists=if_exists)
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
        for path, send in self._sendings:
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


def _database_url(given: Any) -> str | None:
    """A path is taken for an SQLite file."""
    if is_url(given := _local(given)):
        return given if is_database(given) else None
    is_path = isinstance(given, str | os.PathLike) and given != "-"
    return f"sqlite:///{Path(given).expanduser()}" if is_path else None


def _delta_place(output: Any) -> str | None:
    """Of an output whose name ends in .delta, or that is a local Delta table already."""
    if not isinstance(output, str | os.PathLike):
        return None
    place = os.fspath(output).rstrip("/")
    return place if place.lower().endswith(".delta") or os.path.isdir(f"{place}/_delta_log") else None  # noqa: PTH112
