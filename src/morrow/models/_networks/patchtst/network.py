"""PatchTST, fitted to the model contract with a head for the mean and deciles, and its pretraining."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from morrow._core.windows import Windows
from morrow._training import devices
from morrow._training.loop import Objective, train
from morrow.models._contract import Task
from morrow.models._features import Shape
from morrow.models._networks import OUTPUTS
from morrow.models._networks.paper_predictor import by_site, initial_outputs, laid_out_like
from morrow.models._networks.patchtst.covariates import CovariateReader
from morrow.models._networks.predictor import NetworkPredictor
from morrow.nn import EncoderLayer, FlattenHead
from morrow.nn._patchtst import (
    MaskedPatchTST,
    PatchTSTConfig,
    hide_patches,
    patchtst_network,
    reconstruction_loss,
)

_SPREAD_FEATURES = 16
_RECONSTRUCTION_SHARE = 0.7
_CHECKED_WINDOWS = 512


class QuantileHead(nn.Module):
    """A path over the horizon and a few features of the window `[..., H + F]` → `[..., H, mean + deciles]`.

    Ten flatten heads would cost more than the encoder. Here each output is one shared path times a gain,
    plus an offset for each step; both are linear in the features.
    """

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.offsets = nn.Parameter(initial_outputs(horizon))
        self.by_feature = nn.Parameter(torch.zeros(horizon * OUTPUTS, _SPREAD_FEATURES))
        self.gain = nn.Linear(_SPREAD_FEATURES, OUTPUTS)
        nn.init.zeros_(self.gain.weight)
        nn.init.ones_(self.gain.bias)

    def forward(self, x: Tensor) -> Tensor:
        path, features = x.split([self.horizon, _SPREAD_FEATURES], dim=-1)
        offsets = nn.functional.linear(features, self.by_feature, self.offsets).unflatten(-1, (-1, OUTPUTS))
        return torch.addcmul(offsets, path[..., None], self.gain(features)[..., None, :])


class PatchTSTModule(nn.Module):
    def __init__(self, config: PatchTSTConfig, *, point_only: bool) -> None:
        super().__init__()
        self.distribution = None if point_only else QuantileHead(config.outputs)
        extra = 0 if point_only else _SPREAD_FEATURES
        self.body = patchtst_network(replace(config, outputs=config.outputs + extra))
        if config.pre_norm and not config.skips_after_norm:
            _start_linear(self.body, config.outputs)

    def forward(self, history: Tensor, missing: Tensor) -> Tensor:
        whole = missing.is_cpu and not torch.compiler.is_compiling() and not missing.count_nonzero()
        y = self.body(by_site(history), None if whole else by_site(missing))
        return laid_out_like(
            y[..., None] if self.distribution is None else self.distribution(y.mT).transpose(1, 2), history
        )


class CovariatePatchTST(PatchTSTModule):
    """It forecasts the series less its covariates' effects, and adds those of the horizon."""

    def __init__(self, config: PatchTSTConfig, shape: Shape) -> None:
        super().__init__(config, point_only=False)
        self.covariates = CovariateReader(config, shape)

    def forward(self, history: Tensor, missing: Tensor, *covariates: Tensor) -> Tensor:
        """`[n, L]` twice, and the other arguments of `CovariateReader` → `[n, H, mean + deciles]`."""
        assert self.distribution
        tokens, effect, widening = self.covariates(history, *covariates)
        before, ahead = effect.tensor_split([history.shape[1]], dim=1)
        rest = history - before * (1 - missing)
        outputs = self.distribution(self.body(rest[..., None], missing[..., None], tokens)[..., 0])
        mean = outputs[..., :1]
        return torch.addcmul(mean + ahead[..., None], outputs - mean, widening.clamp(-3, 3).exp()[..., None])


@torch.no_grad()
def _start_linear(network: nn.Module, horizon: int) -> None:
    """Zero each block's last map and the forecast's, so that training adds only the bends that pay."""
    for module in network.modules():
        if isinstance(module, EncoderLayer):
            for parameter in (*module.attention.out.parameters(), *module.feed_forward.contract.parameters()):
                parameter.zero_()
        elif isinstance(module, FlattenHead):
            for parameter in module.parameters():
                parameter[:horizon] = 0


def pretrained(
    predictor: NetworkPredictor, config: PatchTSTConfig, tasks: Sequence[Task], ratio: float
) -> NetworkPredictor:
    """Train `predictor` in place: to rebuild hidden patches, then its head on the fixed encoder.

    With that head, it can forecast data that it never saw.
    """
    task, model = tasks[0], predictor.model
    forecasting = predictor.objective(tasks)
    if forecasting is None:
        return predictor
    device = devices.resolve(task.run.device, task.run.world)
    with devices.private_randomness(task.run.seed, device):
        network = MaskedPatchTST(config)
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
