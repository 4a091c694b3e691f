import errno
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow import MorrowError


@pytest.fixture(scope="module")
def model():
    return morrow.fit(morrow.example(), 7, target="sales", model="lagnet", steps=3, progress=False)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.morrow")
    return tmp_path / "m.morrow"


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        manifest, arrays = json.loads(archive.read("manifest.json")), archive.read("arrays.safetensors")
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("arrays.safetensors", arrays)


def test_a_loaded_model_is_whole(model, path):
    loaded = morrow.load(path)
    pd.testing.assert_frame_equal(loaded.forecast(), model.forecast(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.leaderboard, model.leaderboard)
    assert loaded.notes == model.notes


def test_the_same_seed_gives_the_same_bytes(path, tmp_path):
    morrow.fit(
        morrow.example(),
        7,
        target="sales",
        model="lagnet",
        steps=3,
        progress=False,
        output=tmp_path / "again",
    )
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_newer_format_says_to_upgrade(path):
    edit(path, lambda manifest: manifest.update(format=99))
    with pytest.raises(MorrowError, match=r"format 99.*Upgrade"):
        morrow.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m["members"][0].update(model=["os.system"]),
        lambda m: m["members"][0]["options"].update(width=10**9),
        lambda m: m["members"][0]["options"].update(width=128),
        lambda m: m["members"][0]["options"].update(periods=[0]),
        lambda m: m["members"][0]["shape"].update(context=10**12),
        lambda m: m.update(horizon=10**6),
        lambda m: m.update(members=[]),
        lambda m: m["schema"].update(targets=["a", "b"]),
        lambda m: m.pop("calendar"),
    ],
)
def test_sizes_and_names_are_checked_before_anything_is_built(path, change):
    edit(path, change)
    with pytest.raises(MorrowError, match="damaged"):
        morrow.load(path)


def test_damage_anywhere_is_an_error_or_harmless(model, path):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial in range(60):
        at = int(rng.integers(len(whole)) if trial % 3 else len(whole) - 1 - rng.integers(200))
        path.write_bytes(
            whole[:at] if trial % 2 else whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]
        )
        try:
            pd.testing.assert_frame_equal(morrow.load(path).forecast(), model.forecast())
        except MorrowError:
            refused += 1
    assert refused > 40


def test_a_full_disk_leaves_the_old_file_whole(model, path, monkeypatch):
    def full(source, target):
        target.write(source.read(100))
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("shutil.copyfileobj", full)
    with pytest.raises(MorrowError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
