"""A head that forecasts each cell from its patch's token and from the cell's own frames."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from morrow._core.forecast import DECILES, normal_scores
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._grid.usual import PROFILES

_PAST_FIELDS = PROFILES + 7
_FUTURE_FIELDS = PROFILES + 5
_CANDIDATES = PROFILES + 8
_SHAPES = 6  # the median's shift, the mean's, and two widths on each side
_NORMAL_SCORES = normal_scores(DECILES).tolist()


@dataclass(frozen=True)
class Evidence:
    """What bears on each cell's forecast, with fields on the last axis.

    Attributes:
        past: [B, H, W, history · fields + 1].
        future: [B, horizon, H, W, fields].
        candidates: [B, horizon, H, W, count]: departures from `guess` for the head to weigh.
        guess: [B, horizon, H, W]: the usual value, plus half the last departure from it.
        spread: [B, horizon, H, W]: how much earlier seasons disagree.
    """

    past: Tensor
    future: Tensor
    candidates: Tensor
    guess: Tensor
    spread: Tensor

    @classmethod
    def of(cls, recent: Tensor, usual: Tensor, spread: Tensor, weight: Tensor, variables: int) -> "Evidence":
        """From `Usual`'s arguments and results. Each run of `variables` samples is one grid's."""
        now = recent.shape[1]
        departures = torch.where(
            (recent == recent)[:, None], recent.nan_to_num()[:, None] - usual[:, :, :now], 0.0
        )
        own = departures[:, 0]
        level = usual[:, 0, :now] + own
        near, everywhere = _nearby(own.detach(), weight), _overall(own.detach(), weight)
        past = [level, departures.flatten(1, 2), spread[:, :now], near, *_slopes(near), everywhere]
        past += [_other_variables(own.detach(), variables), (weight + 0.01).log() / 2]

        ahead = usual[:, 0, now:]
        change = ahead - usual[:, 0, now - 1 : now]
        around = torch.cat([usual[:, 0, now - 1 :], usual[:, 0, -1:]], dim=1)
        smoothing = (around[:, :-2] + around[:, 2:]) / 2 - ahead
        swing = change * _excess_swing(own.detach(), usual[:, 0, :now].detach())
        shapes = [ahead, change, smoothing, swing, *(usual[:, 1:, now:] - ahead[:, None]).unbind(1)]
        lately = [own[:, -1:], own[:, -3:], own, near[:, -1:], everywhere[:, -2:]]
        return cls(
            past=torch.cat(past, dim=1).movedim(1, -1),
            future=torch.stack([*shapes, spread[:, now:], _nearby(change.detach(), weight)], dim=-1),
            candidates=torch.stack(
                [*shapes, *(x.mean(1, keepdim=True).expand_as(ahead) for x in lately)], -1
            ),
            guess=ahead + own[:, -1:] / 2,
            spread=spread[:, now:],
        )


class CellHead(nn.Module):
    """The mean and the deciles of each cell, [B, horizon, H, W, 10]. Untrained, it gives the guess.

    The head scales its candidates, so what it learns on small departures carries over to large ones.
    """

    def __init__(self, config: UniSTConfig, horizon: int, width: int, known: int) -> None:
        super().__init__()
        self.patch, self.time_patch = config.patch, config.time_patch
        past = config.history * _PAST_FIELDS + 1
        self.token = nn.Linear(config.width, config.patch**2 * width)
        self.past = nn.Linear(past, width)
        self.future = nn.Linear(config.time_patch * _FUTURE_FIELDS, width)
        self.known = nn.Linear((config.time_patch + 1) * known, width, bias=False) if known else None
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.out = nn.Sequential(nn.GELU(), nn.Linear(width, config.time_patch * (_SHAPES + _CANDIDATES)))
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
        shift, skew, widths, gates = (
            outputs.movedim(-2, 2).flatten(1, 2).split([1, 1, 4, _CANDIDATES], dim=-1)
        )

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


def _excess_swing(departures: Tensor, usual: Tensor) -> Tensor:
    """[B, 1, H, W]: the share by which nearby cells have lately swung further than they usually do."""
    usual = usual - usual.mean(dim=1, keepdim=True)
    together, alone = (_box_sum((usual * x).mean(dim=1, keepdim=True)) for x in (departures, usual))
    return together / (alone + 0.2)


def _nearby(frames: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean of the 3 × 3 cells around each."""
    return _box_sum(frames * weight) / _box_sum(weight).clamp(min=1e-6)


def _box_sum(frames: Tensor) -> Tensor:
    padded = functional.pad(frames, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _overall(frames: Tensor, weight: Tensor) -> Tensor:
    total = weight.sum(dim=(2, 3), keepdim=True).clamp(min=1e-6)
    return ((frames * weight).sum(dim=(2, 3), keepdim=True) / total).expand_as(frames)


def _slopes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Differences across and down, which show what is moving in."""
    padded = functional.pad(frames, (1, 1, 1, 1), "replicate")
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def _other_variables(frames: Tensor, variables: int) -> Tensor:
    grids = frames.unflatten(0, (-1, variables))
    return ((grids.sum(dim=1, keepdim=True) - grids) / max(variables - 1, 1)).flatten(0, 1)
