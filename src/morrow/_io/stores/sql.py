"""A query's rows as a frame, and a result as a table in one transaction, through SQLAlchemy."""

import datetime
import io
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from morrow._core.messages import MorrowError, require
from morrow._core.urls import reason, shown
from morrow._io.stores import taken

sa = require("sqlalchemy", "sql", "A database")

_BATCH_ROWS = 1 << 16
_READ_ONLY = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}
_PADDED = 1042  # PostgreSQL's code for char(n)
_ARROW_KNOWS = (bool, int, float, str, datetime.date, type(None))


@dataclass(frozen=True)
class Database:
    """`table` is a name, or a schema and a name with a dot between them."""

    url: str = field(repr=False)
    table: str | None = None

    @classmethod
    def at(cls, url: str, table: str | None = None) -> "Database":
        """A URL may name its table after a #."""
        start, mark, name = url.rpartition("#")
        if not mark or "@" in name or "password" in start.rpartition("?")[2].rpartition("&")[2].lower():
            return cls(url, table)
        if table is not None:
            raise MorrowError(f"{shown(url)} names a table already. Leave output_table out.")
        return cls(start, name)

    def read(self, query: str | None) -> pd.DataFrame:
        """Nothing is committed, and PostgreSQL and SQLite refuse a query that writes."""
        if bool(query) == bool(self.table):
            raise MorrowError(
                f"{shown(self.url)} is a database. Choose the rows in one way: with --query, or by ending "
                "the URL in #TABLE."
            )
        with self._connected("read from") as connection, closing(connection.connection.cursor()) as cursor:
            if setting := _READ_ONLY.get(connection.dialect.name):
                cursor.execute(setting)
            # The driver's own cursor takes the text as it is, and spares an object for each row.
            cursor.execute(query or f"SELECT * FROM {_quoted(connection, self._table(connection, {}))}")
            if cursor.description is None:
                raise MorrowError("The query gives no rows. Write one SELECT.")
            names = [column[0] for column in cursor.description]
            columns = [_Column(padded=column[1] == _PADDED) for column in cursor.description]
            while rows := cursor.fetchmany(_BATCH_ROWS):
                for at, column in enumerate(columns):
                    column.add(list(map(itemgetter(at), rows)))
        if not columns or not columns[0].chunks:
            raise MorrowError(f"There are no such rows in {shown(self.url)}. Check the query or the table.")
        return pa.table([column.whole() for column in columns], names).to_pandas(date_as_object=False)

    def check_writable(self, if_exists: str) -> None:
        """Refuse, before any work, a database that is out of reach, and a table that must not be replaced."""
        if not self.table:
            raise MorrowError(f"{shown(self.url)} is a database. Name a table with --output-table.")
        if (file := self._file()) and file.parent.is_dir() and not file.exists():
            return
        with self._connected("write to") as connection:
            if not self._present(connection, if_exists):  # only a trial tells of rights, schemas and names
                with suppress(_Undo), _transaction(connection):
                    self._table(connection, {"trial": sa.Integer()}).create(connection)
                    raise _Undo

    def write(self, path: Path, if_exists: str) -> None:
        """The rows of a Parquet file. Readers see the old table until they see the whole new one."""
        with (
            parquet.ParquetFile(path) as file,
            self._connected("write to", creating=True) as connection,
            _transaction(connection),
        ):
            kinds = {one.name: _kind(file, one, connection.dialect.name) for one in file.schema_arrow}
            table = self._table(connection, kinds)
            self._make_room(connection, table, kinds, if_exists)
            for batch in file.iter_batches(_BATCH_ROWS):
                cells = [_cells(*pair) for pair in zip(batch.columns, kinds.values(), strict=True)]
                _insert(connection, table, pa.table(cells, table.columns.keys()))

    def _make_room(self, connection: Any, table: Any, kinds: dict[str, Any], if_exists: str) -> None:
        """A table that has all the columns is kept, with its other columns, grants, indexes and views."""
        spelt = str.lower if connection.dialect.name == "sqlite" else str
        present = {spelt(name): kind for name, kind in self._present(connection, if_exists).items()}
        if not present or (if_exists == "replace" and not set(map(spelt, kinds)) <= set(present)):
            table.drop(connection, checkfirst=True)
            table.create(connection)
            return
        for name, kind in kinds.items():
            if spelt(name) not in present or _loses(present[spelt(name)], kind, connection.dialect.name):
                raise MorrowError(
                    f"The table {self.table!r} has no column that can hold {name!r}, and is unchanged. "
                    "Alter it, drop it, or choose another."
                )
        if if_exists == "replace":
            if connection.dialect.name == "postgresql":  # or two runs at once would both leave their rows
                connection.connection.cursor().execute(
                    f"LOCK TABLE {_quoted(connection, table)} IN EXCLUSIVE MODE"
                )
            connection.execute(table.delete())

    def _present(self, connection: Any, if_exists: str) -> dict[str, Any]:
        """The type of each column, if the table exists and may be written to."""
        inspector, table = sa.inspect(connection), self._table(connection, {})
        if not inspector.has_table(table.name, table.schema):
            return {}
        if if_exists == "fail":
            raise taken(f"{self.table!r} in {shown(self.url)}")
        return {column["name"]: column["type"] for column in inspector.get_columns(table.name, table.schema)}

    def _table(self, connection: Any, kinds: dict[str, Any]) -> Any:
        schema, _, name = str(self.table).rpartition(".")
        if connection.dialect.name == "sqlite":  # it has no schemas
            schema, name = "", str(self.table)
        longest = connection.dialect.max_identifier_length
        for text in (text for text in (name, *kinds) if len(text.encode()) > longest):  # it would be cut
            raise MorrowError(
                f"The name {text!r} is longer than this database's {longest} bytes. Shorten it."
            )
        columns = (sa.Column(text, kind, key=f"c{at}") for at, (text, kind) in enumerate(kinds.items()))
        return sa.Table(name, sa.MetaData(), *columns, schema=schema or None)

    def _parsed(self) -> Any:
        try:
            url = sa.make_url(self.url)
        except (ValueError, sa.exc.ArgumentError):
            url = None
        if url is None or (url.drivername != "sqlite" and "@" in f"{url.host}{url.database}"):
            raise MorrowError(
                "A database's URL has the form postgresql://HOST:PORT/NAME, with any USER:PASSWORD@ before "
                "the host. Write an @ in the password as %40."
            )
        is_postgres = url.drivername in ("postgres", "postgresql")
        return url.set(drivername="postgresql+psycopg") if is_postgres else url

    def _file(self) -> Path | None:
        url = self._parsed()
        is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
        return Path(url.database or "") if is_file else None

    @contextmanager
    def _connected(self, action: str, creating: bool = False) -> Iterator[Any]:
        url, file = self._parsed(), self._file()
        if file and not creating and not file.is_file():  # SQLite would make an empty one
            raise MorrowError(f"There is no database {file}. Check its name, and its folder.")
        if url.drivername == "postgresql+psycopg":
            require("psycopg", "sql", "PostgreSQL")
        try:
            engine = sa.create_engine(url, poolclass=sa.NullPool)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise MorrowError(
                f"There is no driver for {shown(self.url)} ({reason(error, self.url)}). Install one."
            ) from None
        except (TypeError, ValueError, sa.exc.ArgumentError) as error:
            raise MorrowError(
                f"Cannot use {shown(self.url)}: {reason(error, self.url)}. Correct it."
            ) from None
        try:
            with engine.connect() as connection:
                yield connection
        except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            cause = reason(getattr(error, "orig", None) or error, self.url)
            raise MorrowError(f"Cannot {action} {shown(self.url)}: {cause}. Nothing was written.") from None


