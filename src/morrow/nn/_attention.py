"""Multi-head attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from morrow.nn._dropout import Dropout
from morrow.nn._narrow import narrow_attention


@dataclass
class ScoreCarry:
    """Residual attention: each layer that gets this adds its scores `[B, h, Lk, Lq]` to the sum so far."""

    total: Tensor | None = None

    def add(self, scores: Tensor) -> Tensor:
        self.total = scores if self.total is None else self.total + scores
        return self.total


class Attention(nn.Module):
    """Full multi-head attention: queries `[B, Lq, D]` and a source `[B, Lk, D]` → `[B, Lq, D]`.

    The source defaults to the queries. `visible` `[B, Lk]` is false for keys to ignore, and must leave
    each query at least one. If `causal`, query i sees keys up to i. `dropout` acts on the weights.
    """

    _dense = True  # whether every query attends to every key that it may see

    def __init__(
        self, width: int, heads: int, *, bias: bool = True, causal: bool = False, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads cannot share a width of {width} equally.")
        self.heads = heads
        self.causal = causal
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias)
        self.value = nn.Linear(width, width, bias)
        self.out = nn.Linear(width, width, bias)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        source: Tensor | None = None,
        visible: Tensor | None = None,
        carry: ScoreCarry | None = None,
    ) -> Tensor:
        plain = (
            source is None and visible is None and carry is None and not (self.causal or self.dropout.active)
        )
        if plain and self._dense:
            quick = narrow_attention(x, self.heads, (self.query, self.key, self.value), self.out)
            if quick is not None:
                return quick
        source = x if source is None else source
        q, k, v = self._split(self.query(x)), self._split(self.key(source)), self._split(self.value(source))
        return self.out(self._attend(q, k, v, visible, carry).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        """`[B, L, D]` → `[B, h, L, e]`, as a view."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, carry: ScoreCarry | None
    ) -> Tensor:
        """Three of `[B, h, L, e]` → `[B, Lq, h, e]`."""
        allowed = self._allowed(q, k, visible)
        if carry is None and not self.dropout.active:
            return nn.functional.scaled_dot_product_attention(q, k, v, allowed).transpose(1, 2)
        scores = k @ (q.mT * q.shape[-1] ** -0.5)
        if carry is not None:
            scores = carry.add(scores)
        if allowed is not None:
            scores = scores.masked_fill(~allowed.mT, -torch.inf)
        return (v.mT @ self.dropout(scores.softmax(-2))).permute(0, 3, 1, 2)

    def _allowed(self, q: Tensor, k: Tensor, visible: Tensor | None) -> Tensor | None:
        """Which query may see which key, as a mask that broadcasts to `[B, h, Lq, Lk]`."""
        allowed = None if visible is None else visible[:, None, None, :]
        if not self.causal:
            return allowed
        earlier = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
        return earlier if allowed is None else allowed & earlier
