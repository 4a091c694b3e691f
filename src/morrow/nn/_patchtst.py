"""PatchTST (Nie et al., 2023): its patches, every published form, and its masked-patch pretraining."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from morrow.nn._attention import Attention, EncoderLayer, FactoredCarry, ScoreCarry
from morrow.nn._embedding import LearnedPositions, SinusoidalPositions
from morrow.nn._layers import Activation, Dropout, InstanceNorm, Norm, make_norm, moving_average

Alignment = Literal["pad", "end", "start"]


class Patching(nn.Module):
    """Cut each channel into patches of `patch` steps, `stride` apart: `[B, L, C]` → `[B, C, N, P]`.

    `align` settles the steps that fill no patch. "pad" repeats the last value `stride` times, which adds a
    patch; "end" drops the oldest steps; "start" drops the newest.
    """

    def __init__(self, patch: int, stride: int, align: Alignment = "pad") -> None:
        super().__init__()
        self.patch, self.stride, self.align = patch, stride, align

    def count(self, length: int) -> int:
        """N, for windows of `length` steps."""
        return (length - self.patch) // self.stride + 1 + (self.align == "pad")

    def forward(self, x: Tensor) -> Tensor:
        x = x.mT
        if self.align == "pad":
            x = torch.cat([x, x[..., -1:].expand(-1, -1, self.stride)], dim=-1)
        elif self.align == "end":
            x = x[..., (x.shape[-1] - self.patch) % self.stride :]
        return x.unfold(-1, self.patch, self.stride)


class PatchEmbedding(nn.Module):
    """Project patches and add positions; each channel becomes a sequence: `[B, C, N, P]` → `[B·C, N, D]`.

    Positions are the fixed sinusoid, or a learned table of `learned_positions` rows.
    """

    def __init__(
        self, patch: int, width: int, *, bias: bool = True, learned_positions: int = 0, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.value = nn.Linear(patch, width, bias)
        self.position = (
            LearnedPositions(learned_positions, width) if learned_positions else SinusoidalPositions()
        )
        self.dropout = Dropout(dropout)

    def forward(self, patches: Tensor) -> Tensor:
        tokens = self.value(patches.flatten(0, 1).contiguous())
        return self.dropout(tokens + self.position(tokens))


class FlattenHead(nn.Module):
    """Map each channel's whole encoding to its forecast: `[B, C, D, N]` → `[B, C, H]`.

    `features` is D·N. Channels share one linear map, unless there are `individual_channels` maps.
    """

    def __init__(
        self, features: int, horizon: int, *, individual_channels: int = 0, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.maps = nn.ModuleList(nn.Linear(features, horizon) for _ in range(individual_channels or 1))

    def forward(self, encoding: Tensor) -> Tensor:
        flat = self.dropout(encoding.flatten(2))
        if len(self.maps) == 1:
            return self.maps[0](flat)
        return torch.stack([head(row) for head, row in zip(self.maps, flat.unbind(1), strict=True)], dim=1)


@dataclass(frozen=True, kw_only=True)
class PatchTSTConfig:
    """A network from `context` steps of each channel to `outputs` numbers for each."""

    context: int
    outputs: int
    channels: int = 1
    patch: int
    stride: int
    width: int
    heads: int
    layers: int
    hidden: int
    align: Alignment = "pad"
    patch_bias: bool = True
    learned_positions: bool = True
    activation: Activation = "relu"
    norm: Norm = "layer"
    pre_norm: bool = False
    skips_after_norm: bool = False  # the authors' reading of pre-norm
    drops_twice: bool = False  # as the authors do with the attention's result
    final_norm: Norm | None = None
    residual_attention: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0
    head_dropout: float = 0.0
    revin: bool = True
    affine: bool = False
    subtract_last: bool = False
    individual: bool = False
    decomposition: int = 0  # the moving average's width
    gaps: bool = False  # whether tokens are told which steps are missing


class CovariateTokens(NamedTuple):
    """`added` `[B·C, N, D]` joins the patches' tokens, which attend to `own` `[B·C, M, D]`."""

    added: Tensor | None = None
    own: Tensor | None = None


_NONE = CovariateTokens()


class _NormFirstLayer(EncoderLayer):
    """The authors' pre-norm, whose skips start after the norm."""

    def forward(self, x: Tensor, visible: Tensor | None = None, carry: ScoreCarry | None = None) -> Tensor:
        x = self.attention_norm(x)
        x = self.feed_forward_norm(x + self.attention_dropout(self.attention(x, None, visible, carry)))
        return x + self.dropout(self.feed_forward(x))


