"""The papers' networks, fitted to the model contract: windows or frames in, a mean and deciles out."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from morrow._core.calendar import FIELDS
from morrow._core.forecast import DECILES, normal_scores
from morrow.models._networks import OUTPUTS
from morrow.nn import EncoderLayer, FlattenHead
from morrow.nn._informer import EncoderDecoder, EncoderDecoderConfig
from morrow.nn._marks import centred, mark_fields
from morrow.nn._patchtst import PatchTSTConfig, patchtst_network

_SPREAD_FEATURES = 16


def _by_site(history: Tensor) -> Tensor:
    """Windows `[n, L]` or frames `[n, L, sites, variables]` → `[n · sites, L, variables]`."""
    return history[..., None] if history.ndim == 2 else history.transpose(1, 2).flatten(0, 1)


def _like(outputs: Tensor, history: Tensor) -> Tensor:
    """`[n · sites, H, variables, outputs]` → laid out as the windows or frames of `history`."""
    return (
        outputs[:, :, 0]
        if history.ndim == 2
        else outputs.unflatten(0, (-1, history.shape[2])).transpose(1, 2)
    )


def _standard_outputs() -> Tensor:
    return torch.tensor([0.0, *normal_scores(DECILES)], dtype=torch.float32)


class Distribution(nn.Module):
    """A path over the horizon and a few features of the window `[..., H + F]` → `[..., H, mean + deciles]`.

    Ten flatten heads would cost more than the encoder. Here each output is one shared path times a gain,
    plus an offset for each step; both are linear in the features.
    """

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.offsets = nn.Parameter(0.6 * _standard_outputs().repeat(horizon))
        self.by_feature = nn.Parameter(torch.zeros(horizon * OUTPUTS, _SPREAD_FEATURES))
        self.gain = nn.Linear(_SPREAD_FEATURES, OUTPUTS)
        nn.init.zeros_(self.gain.weight)
        nn.init.ones_(self.gain.bias)

    def forward(self, x: Tensor) -> Tensor:
        path, features = x.split([self.horizon, _SPREAD_FEATURES], dim=-1)
        offsets = nn.functional.linear(features, self.by_feature, self.offsets).unflatten(-1, (-1, OUTPUTS))
        return torch.addcmul(offsets, path[..., None], self.gain(features)[..., None, :])


class PatchForecaster(nn.Module):
    def __init__(self, config: PatchTSTConfig, *, point_only: bool) -> None:
        super().__init__()
        self.distribution = None if point_only else Distribution(config.outputs)
        extra = 0 if point_only else _SPREAD_FEATURES
        self.body = patchtst_network(replace(config, outputs=config.outputs + extra))
        if config.pre_norm and not config.skips_after_norm:
            _start_linear(self.body, config.outputs)

    def forward(self, history: Tensor, missing: Tensor) -> Tensor:
        whole = missing.is_cpu and not torch.compiler.is_compiling() and not missing.count_nonzero()
        y = self.body(_by_site(history), None if whole else _by_site(missing))
        return _like(
            y[..., None] if self.distribution is None else self.distribution(y.mT).transpose(1, 2), history
        )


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


class StepForecaster(nn.Module):
    def __init__(self, config: EncoderDecoderConfig, label: int, *, point_only: bool) -> None:
        super().__init__()
        self.label, self.point_only = label, point_only
        self.fields = mark_fields(config.freq, config.calendar) if config.freq else ()
        self.real_marks = config.calendar == "timeF"
        self.body = EncoderDecoder(config)
        if not point_only:
            self.body.head.weight.data.mul_(0.1)
            self.body.head.bias.data.copy_(0.6 * _standard_outputs().repeat(config.outputs // OUTPUTS))

    def forward(self, history: Tensor, missing: Tensor, clock: Tensor) -> Tensor:
        """`clock` is `[n, L + H, FIELDS]`."""
        x = _by_site(history)
        context, variables = x.shape[1:]
        horizon, first = clock.shape[1] - context, context - self.label
        if not self.point_only:
            x = torch.cat([x, _by_site(missing)], dim=-1)
        blank = x.new_zeros(x.shape[0], horizon, x.shape[2])
        blank[..., variables:] = 1  # the steps ahead are a gap like any other
        start = torch.cat([x[:, first:], blank], dim=1)
        if self.fields:
            marks = self._marks(clock).repeat_interleave(1 if history.ndim == 2 else history.shape[2], dim=0)
            y = self.body(x, marks[:, :context], start, marks[:, first:])
        else:
            y = self.body(x, None, start, None)
        return _like(y[:, self.label :].unflatten(-1, (variables, -1)), history)

    def _marks(self, clock: Tensor) -> Tensor:
        columns = dict(zip(FIELDS, clock.unbind(-1), strict=True))
        columns["quarter_hour"] = columns["minute"] // 15
        marks = torch.stack([columns[name] for name in self.fields], dim=-1)
        return centred(marks, self.fields) if self.real_marks else marks
