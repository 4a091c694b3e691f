"""Self-attention for short sequences and narrow heads on a CPU, where torch's fused kernel is at its worst.

One product lays out the queries, keys and values with time as the last axis, so that the next ones vectorise
however few features a head has. The scores are by far the largest tensor, and each direction makes one
elementwise pass over them, in place: a row of ones under the values yields the softmax's denominators, and no
maximum is subtracted.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_WIDEST_HEAD = 8
_MOST_KEYS = 64
_SAFE_TOTAL = 1e20


def narrow_attention(
    x: Tensor, heads: int, projections: Sequence[nn.Linear], out: nn.Linear
) -> Tensor | None:
    """`[B, L, D]` → `[B, L, D]`; None where it would be slower, or the scores are too large.

    `projections` make the queries, the keys and the values.
    """
    if torch.compiler.is_compiling() or not x.is_cpu or torch.is_autocast_enabled("cpu"):
        return None
    if any(type(layer) is not nn.Linear or layer._forward_hooks for layer in (*projections, out)):
        return None  # someone has wrapped or is watching a layer, which must then be called
    size = x.shape[2] // heads
    if size > _WIDEST_HEAD or x.shape[1] > _MOST_KEYS or x.dtype.itemsize < 4 or not x.numel():
        return None
    query, key, value = (_affine(layer).unflatten(0, (heads, size)) for layer in projections)
    ones = nn.functional.pad(query.new_ones(heads, 1, 1), (x.shape[2], 0))
    packing = torch.cat([query * (size**-0.5 / math.log(2)), key, value, ones], dim=1).flatten(0, 1)
    packed = torch.baddbmm(packing[:, -1:], packing[:, :-1].expand(len(x), -1, -1), x.mT)
    attended, totals = _Unshifted.apply(packed.view(-1, 3 * size + 1, x.shape[1]))
    least, most = totals.aminmax()
    if not (least > 1 / _SAFE_TOTAL and most < _SAFE_TOTAL):
        return None
    unpacking = _affine(out).T
    return torch.baddbmm(unpacking[-1], attended.view_as(x.mT).mT, unpacking[:-1].expand(len(x), -1, -1))


def _affine(layer: nn.Linear) -> Tensor:
    """`[outputs, inputs + 1]`: the weights, then the bias."""
    bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    return torch.cat([layer.weight, bias[:, None]], dim=1)


def _unpacked(packed: Tensor) -> Sequence[Tensor]:
    size = packed.shape[1] // 3
    return packed.split([size, size, size + 1], dim=1)


class _Unshifted(torch.autograd.Function):
    """`[B·h, 3e + 1, L]` → the result `[B·h, e, L]` and its base-2 denominators `[B·h, 1, L]`."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v = _unpacked(packed)
        weights = torch.bmm(k.mT, q).exp2_()
        sums, totals = torch.bmm(v, weights).split(q.shape[1], dim=1)
        attended = sums / totals
        ctx.save_for_backward(packed, weights, attended, totals)
        ctx.mark_non_differentiable(totals)
        return attended, totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slope: Tensor, _: Tensor) -> Tensor:
        packed, weights, attended, totals = ctx.saved_tensors
        q, k, v = _unpacked(packed)
        by_sums = slope / totals
        by_rows = torch.cat([by_sums, -(by_sums * attended).sum(1, keepdim=True)], dim=1)
        by_scores = torch.bmm(v.mT, by_rows * math.log(2)).mul_(weights)
        return torch.cat([k @ by_scores, q @ by_scores.mT, by_rows @ weights.mT], dim=1)
