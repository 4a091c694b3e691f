import pytest
import torch

from morrow._core.messages import MorrowError
from morrow.nn import GridEmbedding, GridMask, GridPatchEmbedding, GridPositions, UniSTConfig, UniSTNetwork
from morrow.nn._grid import to_frames, to_patches

LAYOUT = (4, 2, 6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(frames=8):
    return torch.randn(2, 1, frames, 4, 12), torch.randint(7, (2, frames, 2))


def hidden(strategy, ratio, seed=0):
    mask = GridMask.draw(
        strategy, LAYOUT, ratio=ratio, batch=3, generator=torch.Generator().manual_seed(seed)
    )
    return mask.hidden(48).unflatten(1, (4, 12))


def test_patches_turn_back_into_their_frames():
    frames = torch.randn(2, 6, 4, 8)
    assert torch.equal(to_frames(to_patches(frames, 3, 2), 3, 2, 4, 8), frames)


def test_the_patch_kernel_is_kaiming_normal_by_fan_in():
    assert GridPatchEmbedding(512).conv.weight.std().item() == pytest.approx((2 / 8) ** 0.5, rel=0.05)


def test_a_grid_that_patches_do_not_tile_is_refused():
    with pytest.raises(MorrowError, match="Pad"):
        GridPatchEmbedding(8)(torch.zeros(1, 1, 4, 5, 4))


def test_time_can_be_left_out_of_the_sum_and_is_still_returned():
    embedding = GridEmbedding(16, slots=96).eval()
    frames, marks = inputs()
    marks[..., 1] = 95
    (both, time), (alone, same) = embedding(frames, marks), embedding(frames, marks, add_time=False)
    torch.testing.assert_close(both, alone + time)
    assert torch.equal(time, same)
    assert torch.equal(alone, embedding.value(frames))


def test_learned_positions_name_their_limit():
    with pytest.raises(MorrowError, match="1024 places"):
        GridPositions(8, learned=True)((2, 40, 40))


@pytest.mark.parametrize("ratio", [0.25, 0.5, 0.75])
@pytest.mark.parametrize("strategy", ["random", "tube", "block", "temporal"])
def test_a_mask_hides_its_share_and_repeats_with_its_generator(strategy, ratio):
    mask = hidden(strategy, ratio)
    assert (mask.float().mean(dim=(1, 2)) == ratio).all()
    assert torch.equal(mask, hidden(strategy, ratio))


def test_each_mask_has_its_own_pattern():
    random, tube, temporal = (hidden(strategy, 0.5) for strategy in ("random", "tube", "temporal"))
    assert not torch.equal(random[0], random[1])
    assert (tube == tube[:, :1]).all()
    assert temporal[:, 2:].all()
    bands = {tuple(hidden("block", 0.25, seed)[0].all(dim=0).nonzero()[:, 0].tolist()) for seed in range(30)}
    assert bands == {(0, 1, 2), (3, 4, 5), (6, 7, 8), (9, 10, 11)}


def test_rounding_does_not_hide_the_newest_history():
    assert GridMask.draw("temporal", (10, 1, 1), ratio=0.8).visible.tolist() == [[0, 1]]


@pytest.mark.parametrize("strategy", ["random", "tube", "block", "temporal", "forecast"])
def test_hidden_values_change_nothing(strategy):
    network = UniSTNetwork(UniSTConfig.sized("tiny", prompts="spc", history=4)).eval()
    frames, marks = inputs()
    period = torch.randn(2, 3, 1, 4, 4, 12)
    mask = GridMask.forecast(LAYOUT, 2) if strategy == "forecast" else GridMask.draw(strategy, LAYOUT)
    unseen = to_frames(mask.hidden(48)[..., None].expand(-1, -1, 8), 2, 2, 4, 12)[:, None]
    output = network(frames, marks, mask, period)
    assert torch.equal(output, network(frames + 100 * unseen, marks, mask, period))
    assert not torch.allclose(output, network(frames + ~unseen, marks, mask, period))


@pytest.mark.parametrize("misplaced", [False, True])
def test_only_the_originals_fault_keeps_the_encoder_from_telling_cells_apart(misplaced):
    network = UniSTNetwork(UniSTConfig.sized("tiny", misplaced_positions=misplaced)).eval()
    seen = []
    network.encoder.register_forward_hook(lambda _module, _inputs, output: seen.append(output))
    network(torch.zeros(2, 1, 8, 4, 12), inputs()[1], GridMask.forecast(LAYOUT, 2))
    assert torch.allclose(seen[0][:, 0], seen[0][:, 1], atol=1e-6) == misplaced
