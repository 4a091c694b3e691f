"""Informer's ProbSparse attention."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from morrow.nn._attention import Attention, ScoreCarry


class ProbSparseAttention(Attention):
    """Attention in O(L log L): queries `[B, Lq, D]` and a source `[B, Lk, D]` → `[B, Lq, D]`.

    Each query is tried on `factor`·⌈ln Lk⌉ keys. The `factor`·⌈ln Lq⌉ queries with the most peaked scores
    attend to every key, and the others take the mean of the values (so far, if `causal`). The choice looks
    at all keys, so the causal form is not strictly causal. In evaluation the tried keys are fixed.
    """

    _dense = False

    def __init__(self, width: int, heads: int, *, factor: int = 5, causal: bool = False) -> None:
        super().__init__(width, heads, causal=causal)
        self.factor = factor

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, carry: ScoreCarry | None
    ) -> Tensor:
        if visible is not None or carry is not None:
            raise ValueError("ProbSparse attention takes neither a key mask nor residual scores.")
        active = self._active(q.detach(), k.detach())[..., None]
        allowed = torch.arange(k.shape[2], device=k.device) <= active if self.causal else None
        rows = active.expand(-1, -1, -1, q.shape[-1])
        attended = nn.functional.scaled_dot_product_attention(q.gather(2, rows), k, v, allowed)
        lazy = self._running(v) if self.causal else v.mean(2, keepdim=True).expand_as(q)
        return lazy.to(attended.dtype).scatter(2, rows, attended).transpose(1, 2)

    def _few(self, length: int) -> int:
        return max(1, min(length, self.factor * math.ceil(math.log(length))))

    def _active(self, q: Tensor, k: Tensor) -> Tensor:
        """The indices `[B, h, u]` of the queries that attend."""
        return self._peakedness(q, k).topk(self._few(q.shape[2]), sorted=False).indices

    def _peakedness(self, q: Tensor, k: Tensor) -> Tensor:
        """`[B, h, Lq]`. All queries try the same keys, as in the paper's algorithm, so one product does."""
        keys, count = k.shape[2], self._few(k.shape[2])
        tried = torch.randint(keys, (count,)) if self.training else torch.arange(count) * keys // count
        scores = k[:, :, tried.to(k.device)] @ q.mT
        return scores.amax(-2) - scores.mean(-2)

    def _running(self, v: Tensor) -> Tensor:
        return v.cumsum(2) / torch.arange(1, v.shape[2] + 1, device=v.device)[:, None]


class ReleasedProbSparseAttention(ProbSparseAttention):
    """ProbSparse attention with the faults of the released code, which weights trained there rely on.

    The sampled scores are divided by Lk, and lazy causal queries take a running sum. If `mixed`, the result
    `[h, Lq, e]` is read as `[Lq, h, e]` without exchanging the axes.
    """

    def __init__(self, width: int, heads: int, *, factor: int, causal: bool, mixed: bool) -> None:
        super().__init__(width, heads, factor=factor, causal=causal)
        self.mixed = mixed

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, carry: ScoreCarry | None
    ) -> Tensor:
        proper = super()._attend(q, k, v, visible, carry)
        return proper.transpose(1, 2).reshape(proper.shape) if self.mixed else proper

    def _sample(self, queries: int, keys: int) -> Tensor:
        """The keys `[Lq, U]` that each query tries."""
        shape = (queries, self._few(keys))
        if self.training:
            return torch.randint(keys, shape)
        return torch.from_numpy(np.random.RandomState(0).randint(keys, size=shape))  # a frozen stream

    def _peakedness(self, q: Tensor, k: Tensor) -> Tensor:
        sample = self._sample(q.shape[2], k.shape[2]).to(k.device)
        scores = torch.stack([(q * k[:, :, tried]).sum(-1) for tried in sample.unbind(1)])
        return scores.amax(0) - scores.sum(0) / k.shape[2]

    def _running(self, v: Tensor) -> Tensor:
        return v.cumsum(2)
