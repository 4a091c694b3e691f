"""What earlier cycles of a series say about each step of its horizon. Nothing here is learned."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Tables(nn.Module):
    """A module with fixed arrays. They follow it to its device, and are left out of its saved weights."""

    def __init__(self, **arrays: np.ndarray) -> None:
        super().__init__()
        for name, values in arrays.items():
            kind = torch.int64 if values.dtype.kind == "i" else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=kind), persistent=False)


def block_means(length: int, blocks: int, growth: float = 1.0) -> np.ndarray:
    """[length, up to `blocks`]: averages over consecutive blocks, shortest at the end when `growth` > 1."""
    blocks = min(blocks, length)
    share = np.linspace(0, 1, blocks + 1) ** growth
    edges = np.arange(blocks + 1) + np.round(share * (length - blocks)).astype(int)
    age = np.arange(length)[::-1, None]
    return ((age >= edges[:-1]) & (age < edges[1:])) / np.diff(edges)


def masked_mean(values: Tensor, seen: Tensor, weights: Tensor) -> Tensor:
    """Weighted means along the last axis, of what was seen; 0 if nothing was. Unseen values must be 0."""
    return (values @ weights) / (seen @ weights).clamp(min=1e-9)


class Echoes(NamedTuple):
    ahead: Tensor  # [n, horizon, kinds]: each slot, averaged over few or many cycles; last, the second alone
    shifts: Tensor  # [n, ·]: how far the recent past lies above those averages
    residuals: Tensor  # [n, ·]: the same, block by block
    scatter: Tensor  # [n, horizon, 1]: how much each slot varies between cycles
    misses: Tensor  # [n, kinds - 1]: how badly each average fitted the recent past's shape
    coverage: Tensor  # [n, 1]: the share of the cycles that was seen


class Cycles(Tables):
    """Lines a window up with itself 1, 2, … `count` periods earlier.

    It reads `count * period + recent` steps, and compares the last `recent` of them with their own echoes.
    """

    positions: Tensor
    slots: Tensor
    averages: Tensor
    spans: Tensor
    blocks: Tensor

    def __init__(self, period: int, count: int, recent: int, horizon: int, context: int) -> None:
        if count < 1:
            raise ValueError(f"A context of {context} steps does not hold a cycle of {period}.")
        offsets, ages = np.arange(-recent, min(horizon, period)), np.arange(count)[:, None]
        fading = np.maximum(np.array([0.6, 0.02, 0.95][:count]) ** ages, 1e-4)
        super().__init__(
            positions=(context - period * (1 + ages.T) + offsets[:, None]).ravel(),
            slots=np.arange(horizon) % period,
            averages=np.concatenate([fading, ages == min(1, count - 1)], 1),
            spans=np.arange(recent)[::-1, None] < np.unique([1, max(2, recent // 6), recent]),
            blocks=block_means(recent, 8, 2.0),
        )
        self.recent, self.count, self.kinds = recent, count, self.averages.shape[1]
        self.shift_count = (self.kinds - 1) * self.spans.shape[1]
        self.residual_count = (self.kinds - 1) * self.blocks.shape[1]

    def forward(self, values: Tensor, seen: Tensor, fallback: Tensor) -> Echoes:
        """`values` and `seen` are [n, context]; `fallback` [n, 1] stands for a slot that was never seen."""
        recent, size = self.recent, (values.shape[0], -1, self.count)
        lined, met = values[:, self.positions].view(size), seen[:, self.positions].view(size)
        weight = met @ self.averages
        usual = torch.where(weight > 0, (lined @ self.averages) / weight.clamp(min=1e-6), fallback[..., None])
        both = ((weight[:, :recent, :-1] > 0) * seen[:, -recent:, None]).transpose(1, 2)
        residual = (values[:, -recent:, None] - usual[:, :recent, :-1]).transpose(1, 2) * both
        shifts = masked_mean(residual, both, self.spans)
        misses = masked_mean((residual - shifts[..., -1:]).abs() * both, both, self.spans[:, -1:])
        deviation = (lined[:, recent:] - usual[:, recent:, -2:-1]).abs() * met[:, recent:]
        scatter = masked_mean(deviation, met[:, recent:], self.averages[:, -2:-1])
        return Echoes(
            ahead=usual[:, recent + self.slots],
            shifts=shifts.flatten(1),
            residuals=masked_mean(residual, both, self.blocks).flatten(1),
            scatter=scatter[:, self.slots],
            misses=misses.flatten(1),
            coverage=met[:, recent:].mean((1, 2))[:, None],
        )