class _Column:
    """One column of a result. SQLite's may hold cells of several types."""

    def __init__(self, padded: bool) -> None:
        self.chunks: list[pa.Array] = []
        self.padded, self.is_decimal = padded, False

    def add(self, cells: list[Any]) -> None:
        first = next((cell for cell in cells if cell is not None), None)
        self.is_decimal |= type(first).__name__ == "Decimal"
        if isinstance(first, _ARROW_KNOWS):
            with suppress(pa.ArrowException, OverflowError):
                self.chunks.append(pa.array(cells))
                return
        self.chunks.append(pa.array([None if cell is None else str(cell) for cell in cells], pa.string()))

    def whole(self) -> pa.ChunkedArray:
        kinds = list(dict.fromkeys(chunk.type for chunk in self.chunks if chunk.type != pa.null()))
        if len(kinds) < 2 or all(map(pa.types.is_timestamp, kinds)):
            kind = kinds[0] if kinds else pa.float64()
        else:
            kind = pa.float64() if set(kinds) == {pa.int64(), pa.float64()} else pa.string()
        column = pa.chunked_array([chunk.cast(kind, safe=False) for chunk in self.chunks], kind)
        if not self.is_decimal:
            return pc.utf8_rtrim(column, " ") if self.padded and kind == pa.string() else column
        # As text, 1.250 could be taken for a thousand and more; as a float, a long key would lose digits.
        if not pc.all(pc.match_substring_regex(column, r"^-?\d+(\.0+)?$")).as_py():
            return column.cast(pa.float64())
        column = pc.replace_substring_regex(column, r"\.0+$", "")
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
        return column


