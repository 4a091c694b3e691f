import pytest

from morrow._core.options import ReadOptions
from morrow._tables import read_table


@pytest.fixture
def read():
    return lambda data, **options: read_table(data, ReadOptions(**options))


@pytest.fixture
def saved(tmp_path):
    """Text or bytes as a file."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read_text(read, saved):
    return lambda text, **options: read(saved(text), **options)
