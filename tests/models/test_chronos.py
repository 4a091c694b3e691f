import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.models import Chronos2, _chronos

chronos = pytest.importorskip("chronos")
pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")

TABLE = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "y": np.arange(40.0)})


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """A Hugging Face cache that holds a tiny, untrained Chronos-2, with the network switched off."""
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model
    from huggingface_hub import constants

    patches = {"input_patch_size": 16, "input_patch_stride": 16, "output_patch_size": 16}
    deciles = [k / 10 for k in range(1, 10)]
    reading = {"context_length": 8192, "quantiles": deciles, "use_reg_token": True, **patches}
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    folder = tmp_path / "models--amazon--chronos-2" / "snapshots" / Chronos2().revision
    Chronos2Model(Chronos2CoreConfig(**sizes, chronos_config=reading)).save_pretrained(folder)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    _chronos._pipeline.cache_clear()
    yield folder
    _chronos._pipeline.cache_clear()


def fit(**options):
    return morrow.fit(TABLE, 3, model="chronos-2", progress=False, **options)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9, None])
def test_a_cut_download_names_the_folder_to_delete(snapshot, name, kept):
    whole = (snapshot / name).read_bytes()
    (snapshot / name).unlink()
    if kept is not None:
        (snapshot / name).write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(morrow.MorrowError, match="incomplete or damaged") as raised:
        fit()
    assert f"Delete the folder {snapshot.parents[1]}," in str(raised.value)
    (snapshot / name).write_bytes(whole)
    assert np.isfinite(fit().forecast()["mean"]).all()


def test_a_context_past_the_limit_is_refused(snapshot):
    assert len(fit(context=8192).forecast()) == 3
    with pytest.raises(morrow.MorrowError, match="at most 8,192 steps"):
        fit(context=8193)


def test_a_saved_context_past_the_limit_still_loads(snapshot, tmp_path, monkeypatch):
    with monkeypatch.context() as unlimited:
        unlimited.setattr(_chronos, "_LONGEST_CONTEXT", 10_000)
        model = fit(context=9000, output=tmp_path / "long.morrow")
    pd.testing.assert_frame_equal(morrow.load(tmp_path / "long.morrow").forecast(), model.forecast())
