"""A head that forecasts each cell from its patch's token and from the cell's own frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from morrow._core.forecast import DECILES, normal_scores
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._grid.evidence import CANDIDATES, FUTURE_FIELDS, PAST_FIELDS, Evidence

_SHAPES = 6  # the median's shift, the mean's, and two widths on each side
_NORMAL_SCORES = normal_scores(DECILES).tolist()


class CellHead(nn.Module):
    """The mean and the deciles of each cell, [B, horizon, H, W, 10]. Untrained, it gives the guess.

    The head scales its candidates, so what it learns on small departures carries over to large ones.
    """

    def __init__(self, config: UniSTConfig, horizon: int, width: int, known: int) -> None:
        super().__init__()
        self.patch, self.time_patch = config.patch, config.time_patch
        past = config.history * PAST_FIELDS + 1
        self.token = nn.Linear(config.width, config.patch**2 * width)
        self.past = nn.Linear(past, width)
        self.future = nn.Linear(config.time_patch * FUTURE_FIELDS, width)
        self.known = nn.Linear((config.time_patch + 1) * known, width, bias=False) if known else None
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.out = nn.Sequential(nn.GELU(), nn.Linear(width, config.time_patch * (_SHAPES + CANDIDATES)))
        self.skip = nn.Linear(past, horizon)
        nn.init.normal_(self.token.weight, std=0.02)
        for parameter in (*self.out.parameters(), *self.skip.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, evidence: Evidence, known: Tensor) -> Tensor:
        """`tokens` is [B, future times, rows, columns, D]; `known` is [B, T, H or 1, W or 1, covariates]."""
        shares = self.token(tokens).unflatten(-1, (self.patch, self.patch, -1))
        hidden = shares.transpose(3, 4).flatten(4, 5).flatten(2, 3)
        hidden = hidden + self.past(evidence.past)[:, None] + self.future(self._patched(evidence.future))
        if self.known:
            now = known.shape[1] - evidence.guess.shape[1]
            ahead = self._patched(known[:, now:])
            before = known[:, :now].mean(dim=1, keepdim=True).expand(*ahead.shape[:-1], -1)
            hidden = hidden + self.known(torch.cat([before, ahead], dim=-1))
        outputs = self.out(hidden + self.mix(hidden)).unflatten(-1, (self.time_patch, -1))
        shift, skew, widths, gates = outputs.movedim(-2, 2).flatten(1, 2).split([1, 1, 4, CANDIDATES], dim=-1)

        guess = evidence.guess + 0.3 * self.skip(evidence.past).movedim(-1, 1)
        median = guess[..., None] + shift + (gates * evidence.candidates).sum(dim=-1, keepdim=True)
        deciles = median + _decile_offsets(widths) * (0.5 + 2 * evidence.spread[..., None])
        return torch.cat([median + 0.3 * skew, deciles], dim=-1)

    def _patched(self, fields: Tensor) -> Tensor:
        """[B, horizon, H, W, F] to [B, future times, H, W, time_patch · F]."""
        return fields.unflatten(1, (-1, self.time_patch)).movedim(2, -2).flatten(-2)


def _decile_offsets(widths: Tensor) -> Tensor:
    """[..., 4] to [..., 9], rising: a linear and a square term of the normal score, on each side."""
    scores = widths.new_tensor(_NORMAL_SCORES)
    below, above = scores.clamp(max=0), scores.clamp(min=0)
    sizes = functional.softplus(2 * widths - widths.new_tensor([1, 1, 3, 3]))
    return sizes @ torch.stack([below, above, -(below**2), above**2])
