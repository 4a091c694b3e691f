import re

import pytest
import torch

from morrow._interop.foreign import ForeignOptions, read_weights
from morrow._interop.unist import load_network
from morrow.nn import GridMask, UniSTConfig, UniSTNetwork, sincos_1d, sincos_2d
from morrow.nn._grid import to_patches


def recorded_mask(case, prefix, strategy, layout):
    """The visible tokens, in the original's order."""
    rows, places = case.io[f"{prefix}position_index"], layout[1] * layout[2]
    count = rows.shape[1]
    if strategy == "temporal":
        return GridMask.forecast(layout, count // places)
    if strategy == "random":
        return GridMask(strategy, rows)
    return GridMask(strategy, torch.arange(count) // (count // layout[0]) * places + rows)


def run(network, case, mask):
    """Everything that the network computes on the way, under the recorded names."""
    modules = {"time_embedding": network.embedding.time}
    modules |= {"embedding": network.embedding, "encoder": network.encoder, "decoder": network.decoder}
    seen = case.watch(
        modules | {"output": network.head} | ({"prompts": network.prompts} if network.prompts else {})
    )
    for name in ("encoder", "decoder"):
        getattr(network, name).register_forward_pre_hook(
            lambda _, x, key=f"{name}_input": seen.update({key: x[0]})
        )
    period = case.io.get("x_period")
    period = None if period is None else period[:, :, None, network.config.history :]
    seen["output_grid"] = network(case.io["x"], case.io["x_mark"], mask, period)
    seen["embedding"], seen["value_embedding"] = seen["embedding"][0], network.embedding.value(case.io["x"])
    prompts = {f"prompt_{name}": prompt.flatten(1, 2) for name, prompt in seen.pop("prompts", {}).items()}
    return seen | prompts


@pytest.mark.cases("unist_")
def test_the_network_matches_the_original(case):
    strategies = case.config["mask_strategy"]
    prefixes = {"": strategies} if isinstance(strategies, str) else {f"{name}.": name for name in strategies}
    for prefix, strategy in prefixes.items():
        network = load_network(read_weights(case.weights), ForeignOptions(case.config))
        config, layout = network.config, network.layout(case.io["x"])
        mask = recorded_mask(case, prefix, strategy, layout)
        seen = run(network, case, mask)

        seen["target"] = to_patches(case.io["x"][:, 0], config.time_patch, config.patch)
        errors = (seen["output"] - seen["target"]).square().mean(dim=-1)
        hidden = mask.hidden(errors.shape[1]).expand_as(errors)
        seen |= {
            "mask": hidden.float(),
            "loss_masked": errors[hidden].mean(),
            "loss_visible": errors[~hidden].mean(),
        }

        compared = [key for key in seen if prefix + key in case.io]
        assert {"output", "encoder", "encoder_input", "mask"} <= set(compared)
        for key in compared:
            case.check(prefix + key, seen[key])


@pytest.mark.cases("sincos_2d")
def test_sine_cosine_positions_match_the_original(case):
    assert case.io
    for key in case.io:
        table = sincos_2d if key.startswith("grid") else sincos_1d
        case.check(key, table(*map(int, re.findall(r"\d+", key))))


@pytest.mark.parity
def test_norms_have_the_originals_epsilon():
    network = UniSTNetwork(UniSTConfig.sized("tiny", prompts="spc"))
    norms = {name: m.eps for name, m in network.named_modules() if isinstance(m, torch.nn.LayerNorm)}
    assert len(norms) == 10
    assert norms == {name: 1e-5 if name.startswith("prompts") else 1e-6 for name in norms}


def with_unused_tables(size, prompts):
    """Our count, plus the original's four position tables and its second copy of the embedding."""
    config = UniSTConfig.sized(size, prompts=prompts)
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in UniSTNetwork(config).parameters())
    width = config.width
    return count + 2 * (1024 + 50) * width + (8 + 1 + 24 + 7 + 2 * width + 1) * width


@pytest.mark.parity
def test_the_middle_size_has_the_originals_parameter_count():
    assert (with_unused_tables("middle", ""), with_unused_tables("middle", "spc")) == (1_730_056, 2_317_320)


@pytest.mark.parity
@pytest.mark.parametrize(
    ("size", "millions"),
    [
        (1, [0.31, 0.53]),
        (2, [0.51, 0.73]),
        (3, [1.33, 1.92]),
        (4, [2.52, 3.11]),
        (5, [5.26, 7.02]),
        (6, [8.42, 10.18]),
        (7, [12.64, 14.40]),
        ("large", [16.11, 19.64]),
    ],
)
def test_the_other_sizes_have_the_originals_parameter_counts(size, millions):
    assert [round(with_unused_tables(size, prompts) / 1e6, 2) for prompts in ("", "spc")] == millions
