"""The encoder-decoder network of Informer (Zhou et al., 2021) and of the plain Transformer."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from morrow.nn._attention import (
    Attention,
    DecoderLayer,
    EncoderLayer,
    ProbSparseAttention,
    ReleasedProbSparseAttention,
)
from morrow.nn._embedding import CalendarForm, DataEmbedding
from morrow.nn._layers import Activation, InstanceNorm, TokenBatchNorm

# "released" and "mixed" are ProbSparse with the faults of the originals, for weights trained there.
AttentionKind = Literal["full", "sparse", "released", "mixed"]


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderConfig:
    """A network from `channels` values a step to `outputs` numbers for each step of the decoder."""

    channels: int
    decoder_channels: int
    outputs: int
    width: int
    heads: int
    layers: int
    decoder_layers: int
    hidden: int
    encoder_attention: AttentionKind = "full"
    decoder_attention: AttentionKind = "full"
    cross_attention: AttentionKind = "full"
    factor: int = 5
    distil: bool = False
    distil_padding: int = 1
    calendar: CalendarForm = "timeF"
    freq: str | None = None
    embedding_bias: bool = False
    circular: bool = True
    activation: Activation = "gelu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    normalise_encoder_only: bool = False  # the originals' short forecast, whose decoder gets raw values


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


class EncoderDecoder(nn.Module):
    """History `[B, L, C]` and a start `[B, La + H, C]`, with their marks → `[B, La + H, outputs]`.

    The start is the last La steps of the history and then H zeros. The last H rows are the forecast.
    """

    def __init__(self, config: EncoderDecoderConfig) -> None:
        super().__init__()
        self.revin = InstanceNorm() if config.normalise_encoder_only else None
        self.encoder_embedding = _embedding(config, config.channels)
        self.encoder_layers = nn.ModuleList(
            EncoderLayer(
                _attention(config, config.encoder_attention),
                config.hidden,
                activation=config.activation,
                dropout=config.dropout,
            )
            for _ in range(config.layers)
        )
        self.distilling = nn.ModuleList(
            Distilling(config.width, config.distil_padding)
            for _ in range(config.distil * (config.layers - 1))
        )
        self.encoder_norm = nn.LayerNorm(config.width)
        self.decoder_embedding = _embedding(config, config.decoder_channels)
        self.decoder_layers = nn.ModuleList(
            DecoderLayer(
                _attention(config, config.decoder_attention, causal=True),
                _attention(config, config.cross_attention),
                config.hidden,
                activation=config.activation,
                dropout=config.dropout,
            )
            for _ in range(config.decoder_layers)
        )
        self.decoder_norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.outputs)

    def forward(self, x: Tensor, marks: Tensor | None, start: Tensor, start_marks: Tensor | None) -> Tensor:
        if self.revin is None:
            return self._decode(start, start_marks, self._encode(x, marks))
        x, statistics = self.revin(x)
        return self.revin.inverse(self._decode(start, start_marks, self._encode(x, marks)), statistics)

    def _encode(self, x: Tensor, marks: Tensor | None) -> Tensor:
        z = self.encoder_embedding(x, marks)
        for depth, layer in enumerate(self.encoder_layers):
            z = layer(z)
            if depth < len(self.distilling):
                z = self.distilling[depth](z)
        return self.encoder_norm(z)

    def _decode(self, start: Tensor, marks: Tensor | None, memory: Tensor) -> Tensor:
        y = self.decoder_embedding(start, marks)
        for layer in self.decoder_layers:
            y = layer(y, memory)
        return self.head(self.decoder_norm(y))


def _embedding(config: EncoderDecoderConfig, channels: int) -> DataEmbedding:
    return DataEmbedding(
        channels,
        config.width,
        calendar=config.calendar,
        freq=config.freq,
        bias=config.embedding_bias,
        circular=config.circular,
        dropout=config.dropout,
    )


def _attention(config: EncoderDecoderConfig, kind: AttentionKind, causal: bool = False) -> Attention:
    width, heads = config.width, config.heads
    if kind == "full":
        return Attention(width, heads, causal=causal, dropout=config.attention_dropout)
    if kind == "sparse":
        return ProbSparseAttention(width, heads, factor=config.factor, causal=causal)
    return ReleasedProbSparseAttention(
        width, heads, factor=config.factor, causal=causal, mixed=kind == "mixed"
    )
