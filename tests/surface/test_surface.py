"""A program written against a release keeps working. Each JSON file here is the surface of one release."""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOOLS = runpy.run_path(str(HERE / "surface.py"))


@pytest.fixture(scope="module")
def current():
    pytest.importorskip("sktime")
    return TOOLS["surface"]()


@pytest.mark.parametrize("record", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_nothing_released_has_gone_moved_or_become_required(record, current):
    assert list(TOOLS["breaks"](json.loads(record.read_text()), current)) == []


@pytest.mark.parametrize(
    ("later", "found"),
    [
        (lambda data, horizon=1, gap=0, *, seed=0, model=None: None, []),
        (lambda data, horizon=1, *, kind=None: None, ["model is gone"]),
        (lambda data, gap=0, horizon=1, *, model=None: None, ["horizon has moved"]),
        (lambda data, *, horizon=1, model=None: None, ["horizon has moved"]),
        (lambda data, horizon, *, model=None: None, ["horizon has become required"]),
        (lambda data, horizon=1, *, seed, model=None: None, ["seed has become required"]),
    ],
)
def test_additions_pass_and_changes_do_not(later, found):
    released, now = (
        {"fit": TOOLS["parameters"](f)} for f in (lambda data, horizon=1, *, model=None: None, later)
    )
    assert list(TOOLS["breaks"](released, now)) == [f"fit: {text}" for text in found]
