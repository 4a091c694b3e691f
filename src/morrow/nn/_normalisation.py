"""Reversible instance normalisation, and the split of a window into trend and remainder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class WindowStatistics(NamedTuple):
    """What `InstanceNorm` took from each window and channel: two tensors `[B, 1, C]`."""

    centre: Tensor
    deviation: Tensor


class InstanceNorm(nn.Module):
    """Standardise each window and channel over time (RevIN): `[B, L, C]` → the same, and its statistics.

    `inverse` puts a forecast `[B, H, C]` back in the window's units. With `subtract_last` the centre is the
    last value and not the mean. `affine_channels` adds a learned gain and shift for each of so many channels.
    """

    def __init__(self, *, affine_channels: int = 0, subtract_last: bool = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.subtract_last = subtract_last
        self.eps = eps
        self.gain = nn.Parameter(torch.ones(affine_channels)) if affine_channels else None
        self.shift = nn.Parameter(torch.zeros(affine_channels)) if affine_channels else None

    def forward(self, x: Tensor) -> tuple[Tensor, WindowStatistics]:
        values = x.detach()
        mean = values.mean(1, keepdim=True)
        deviation = ((values - mean).square().mean(1, keepdim=True) + self.eps).sqrt()
        centre = values[:, -1:] if self.subtract_last else mean
        x = (x - centre) / deviation
        if self.gain is not None and self.shift is not None:
            x = x * self.gain + self.shift
        return x, WindowStatistics(centre, deviation)

    def inverse(self, y: Tensor, statistics: WindowStatistics) -> Tensor:
        if self.gain is not None and self.shift is not None:
            y = (y - self.shift) / (self.gain + self.eps**2)
        return y * statistics.deviation + statistics.centre


def moving_average(x: Tensor, window: int) -> Tensor:
    """The centred average of `[B, L, C]` over an odd `window`, with the edge values repeated."""
    padded = nn.functional.pad(x.mT, (window // 2, window // 2), "replicate")
    return nn.functional.avg_pool1d(padded, window, stride=1).mT
