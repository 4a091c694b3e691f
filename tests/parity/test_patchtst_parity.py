import pytest

from morrow._interop.foreign import ForeignOptions, read_weights
from morrow._interop.series import load_masked_patchtst, load_patchtst
from morrow.nn._patchtst import reconstruction_loss


def encoder_stages(encoder):
    return {"embedding": encoder.embedding, "layer0": encoder.layers[0], "encoder": encoder.norm}


def run_forecaster(case, tensors, options):
    network = load_patchtst(tensors, options).network.body
    part = getattr(network, "remainder", network)
    seen = case.watch({**encoder_stages(part.encoder), "head": part.head})
    part.patching.register_forward_pre_hook(lambda _, inputs: seen.update(normalised=inputs[0]))
    seen["output"] = network(case.io["x"])
    return seen


def run_pretraining(case, tensors, options):
    network = load_masked_patchtst(tensors, options)
    seen = case.watch(encoder_stages(network.encoder))
    network.patching.register_forward_pre_hook(lambda _, inputs: seen.update(normalised=inputs[0]))
    hidden = case.io["mask"].mT.bool()
    rebuilt, patches = network(case.io["x"], hidden)
    loss = reconstruction_loss(rebuilt, patches, hidden[..., None])
    return seen | {"output": rebuilt.transpose(1, 2), "patches": patches.transpose(1, 2), "loss": loss}


@pytest.mark.cases("patchtst")
def test_patchtst_matches_the_original_at_every_stage(case):
    run = run_pretraining if "mask" in case.io else run_forecaster
    seen = run(case, read_weights(case.weights), ForeignOptions(case.config))
    for key in ["output", *sorted(case.io.keys() - {"x", "mask", "output"})]:
        case.check(key, seen[key])
