"""PostgreSQL, on a server of its own and simulated rows: python benchmarks/databases.py [read] [kill]

read: five million rows through `morrow.read`, beside psycopg's `fetchall`; the median of three turns each.
kill: a command from a query to a table, killed at random. The table must be the old or the whole new one.
"""

import random
import runpy
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psycopg

import morrow

SERVERS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "stores" / "servers.py"))
KILLS = 24


def create(url: str, table: str, series: int, days: int, kind: str = "float8") -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            f"""CREATE TABLE {table} AS SELECT 'item ' || k AS item, date '2022-01-01' + d AS day,
            (100 * random())::numeric(9, 2)::{kind} AS units
            FROM generate_series(1, {series}) k, generate_series(1, {days}) d"""
        )
        connection.execute(f"VACUUM {table}")


def read(url: str) -> None:
    def driver(query: str) -> int:
        with psycopg.connect(url) as connection:
            return len(connection.execute(query).fetchall())

    def ours(query: str) -> int:
        return len(morrow.read(url, query=query, id="item", time="day", target="units", freq="D"))

    for kind in ("float8", "numeric"):
        create(url, f"sales_{kind}", 5000, 1000, kind)
        seconds: dict[object, list[float]] = {driver: [], ours: []}
        for reader in [driver, ours] * 3:
            started = time.perf_counter()
            assert reader(f"SELECT * FROM sales_{kind}") == 5_000_000
            seconds[reader].append(time.perf_counter() - started)
        alone, whole = map(statistics.median, seconds.values())
        print(f"{kind}: psycopg {alone:.1f} s, morrow.read {whole:.1f} s, {whole / alone:.2f} times")


def kill(url: str) -> None:
    create(url, "sales", 10_000, 30)
    command = [
        sys.executable,
        "-m",
        "morrow",
        "forecast",
        url,
        "--query",
        "SELECT * FROM sales",
        "--no-progress",
    ]
    command += [
        "--horizon",
        "28",
        "--model",
        "naive",
        "-o",
        url,
        "--output-table",
        "next",
        "--if-exists",
        "replace",
    ]
    with psycopg.connect(url, autocommit=True) as connection:

        def rows() -> int:
            with connection.transaction():
                connection.execute("LOCK TABLE next")  # until the server has noticed the death
                return connection.execute("SELECT count(*) FROM next").fetchall()[0][0]

        started = time.perf_counter()
        subprocess.run(command, check=True)
        whole, seconds, found = rows(), time.perf_counter() - started, Counter[tuple[str, bool]]()
        connection.execute("CREATE TABLE old AS SELECT * FROM next LIMIT 5")
        for turn in range(KILLS):
            # In every other turn the columns differ, so that the table is dropped and not emptied.
            connection.execute(
                f"DROP TABLE next; CREATE TABLE next AS SELECT {'*' if turn % 2 else 'item'} FROM old"
            )
            with subprocess.Popen(command) as process:
                time.sleep(random.Random(turn).uniform(0.5, 1.1) * seconds)
                writing = connection.execute(
                    "SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
                ).fetchall()
                process.kill()
            found[{5: "old", whole: "new"}.get(rows(), "BROKEN"), bool(writing)] += 1
    print(f"{whole:,} rows in {seconds:.1f} s. After a kill, by whether it fell in the write: {dict(found)}")


if __name__ == "__main__":
    with SERVERS["postgres"]() as address:
        for name in sys.argv[1:] or ["read", "kill"]:
            {"read": read, "kill": kill}[name](address)
