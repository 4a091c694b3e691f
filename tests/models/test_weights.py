"""Where pretrained weights come from, and which are refused. The Hub here is a server on loopback."""

import hashlib
import json
import shutil
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.models import Best, Chronos2

constants = pytest.importorskip("huggingface_hub.constants")
pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")

TABLE = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "y": np.arange(40.0)})
FORMAT_1 = Path(__file__).parents[1] / "storage/formats/1/chronos-2.morrow"


@pytest.fixture
def hub(tiny_weights, tmp_path, monkeypatch):
    """Serves tiny weights to an empty cache."""
    state = SimpleNamespace(folder=tiny_weights(), up=True, requests=0, cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests += 1
            data = (state.folder / self.path.rpartition("/")[2]).read_bytes()
            self.send_response(200 if state.up else 403)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("X-Repo-Commit", Chronos2().revision)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(state.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield state
        server.shutdown()


def fit(model="chronos-2", **options):
    return morrow.fit(TABLE, 3, model=model, progress=False, **options)


def refusal(action, match):
    with pytest.raises(morrow.MorrowError, match=match) as raised:
        action()
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_the_size_is_said_once_and_later_fits_need_no_network(hub, capsys):
    first = morrow.forecast(TABLE, 3, model="chronos-2")
    requests = hub.requests
    assert "Downloading amazon/chronos-2, 0 MB" in capsys.readouterr().err
    pd.testing.assert_frame_equal(morrow.forecast(TABLE, 3, model="chronos-2"), first)
    assert hub.requests == requests
    assert "Downloading" not in capsys.readouterr().err


def test_a_download_without_progress_prints_nothing(hub, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fit()
    assert hub.requests
    assert capsys.readouterr() == ("", "")


def test_weights_in_the_store_that_models_share_are_verified(hub):
    expected = fit().forecast()
    blob = next(hub.cache.rglob("model.safetensors")).resolve()
    shared = hub.cache / "blobs" / "ab" / ("ab" * 32)  # named by its Xet hash
    shared.parent.mkdir(parents=True)
    blob.rename(shared)
    blob.symlink_to(shared)
    pd.testing.assert_frame_equal(fit().forecast(), expected)
    shared.write_bytes(shared.read_bytes()[:-4] + b"\1\2\3\4")
    assert f"and the file {shared}," in refusal(fit, "incomplete or damaged")


def test_the_download_is_outside_the_time_limit(hub, monkeypatch):
    from morrow._training.run import Budget

    start, cached = Budget.starting_now, []
    monkeypatch.setattr(
        Budget,
        "starting_now",
        lambda *given: cached.append(any(hub.cache.rglob("*.safetensors"))) or start(*given),
    )
    fit("best", steps=1)
    assert cached == [True]


@pytest.mark.parametrize("model", ["chronos-2", "best"])
def test_without_the_hub_there_is_one_line_and_no_other_model(hub, model, monkeypatch):
    hub.up = False
    refusal(lambda: fit(model), "Cannot get the weights of amazon/chronos-2.*MORROW_WEIGHTS")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    refusal(lambda: fit(model), "Cannot get the weights")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    refusal(lambda: fit("best"), r"pip install '.\[chronos\]'")


def test_a_download_that_stopped_halfway_is_finished(hub):
    fit()
    link = next(hub.cache.rglob("model.safetensors"))
    link.resolve().unlink(), link.unlink()
    hub.up = False
    refusal(fit, "run again to finish the download")
    hub.up = True
    assert len(fit().forecast()) == 3


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-4] + b"\1\2\3\4"])
def test_a_damaged_download_names_the_folder_to_delete(hub, damage):
    fit()
    file = next(hub.cache.rglob("model.safetensors"))
    file.write_bytes(damage(file.read_bytes()))
    assert f"Delete the folder {file.parents[2]}," in refusal(fit, "incomplete or damaged")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9, None])
def test_a_folder_that_was_copied_in_part_is_refused(tiny_weights, name, kept):
    file = tiny_weights() / name
    whole = file.read_bytes()
    file.unlink() if kept is None else file.write_bytes(whole[: int(kept * len(whole))])
    assert str(file.parent) in refusal(lambda: fit(Best(weights=file.parent)), "Copy ")


def test_only_safetensors_and_plain_settings_are_read(tiny_weights):
    plain = fit(Chronos2(weights=tiny_weights())).forecast()
    folder = tiny_weights()
    config = json.loads((folder / "config.json").read_text())
    (folder / "custom.py").write_text("raise SystemExit('it ran')")
    extra = {"auto_map": {"AutoConfig": "custom.Config"}, "attn_implementation": "absent"}
    (folder / "config.json").write_text(json.dumps(config | extra))
    pd.testing.assert_frame_equal(fit(Chronos2(weights=folder)).forecast(), plain)

    other = tiny_weights()
    for huge in ({"d_model": 10**6, "d_ff": 10**6}, {"num_layers": 10**9}):
        (other / "config.json").write_text(json.dumps(config | huge))
        refusal(lambda: fit(Chronos2(weights=other)), "another model's")
    (other / "model.safetensors").rename(other / "pytorch_model.bin")
    refusal(lambda: fit(Chronos2(weights=other)), "No other kind of weights is read")


def test_a_saved_model_finds_its_weights_elsewhere_and_refuses_others(tiny_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digest = hashlib.sha256((tiny_weights(path=Path("copy")) / "model.safetensors").read_bytes()).hexdigest()
    model = fit("best", settings={"weights": "copy"}, steps=1, output=(path := tmp_path / "best.morrow"))
    assert digest in zipfile.ZipFile(path).read("manifest.json").decode()
    assert digest in " ".join(morrow.inspect(path)["needs"])
    monkeypatch.chdir(tmp_path.parent)
    pd.testing.assert_frame_equal(morrow.load(path).forecast(), expected := model.forecast())

    shutil.move(tmp_path / "copy", tmp_path / "moved")
    refusal(morrow.load(path).forecast, "There is no .*copy.*MORROW_WEIGHTS")
    monkeypatch.setenv("MORROW_WEIGHTS", str(tmp_path / "moved"))
    pd.testing.assert_frame_equal(morrow.load(path).forecast(), expected)
    tiny_weights(seed=1, path=tmp_path / "moved")
    refusal(morrow.load(path).forecast, f"this model needs {digest}")
    refusal(morrow.load(FORMAT_1).forecast, "this model needs ddcda3c7")


def test_the_real_weights_are_the_ones_recorded(real_weights):
    needs = " ".join(morrow.inspect(fit(steps=1))["needs"])
    assert "ddcda3c7508bf2528087723e98a20707cc04b7f370ae275a9fd88078ddba4f42" in needs
