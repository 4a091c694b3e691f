"""Encoder and decoder layers, and Informer's distilling block."""

import math
from typing import Literal

from torch import Tensor, nn

from morrow.nn._attention import Attention, ScoreCarry
from morrow.nn._dropout import Dropout

Activation = Literal["relu", "gelu"]
Norm = Literal["layer", "batch"]


class TokenBatchNorm(nn.BatchNorm1d):
    """Batch normalisation of `[..., D]`, with one statistic for each feature over all tokens."""

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        if self.training and len(tokens) == 1:  # one token has no variance
            running = self.running_mean, self.running_var
            return nn.functional.batch_norm(tokens, *running, self.weight, self.bias, eps=self.eps).view_as(x)
        return super().forward(tokens).view_as(x)


def make_norm(kind: Norm, width: int, eps: float = 1e-5) -> nn.Module:
    return {"layer": nn.LayerNorm, "batch": TokenBatchNorm}[kind](width, eps)


class FeedForward(nn.Module):
    """Two linear maps with an activation and dropout between them: `[..., D]` → `[..., D]`."""

    def __init__(
        self, width: int, hidden: int, activation: Activation = "gelu", dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.activation = {"relu": nn.ReLU(inplace=True), "gelu": nn.GELU()}[activation]
        self.dropout = Dropout(dropout)
        self.contract = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        # On a matrix the first map returns no view, so that ReLU in place costs autograd no copy.
        hidden = self.expand(x.flatten(0, -2))
        if not (self.dropout.active and isinstance(self.activation, nn.ReLU) and x.is_cpu):
            return self.contract(self.dropout(self.activation(hidden))).view_as(x)
        # ReLU drops whatever is pushed to −∞, and its backward pass then serves for the dropout's too.
        hidden = hidden.add_(self.dropout.mask(hidden, kept=0.0, dropped=-math.inf)).relu_()
        weight = self.contract.weight / (1 - self.dropout.rate)
        return nn.functional.linear(hidden, weight, self.contract.bias).view_as(x)


class EncoderLayer(nn.Module):
    """Self-attention, then a feed-forward block, each with a skip and a norm: `[B, N, D]` → `[B, N, D]`.

    `dropout` acts on both branches and on the hidden features. `visible` and `carry` go to the attention.
    """

    def __init__(
        self,
        attention: Attention,
        hidden: int,
        *,
        activation: Activation = "gelu",
        norm: Norm = "layer",
        pre_norm: bool = False,
        eps: float = 1e-5,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        width = attention.out.out_features
        self.pre_norm = pre_norm
        self.attention = attention
        self.attention_norm = make_norm(norm, width, eps)
        self.feed_forward = FeedForward(width, hidden, activation, dropout)
        self.feed_forward_norm = make_norm(norm, width, eps)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, visible: Tensor | None = None, carry: ScoreCarry | None = None) -> Tensor:
        if self.pre_norm:
            x = x + self.dropout(self.attention(self.attention_norm(x), None, visible, carry))
            return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))
        x = self.attention_norm(x + self.dropout(self.attention(x, None, visible, carry)))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class DecoderLayer(nn.Module):
    """Self-attention, attention to a memory `[B, Lk, D]`, then feed-forward: `[B, N, D]` → `[B, N, D]`."""

    def __init__(
        self,
        self_attention: Attention,
        cross_attention: Attention,
        hidden: int,
        *,
        activation: Activation = "gelu",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        width = self_attention.out.out_features
        self.self_attention = self_attention
        self.self_attention_norm = nn.LayerNorm(width)
        self.cross_attention = cross_attention
        self.cross_attention_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, hidden, activation, dropout)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        x = self.self_attention_norm(x + self.dropout(self.self_attention(x)))
        x = self.cross_attention_norm(x + self.dropout(self.cross_attention(x, memory)))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class Distilling(nn.Module):
    """Informer's halving of a sequence by convolution and pooling: `[B, N, D]` → `[B, ⌈N/2⌉, D]`.

    Time-Series-Library pads by 2, which gives one token more.
    """

    def __init__(self, width: int, padding: int = 1) -> None:
        super().__init__()
        self.padding = padding
        self.conv = nn.Conv1d(width, width, 3)
        self.norm = TokenBatchNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(nn.functional.pad(x.mT, (self.padding, self.padding), "circular")).mT
        x = nn.functional.elu(self.norm(x.contiguous()))
        return nn.functional.max_pool1d(x.mT, 3, stride=2, padding=1).mT
