"""PatchTST's pretraining: rebuild hidden patches, then learn a forecasting head on the fixed encoder."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from morrow._core.windows import Windows
from morrow._training import devices
from morrow._training.loop import Objective, train
from morrow.models._contract import Task
from morrow.models._networks.predictor import NetworkPredictor
from morrow.nn._patchtst import MaskedPatchTST, hide_patches, reconstruction_loss

_RECONSTRUCTION_SHARE = 0.7
_CHECKED_WINDOWS = 512


def pretrained(predictor: NetworkPredictor, tasks: Sequence[Task], ratio: float) -> NetworkPredictor:
    """Train `predictor` in place. With its head, it can forecast data that it never saw."""
    task, model = tasks[0], predictor.model
    forecasting = predictor.objective(tasks)
    if forecasting is None:
        return predictor
    device = devices.resolve(task.run.device, task.run.world)
    with devices.private_randomness(task.run.seed, device):
        network = MaskedPatchTST(model._network_config(predictor.shape))  # type: ignore[attr-defined]
    network.encoder = predictor.network.get_submodule("body.encoder")  # type: ignore[assignment]
    network.to(device)
    predictor.network.to(device)

    def gather(windows: Windows) -> list[Tensor]:
        return predictor.tensors(model._inputs(predictor.shape, windows)[1])

    def loss(history: Tensor, missing: Tensor, order: Tensor | None = None) -> Tensor:
        order = torch.rand(len(history), 1, network.tokens) if order is None else order
        hidden = hide_patches(order, ratio).to(device)
        scored = hidden[..., None] & (network.patching(missing[..., None]) == 0)
        rebuilt, patches = network(history[..., None], hidden)
        return reconstruction_loss(rebuilt, patches, scored)

    held = [gather(task.validation.thinned(_CHECKED_WINDOWS).windows) for task in tasks if task.validation]

    @torch.no_grad()
    def validate() -> float:
        generator = torch.Generator().manual_seed(0)  # the same masks at every check
        losses = [
            loss(x, gaps, torch.rand(len(x), 1, network.tokens, generator=generator)) for x, gaps in held
        ]
        return float(torch.stack(losses).mean())

    budget = task.run.budget.share(_RECONSTRUCTION_SHARE)
    run = replace(task.run, budget=budget, name=f"{task.run.name}-masked")
    train(
        network,
        Objective(forecasting.draw, gather, loss, validate if held else None),
        predictor.recipe(task),
        run,
    )
    return predictor.trained([replace(task, freeze=("encoder",)), *tasks[1:]])