class _Midnight(sa.DateTime):  # type: ignore[name-defined]
    """One midnight fits a column of dates, but a new column must allow for hours that may follow."""


class _Undo(Exception):
    pass


@contextmanager
def _transaction(connection: Any) -> Iterator[None]:
    connection.rollback()
    with connection.begin():
        if connection.dialect.name == "sqlite":  # its driver would begin only at the first row
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield


def _quoted(connection: Any, named: Any) -> str:
    """A table or a column, for the driver's own cursor. SQLAlchemy doubles each %, for parameters."""
    preparer = connection.dialect.identifier_preparer
    name = preparer.format_table(named) if isinstance(named, sa.Table) else preparer.format_column(named)
    return name.replace("%%", "%") if "format" in connection.dialect.paramstyle else name


def _kind(file: parquet.ParquetFile, column: pa.Field, dialect: str) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_timestamp(kind):
        times = pd.DatetimeIndex(file.read([column.name])[0].unique().to_pandas()).dropna()
        if kind.tz is None and times.is_normalized:
            return sa.Date() if len(times) > 1 or dialect == "sqlite" else _Midnight()
        # SQLite keeps times as text, and SQLAlchemy would leave the offset out.
        return sa.Text() if dialect == "sqlite" else sa.DateTime(timezone=kind.tz is not None)
    kinds = {
        pa.types.is_boolean: sa.Boolean,
        pa.types.is_integer: sa.BigInteger,
        pa.types.is_floating: sa.Double,
    }
    return next((own() for is_kind, own in kinds.items() if is_kind(kind)), sa.Text())


def _loses(present: Any, kind: Any, dialect: str) -> bool:
    """Whether the column that is `present` would silently cut values of this `kind`."""
    is_number = isinstance(present, sa.Integer | sa.Numeric | sa.Float)
    if isinstance(kind, sa.Text):  # 007 as a number, or a time as a date
        return is_number or isinstance(present, sa.Date)
    if dialect == "sqlite":  # which keeps a number as it comes
        return False
    if type(kind) is sa.DateTime:
        return isinstance(present, sa.Date) or getattr(present, "timezone", kind.timezone) != kind.timezone
    if isinstance(kind, sa.Double):
        return isinstance(present, sa.Integer) or (is_number and getattr(present, "scale", None) == 0)
    return isinstance(kind, sa.Integer) and isinstance(present, sa.REAL)


def _cells(column: pa.Array, kind: Any) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if isinstance(kind, sa.Date | _Midnight):
        return column.cast(pa.date32())
    if pa.types.is_float32(column.type):  # so that 0.1 is not written 0.10000000149
        return column.cast(pa.string()).cast(pa.float64())
    if isinstance(kind, sa.Text) and pa.types.is_timestamp(column.type):
        return pa.array([time and time.isoformat(" ") for time in column.to_pylist()], pa.string())
    return column.cast(pa.string()) if isinstance(kind, sa.Text) else column


def _insert(connection: Any, table: Any, rows: pa.Table) -> None:
    if connection.dialect.driver != "psycopg":
        connection.execute(table.insert(), rows.to_pylist())
        return
    names = ", ".join(_quoted(connection, column) for column in table.columns)
    csv.write_csv(rows, text := io.BytesIO(), csv.WriteOptions(include_header=False))
    statement = f"COPY {_quoted(connection, table)} ({names}) FROM STDIN (FORMAT csv)"
    with connection.connection.cursor().copy(statement) as copy:
        copy.write(text.getbuffer())
