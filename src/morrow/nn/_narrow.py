"""Attention for short sequences and narrow heads on a CPU, where torch's fused kernel is at its worst.

Time is the last axis, so that products vectorise however few features a head has. The scores are by far
the largest tensor, and each direction makes one elementwise pass over them, in place: a row of ones under
the values yields the softmax's denominators, and no maximum is subtracted.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

_WIDEST_HEAD = 8
_MOST_KEYS = 64
_SAFE_TOTAL = 1e20


def narrow_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor | None:
    """Three of `[B, h, L, e]` → `[B, h, Lq, e]`; None where it would be slower, or scores are too large."""
    if torch.compiler.is_compiling() or not q.is_cpu or q.dtype.itemsize < 4:
        return None
    if q.shape[-1] > _WIDEST_HEAD or k.shape[-2] > _MOST_KEYS or not q.numel():
        return None
    attended, totals = _Unshifted.apply(*(x.mT.flatten(0, 1) for x in (q, k, v)))
    least, most = totals.aminmax()
    return attended.unflatten(0, q.shape[:2]).mT if least > 1 / _SAFE_TOTAL and most < _SAFE_TOTAL else None


class _Unshifted(torch.autograd.Function):
    """Three of `[B·h, e, L]` → the result `[B·h, e, Lq]` and the softmax's denominators `[B·h, 1, Lq]`."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        ctx.scale = q.shape[1] ** -0.5
        weights = torch.bmm(k.mT, q * (ctx.scale / math.log(2))).exp2_()
        v = nn.functional.pad(v, (0, 0, 0, 1), value=1.0)
        sums, totals = torch.bmm(v, weights).split(q.shape[1], dim=1)
        attended = sums / totals
        ctx.save_for_backward(q, k, v, weights, attended, totals)
        ctx.mark_non_differentiable(totals)
        return attended, totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slope: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, weights, attended, totals = ctx.saved_tensors
        by_sums = slope / totals
        by_totals = -(by_sums * attended).sum(1, keepdim=True)
        by_scores = torch.bmm(v.mT, torch.cat([by_sums, by_totals], dim=1).mul_(ctx.scale)).mul_(weights)
        return torch.bmm(k, by_scores), torch.bmm(q, by_scores.mT), torch.bmm(by_sums, weights.mT)
