"""No verb replaces what it reads, and none finds a hopeless destination only after its fit."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import morrow
from morrow import MorrowError
from morrow._core.files import atomic

QUICK = {"model": "naive", "progress": False}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in.csv", "table.html"):
        morrow.example().tail(60).to_csv(name, index=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "call",
    [
        lambda: morrow.fit("in.csv", 7, output="in.csv", **QUICK),
        lambda: morrow.fit(Path("in.csv").resolve(), 7, output="./in.csv", **QUICK),
        lambda: morrow.fit("in.csv", 7, **QUICK).save("in.csv"),
        lambda: morrow.pretrain(["table.html", "in.csv"], 7, output="in.csv", steps=1),
        lambda: morrow.forecast("table.html", 7, report="table.html", **QUICK),
        lambda: morrow.forecast("in.csv", 7, future="table.html", report="table.html", **QUICK),
        lambda: morrow.backtest("table.html", 7, report="table.html", **QUICK),
        lambda: morrow.fit("in.csv", 7, **QUICK).forecast("table.html", report="table.html"),
        lambda: morrow.export(morrow.fit("in.csv", 7, **QUICK), "in.csv"),
    ],
)
def test_no_verb_replaces_its_input(call):
    before = contents()
    with pytest.raises(MorrowError, match="also an input"):
        call()
    assert contents() == before


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
@pytest.mark.parametrize(("data", "output"), [("link.csv", "in.csv"), ("in.csv", "link.csv")])
def test_an_input_is_known_through_a_link(data, output):
    Path("link.csv").symlink_to("in.csv")
    with pytest.raises(MorrowError, match="also an input"):
        morrow.fit(data, 7, output=output, **QUICK)


def test_a_grid_that_xarray_opened_keeps_its_file():
    morrow.example("city").to_netcdf("city.nc", engine="h5netcdf")
    with xr.open_dataset("city.nc") as city, pytest.raises(MorrowError, match="also an input"):
        morrow.fit(city, 3, output="city.nc", **QUICK)


def test_a_benchmark_does_not_save_over_its_data():
    np.save("true.npy", np.random.default_rng(0).random((300, 4, 4)))
    with pytest.raises(MorrowError, match="also an input"):
        morrow.benchmark(
            "true.npy", 3, save=".", axes=["time", "y", "x"], start="2024-01-01", freq="h", **QUICK
        )


def test_only_a_model_replaces_the_model_that_it_came_from():
    morrow.fit("in.csv", 7, output="m.morrow", **QUICK)
    morrow.fit("in.csv", 5, init="m.morrow", output="m.morrow", progress=False)
    morrow.load("m.morrow").save("m.morrow")
    for model in ("m.morrow", morrow.load("m.morrow")):
        with pytest.raises(MorrowError, match="also an input"):
            morrow.export(model, "m.morrow")
    assert morrow.load("m.morrow").horizon == 5


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ({"output": "x" * 300}, "Cannot write"),
        ({"logs": "in.csv"}, "Cannot write"),
        ({"output": "run", "logs": "run/logs"}, "replace the logs"),
    ],
)
def test_a_hopeless_place_is_refused_before_reading(places, cause):
    with pytest.raises(MorrowError, match=cause):
        morrow.fit("absent.csv", 7, **places)


def test_a_read_only_folder_is_refused_before_reading(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "mkdir", refuse)  # permissions themselves do not bind an administrator
    with pytest.raises(MorrowError, match="read-only"):
        morrow.fit("absent.csv", 7, output="m.morrow")


def test_a_draft_is_not_made_with_the_mode_that_windows_takes_as_owner_only(monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with atomic("out.txt") as draft:
        draft.touch()
    assert modes and 0o700 not in modes


@pytest.mark.parametrize("verb", ["forecast", "explain", "anomalies", "backtest"])
def test_a_report_that_fails_leaves_every_output_as_it_was(verb, monkeypatch):
    write_bytes = Path.write_bytes

    def refuse_pages(path, content):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    Path("out.csv").write_text("old")
    before = contents()
    monkeypatch.setattr(Path, "write_bytes", refuse_pages)
    own = {
        "forecast": {"horizon": 2, "save": "m.morrow", **QUICK},
        "explain": {"horizon": 2, **QUICK},
        "anomalies": {"train": 0.7, **QUICK},
        "backtest": {"horizon": 2, "models": ["naive"], "windows": 1, "progress": False},
    }
    with pytest.raises(MorrowError, match=r"r\.html: No space"):
        getattr(morrow, verb)("in.csv", target="sales", output="out.csv", report="r.html", **own[verb])
    assert contents() == before


def test_files_are_put_back_if_a_later_one_cannot_be_replaced(monkeypatch):
    replace = Path.replace

    def refuse_tables(draft, target):
        if draft.name == "out.csv":  # as Windows does while a spreadsheet has it open
            raise PermissionError(errno.EACCES, "Permission denied")
        return replace(draft, target)

    for name in ("out.csv", "m.morrow"):
        Path(name).write_text("old")
    before = contents()
    monkeypatch.setattr(Path, "replace", refuse_tables)
    with pytest.raises(MorrowError, match=r"Cannot write out\.csv"):
        morrow.forecast("in.csv", 2, output="out.csv", save="m.morrow", **QUICK)
    assert contents() == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_run_that_is_ended_leaves_no_draft(name):
    """After SIGKILL, it is the next run that removes it."""
    before = set(Path().iterdir())
    script = f"""import os, signal, morrow
os.fsync = lambda _: signal.raise_signal(signal.{name})
morrow.example(output="out.csv")"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -getattr(signal, name)
    if name == "SIGKILL":
        assert len(set(Path().iterdir()) - before) == 1
        morrow.example(output="in.csv")
    assert set(Path().iterdir()) == before


def test_the_draft_of_a_live_run_is_left_alone():
    with atomic("one.txt") as draft:
        draft.write_text("one")
        morrow.example(output="two.csv")
    assert Path("one.txt").read_text() == "one"
