import pandas as pd
import pytest
import torch

from morrow._interop.foreign import ForeignOptions, read_weights
from morrow._interop.series import load_informer, load_transformer
from morrow.nn import calendar_marks

INPUTS = ("x_enc", "x_mark_enc", "x_dec", "x_mark_dec")


def stages(network):
    embedding, encoder, decoder = (
        network.encoder_embedding,
        network.encoder_layers[0],
        network.decoder_layers[0],
    )
    return {
        "enc_value": embedding.value,
        "enc_position": embedding.position,
        "enc_calendar": embedding.calendar,
        "enc_embedding": embedding,
        "enc_attention0": encoder.attention,
        "enc_layer0": encoder,
        **{f"distil{depth}": block for depth, block in enumerate(network.distilling)},
        "encoder": network.encoder_norm,
        "dec_embedding": network.decoder_embedding,
        "dec_self_attention0": decoder.self_attention,
        "dec_layer0": decoder,
        "projection": network.head,
    }


def replay_sample(network, name, sample, seen):
    """Make one ProbSparse module try the recorded keys, and note the queries that it then picks."""
    path = name.replace("encoder.attn_layers", "encoder_layers").replace("decoder.layers", "decoder_layers")
    attention = network.get_submodule(path)
    choose = attention._active

    def recorded(queries, keys):
        assert sample.shape == (queries, attention._few(keys))
        return sample

    def noted(q, k):
        active = choose(q, k)
        seen[f"top.{name}"] = active.sort().values
        return active

    attention._sample, attention._active = recorded, noted


@pytest.mark.cases("informer", "transformer")
def test_the_encoder_decoder_matches_the_original_at_every_stage(case):
    load = load_informer if case.name.startswith("informer") else load_transformer
    network = load(read_weights(case.weights), ForeignOptions(case.config)).network.body
    seen = case.watch(stages(network))
    samples = [key for key in case.io if key.startswith("sample.")]
    for key in samples:
        replay_sample(network, key.removeprefix("sample."), case.io[key], seen)
    seen["output"] = network(*map(case.io.get, INPUTS))[:, -case.config["pred_len"] :]
    for key in ["output", *sorted(case.io.keys() - {*INPUTS, *samples, "output"})]:
        case.check(key, seen[key])


@pytest.mark.cases("time_features")
def test_time_features_match_the_original(case):
    tables = sorted(case.folder.glob("*.csv"))
    assert tables
    for path in tables:
        table = pd.read_csv(path, index_col="timestamp")
        expected = torch.tensor(table.to_numpy(float), dtype=torch.float32)
        torch.testing.assert_close(calendar_marks(table.index, path.stem), expected, atol=1e-6, rtol=0)
