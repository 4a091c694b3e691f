"""Dropout that does not spend most of a CPU training step on random numbers."""

from functools import lru_cache

import torch
from torch import Tensor, nn

_OFFSETS = 1 << 16


@lru_cache(maxsize=16)
def _pool(rate: float, size: int, dtype: torch.dtype, kept: float, dropped: float) -> Tensor:
    """It depends on the arguments alone, so that a resumed run finds the same one."""
    draws = torch.rand(size + _OFFSETS, generator=torch.Generator().manual_seed(size))
    return torch.where(draws >= rate, kept, dropped).to(dtype)


class Dropout(nn.Module):
    """Zero a share `rate` of the elements in training, and scale up the rest. Any shape.

    On the CPU a mask is a slice of a fixed pool at an offset drawn from torch's global generator: one
    random number for each call, where `torch.nn.Dropout` draws one for each element.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
        self.rate = rate

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self.rate)
        return x * self.mask(x, kept=1 / (1 - self.rate), dropped=0.0)

    def mask(self, x: Tensor, kept: float, dropped: float) -> Tensor:
        """A random choice of the two values, shaped like `x`, which is on the CPU."""
        pool = _pool(self.rate, 1 << x.numel().bit_length(), x.dtype, kept, dropped)
        offset = int(torch.randint(_OFFSETS, ()))
        return pool[offset : offset + x.numel()].view(x.shape)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"
