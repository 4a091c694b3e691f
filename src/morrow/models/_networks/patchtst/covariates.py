"""How PatchTST's default form reads covariates: as tokens for its encoder, and as each step's effect."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from morrow.models._features import Shape
from morrow.models._networks.paper_predictor import covariate_features
from morrow.nn._embedding import LearnedPositions
from morrow.nn._layers import Dropout
from morrow.nn._patchtst import CovariateTokens, Patching, PatchTSTConfig

_EFFECT_WIDTH = 16
_TOKENS_AHEAD = 8  # at most


class CovariateTerms(NamedTuple):
    """`effect` is `[n, L + H]`. `widening` `[n, H]` is the logarithm of what multiplies each interval."""

    tokens: CovariateTokens
    effect: Tensor
    widening: Tensor


class StepEffects(nn.Module):
    """What the known covariates add to each step, and how much less sure they make it. It starts at nothing.

    A flatten head would have to learn every pairing of a patch and a step ahead; this learns one for all.
    """

    def __init__(self, known: int, static: int) -> None:
        super().__init__()
        self.step = nn.Linear(3 * known, _EFFECT_WIDTH, bias=False)
        self.window = nn.Linear(known + static, _EFFECT_WIDTH)
        self.linear = nn.Parameter(torch.zeros(1, 2, 3 * known))
        self.bends = nn.Parameter(torch.zeros(1, 2, _EFFECT_WIDTH))

    def forward(self, history: Tensor, known: Tensor, static: Tensor) -> Tensor:
        """`[n, L]`, features `[n, 2 · known, L + H]` and `[n, static]` → `[n, 2, L + H]`."""
        departures, count = known.chunk(2, dim=1)[1], history.shape[0]
        # An effect differs from series to series, so each window gives its own evidence of it.
        correlation = (departures[..., : history.shape[1]] * history[:, None]).mean(2)
        steps = torch.cat([known, correlation[..., None] * departures], dim=1)
        shift = self.window(torch.cat([correlation, static], dim=1))[..., None]
        hidden = torch.baddbmm(shift, self.step.weight.expand(count, -1, -1), steps).relu_()
        return self.linear.expand(count, -1, -1) @ steps + self.bends.expand(count, -1, -1) @ hidden


class CovariateReader(nn.Module):
    """Covariates of the history join the tokens of their patches. The others become tokens of their own."""

    def __init__(self, config: PatchTSTConfig, shape: Shape) -> None:
        super().__init__()
        known, past, static = shape.known.width, shape.past.width, shape.static.width
        patch = max(min(config.patch, shape.horizon), -(-shape.horizon // _TOKENS_AHEAD))
        patched = 2 * (known + past) * config.patch
        self.context, self.padding = shape.context, -shape.horizon % patch
        self.patching = Patching(config.patch, config.stride, config.align)
        self.patching_ahead = Patching(patch, patch, "end")
        self.dropout = Dropout(config.dropout)
        self.history = nn.Linear(patched, config.width, bias=False) if patched else None
        self.ahead = nn.Linear(2 * known * patch, config.width, bias=False) if known else None
        self.positions = LearnedPositions(-(-shape.horizon // patch), config.width) if known else None
        self.static = nn.Linear(static, config.width) if static else None
        self.effects = StepEffects(known, static) if known else None
        if self.history:
            nn.init.zeros_(self.history.weight)

    def forward(
        self, history: Tensor, sign: Tensor, known: Tensor, past: Tensor, static: Tensor
    ) -> CovariateTerms:
        """`sign` `[n, 1]` is −1 where `history` `[n, L]` is upside down, and so must the effects be.

        `known` is `[n, L + H, ·]`, `past` `[n, L, ·]` and `static` `[n, ·]`, all NaN where missing.
        """
        effects = history.new_zeros(history.shape[0], 2, known.shape[1])
        static, before, own, added = static.nan_to_num(), [], [], None
        if self.effects and self.ahead and self.positions:
            known = covariate_features(known, self.context)
            effects = self.effects(sign * history, known, static)
            before.append(known[..., : self.context])
            steps = nn.functional.pad(known[..., self.context :], (0, self.padding))
            tokens = sign[..., None] * self.ahead(_side_by_side(self.patching_ahead(steps.mT)))
            own.append(self.dropout(tokens + self.positions(tokens)))
        if past.shape[2]:
            before.append(covariate_features(past, self.context))
        if self.history:
            patches = _side_by_side(self.patching(torch.cat(before, dim=1).mT))
            added = self.dropout(sign[..., None] * self.history(patches))
        if self.static:
            own.append(self.static(static)[:, None])
        joined = torch.cat(own, dim=1) if own else None
        return CovariateTerms(
            CovariateTokens(added, joined), sign * effects[:, 0], effects[:, 1, self.context :]
        )


def _side_by_side(patches: Tensor) -> Tensor:
    """`[n, covariates, N, P]` → `[n, N, covariates · P]`."""
    return patches.transpose(1, 2).flatten(2)
