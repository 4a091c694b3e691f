"""Position tables for sequences."""

import math

import torch
from torch import Tensor, nn


def sinusoid(length: int, width: int, device: torch.device | None = None) -> Tensor:
    """The Transformer's table `[length, width]`: sines in the even columns, cosines in the odd ones."""
    rates = torch.exp(torch.arange(0, width, 2, device=device) * -(math.log(10_000) / width))
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


class SinusoidalPositions(nn.Module):
    """The fixed position term of a sequence of any length: `[B, N, D]` → `[1, N, D]`, to be added to it."""

    def forward(self, tokens: Tensor) -> Tensor:
        return sinusoid(tokens.shape[-2], tokens.shape[-1], tokens.device)[None].to(tokens.dtype)


class LearnedPositions(nn.Module):
    """A learned position term for up to `length` tokens: `[B, N, D]` → `[1, N, D]`, to be added to them."""

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(length, width).uniform_(-0.02, 0.02))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.table[None, : tokens.shape[-2]]