class PatchEncoder(nn.Module):
    """Patches `[B, C, N, P]` → encodings `[B, C, N, D]`. `missing`, shaped like the patches, is 1 in gaps."""

    def __init__(self, config: PatchTSTConfig, tokens: int) -> None:
        super().__init__()
        self.residual_attention = config.residual_attention
        self.embedding = PatchEmbedding(
            config.patch,
            config.width,
            bias=config.patch_bias,
            learned_positions=tokens if config.learned_positions else 0,
            dropout=config.dropout,
        )
        self.gaps = nn.Parameter(torch.zeros(config.patch, config.width)) if config.gaps else None
        layers = [
            (_NormFirstLayer if config.pre_norm and config.skips_after_norm else EncoderLayer)(
                Attention(config.width, config.heads, dropout=config.attention_dropout),
                config.hidden,
                activation=config.activation,
                norm=config.norm,
                pre_norm=config.pre_norm,
                dropout=config.dropout,
            )
            for _ in range(config.layers)
        ]
        for layer in layers if config.drops_twice else ():
            layer.attention_dropout = Dropout(1 - (1 - config.dropout) ** 2)
        self.layers = nn.ModuleList(layers)
        self.norm = make_norm(config.final_norm, config.width) if config.final_norm else nn.Identity()

    def forward(
        self, patches: Tensor, missing: Tensor | None = None, covariates: CovariateTokens = _NONE
    ) -> Tensor:
        z = self.embedding(patches)
        if self.gaps is not None and missing is not None:
            z = z + missing.flatten(0, 1).contiguous() @ self.gaps
        z = z if covariates.added is None else z + covariates.added
        z = z if covariates.own is None else torch.cat([z, covariates.own], dim=1)
        carry = FactoredCarry() if self.residual_attention else None
        for layer in self.layers:
            z = layer(z, carry=carry)
        return self.norm(z[:, : patches.shape[2]]).unflatten(0, patches.shape[:2])


class PatchTSTNetwork(nn.Module):
    """History `[B, L, C]` → `[B, outputs, C]`. `missing` `[B, L, C]` is 1 where the history was filled in."""

    def __init__(self, config: PatchTSTConfig) -> None:
        super().__init__()
        affine_channels = config.channels * config.affine
        revin = InstanceNorm(affine_channels=affine_channels, subtract_last=config.subtract_last)
        self.revin = revin if config.revin else None
        self.patching = Patching(config.patch, config.stride, config.align)
        tokens = self.patching.count(config.context)
        self.encoder = PatchEncoder(config, tokens)
        self.head = FlattenHead(
            config.width * tokens,
            config.outputs,
            individual_channels=config.channels * config.individual,
            dropout=config.head_dropout,
        )

    def forward(
        self, x: Tensor, missing: Tensor | None = None, covariates: CovariateTokens = _NONE
    ) -> Tensor:
        if self.revin is None:
            return self._forecast(x, missing, covariates)
        x, statistics = self.revin(x)
        return self.revin.inverse(self._forecast(x, missing, covariates), statistics)

    def _forecast(self, x: Tensor, missing: Tensor | None, covariates: CovariateTokens) -> Tensor:
        gaps = None if missing is None else self.patching(missing)
        return self.head(self.encoder(self.patching(x), gaps, covariates).mT).mT


class DecomposedPatchTST(nn.Module):
    """The sum of two networks, for the trend and for the remainder: `[B, L, C]` → `[B, outputs, C]`."""

    def __init__(self, config: PatchTSTConfig) -> None:
        super().__init__()
        self.window = config.decomposition
        self.trend = PatchTSTNetwork(config)
        self.remainder = PatchTSTNetwork(config)

    def forward(
        self, x: Tensor, missing: Tensor | None = None, covariates: CovariateTokens = _NONE
    ) -> Tensor:
        trend = moving_average(x, self.window)
        return self.trend(trend, missing, covariates) + self.remainder(x - trend, missing, covariates)


def patchtst_network(config: PatchTSTConfig) -> nn.Module:
    return (DecomposedPatchTST if config.decomposition else PatchTSTNetwork)(config)


class MaskedPatchTST(nn.Module):
    """Rebuild hidden patches. History `[B, L, C]` and `hidden` `[B, C, N]` → two of `[B, C, N, P]`.

    They are the reconstruction and the normalised patches that it should equal.
    """

    def __init__(self, config: PatchTSTConfig) -> None:
        super().__init__()
        self.revin = InstanceNorm()
        self.patching = Patching(config.patch, config.stride, config.align)
        self.tokens = self.patching.count(config.context)
        self.encoder = PatchEncoder(config, self.tokens)
        self.dropout = Dropout(config.head_dropout)
        self.rebuild = nn.Linear(config.width, config.patch)

    def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.patching(self.revin(x)[0])
        encoding = self.encoder(patches.masked_fill(hidden[..., None], 0.0))
        return self.rebuild(self.dropout(encoding)), patches


def hide_patches(order: Tensor, ratio: float) -> Tensor:
    """From random numbers `[..., N]`, a mask that keeps ⌊N(1 − ratio)⌋ patches of each series."""
    return order.argsort(-1) >= int(order.shape[-1] * (1 - ratio))


def reconstruction_loss(rebuilt: Tensor, patches: Tensor, scored: Tensor) -> Tensor:
    """The mean squared error of `[B, C, N, P]` where the mask `scored`, which broadcasts to it, is true."""
    scored = scored.expand_as(patches)
    return ((rebuilt - patches).square() * scored).sum() / scored.sum().clamp(min=1)
