import json
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

import morrow
from morrow import MorrowError
from morrow.models import Naive

SALES = morrow.example().groupby("store").tail(60).assign(size=lambda rows: rows["store"].str.len())
QUICK = {"target": "sales", "progress": False}


class Mine(Naive):
    pass


class Renamed(Naive):
    name = "renamed"


@pytest.mark.parametrize("kind", [Mine, Renamed])
def test_what_load_could_not_restore_is_not_saved(tmp_path, kind):
    with pytest.raises(MorrowError, match=kind.__name__):
        morrow.fit("absent.csv", 7, model=kind(), output=tmp_path / "m")
    model = morrow.fit(SALES, 7, model=kind(), **QUICK)
    with pytest.raises(MorrowError, match=kind.__name__):
        model.save(tmp_path / "m")
    model._state.forecaster.ensemble.model = morrow.models.Auto()  # which leaves it only as a member
    with pytest.raises(MorrowError, match=kind.__name__):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda m: m.update(model="later", extra=1), "the model 'later'"),
        (lambda m: m["members"][0].update(model="os.system"), "the model 'os.system'"),
        (lambda m: m["members"][0]["options"].update(drift=1), "naive's option 'drift'"),
    ],
)
def test_a_file_of_a_later_release_names_what_is_missing(tmp_path, change, named):
    morrow.fit(SALES, 7, model="naive", output=tmp_path / "m", **QUICK)
    with zipfile.ZipFile(tmp_path / "m") as old, zipfile.ZipFile(tmp_path / "later", "w") as new:
        change(manifest := json.loads(old.read("manifest.json")))
        new.writestr("manifest.json", json.dumps(manifest))
        new.writestr("arrays.safetensors", old.read("arrays.safetensors"))
    with pytest.raises(MorrowError, match=f"needs {named}.*Upgrade"):
        morrow.load(tmp_path / "later")


HALTED_FIT = """
import morrow, morrow._engine as engine
engine.fit = lambda *_: input("fitting\\n")
morrow.fit(morrow.example(), 7, output="m", progress=False)
"""


def test_a_second_fit_to_one_output_is_refused_until_the_first_is_gone(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HALTED_FIT], cwd=tmp_path, **pipes) as first:
        assert first.stdout.readline() == "fitting\n"
        for verb in (morrow.fit, morrow.pretrain):
            with pytest.raises(MorrowError, match="Another fit"):
                verb("absent.csv", 7, output=tmp_path / "m")
        assert (tmp_path / "m.checkpoints").is_dir()
        first.kill()
    morrow.fit(SALES, 7, model="naive", output=tmp_path / "m", **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize(
    "changed",
    [
        {"data": SALES.assign(size=SALES["size"] + 1)},
        {"data": SALES.assign(store=SALES["store"] + "s")},
        {"data": SALES.assign(date=SALES["date"] + pd.Timedelta(hours=6))},
        {"init": SALES.assign(sales=SALES["sales"] ** 2)},
    ],
    ids=["static", "ids", "calendar", "weights"],
)
def test_resume_is_refused_after_any_change(tmp_path, monkeypatch, changed):
    def start(data):
        return morrow.fit(data, 7, model="linear", static="size", **QUICK)

    def crash(panel, request, interrupt):
        (request.checkpoints / "network.safetensors").touch()
        raise SystemExit

    same = {"data": SALES, "horizon": 7, "init": start(SALES), "output": tmp_path / "m", "resume": True}
    other = same | changed | {"init": start(changed.get("init", SALES))}
    monkeypatch.setattr("morrow._engine.fit", crash)
    for _ in range(2):  # the second run resumes
        with pytest.raises(SystemExit):
            morrow.fit(**same)
    with pytest.raises(MorrowError, match="other data or other options"):
        morrow.fit(**other)
