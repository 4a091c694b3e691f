import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from pandas.testing import assert_frame_equal

import morrow
from morrow._cli import main

SERVERS = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("servers.py"))))


@pytest.fixture(scope="session")
def servers():
    return SERVERS


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg")
    if not SERVERS.program("initdb"):
        pytest.skip("PostgreSQL is not installed")
    with SERVERS.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def seaweedfs():
    pytest.importorskip("s3fs")
    if not SERVERS.program("weed"):
        pytest.skip("SeaweedFS is not installed")
    with SERVERS.seaweedfs() as environment:
        yield environment


@pytest.fixture
def bucket(seaweedfs, monkeypatch, tmp_path):
    """The URL of an empty place in it."""
    for name, value in seaweedfs.items():
        monkeypatch.setenv(name, value)
    return f"s3://shop/{tmp_path.parent.name}-{tmp_path.name}"


@pytest.fixture(scope="session")
def sales():
    return morrow.example("sales").groupby("store").tail(60).reset_index(drop=True)


@pytest.fixture(scope="session")
def model(sales):
    return morrow.fit(sales, 7, target="sales", model="seasonal-naive", progress=False)


@pytest.fixture(scope="session")
def assert_usual(model):
    """Check a forecast against the model's own. Under pandas 2 the dates' unit depends on the source."""
    usual = model.forecast()
    return lambda forecast: assert_frame_equal(forecast.astype({"date": usual["date"].dtype}), usual)


@pytest.fixture
def command(capsys):
    """Run one, and give its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments)])
        return ended.value.code, "".join(capsys.readouterr())

    return run
