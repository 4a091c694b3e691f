import sys
import tomllib
from pathlib import Path

import pytest

from morrow import MorrowError

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("sqlalchemy", "sql", {"data": "sqlite:///a.db#sales"}),
        ("psycopg", "sql", {"data": "postgresql:///a?host=/absent#sales"}),
        ("fsspec", "remote", {"data": "memory://a.csv"}),
        ("aiohttp", "remote", {"data": "simplecache::http://"}),
        ("deltalake", "delta", {"output": "a.delta"}),
        ("dask.dataframe", "cluster", {"data": "sales", "cluster": "inproc://absent"}),
    ],
)
def test_a_missing_extra_is_named(model, module, extra, arguments, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    if module == "sqlalchemy":
        monkeypatch.delitem(sys.modules, "morrow._io.stores.sql", raising=False)
    with pytest.raises(MorrowError, match=rf"pip install '\.\[{extra}\]'"):
        model.forecast(**arguments)
    assert extra in PROJECT["optional-dependencies"]
