"""What bears on each cell's forecast: its departures from the usual, and those around it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from morrow.nn._grid.tile import Tiles
from morrow.nn._grid.usual import PROFILES

PAST_FIELDS = PROFILES + 8
FUTURE_FIELDS = PROFILES + 7
CANDIDATES = PROFILES + 13


@dataclass(frozen=True)
class Evidence:
    """Fields lie on the last axis.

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
    def of(cls, samples: Tiles, usual: Tensor, spread: Tensor, variables: int) -> "Evidence":
        """`usual` and `spread` are `Usual`'s results. Each run of `variables` samples is one grid's."""
        recent, weight, now = samples.recent, samples.weight, samples.recent.shape[1]
        departures = torch.where(
            (recent == recent)[:, None], recent.nan_to_num()[:, None] - usual[:, :, :now], 0.0
        )
        own = departures[:, 0]
        level = usual[:, 0, :now] + own
        near, everywhere = _nearby(own.detach(), weight), _overall(own.detach(), weight)
        past = [level, departures.flatten(1, 2), spread[:, :now], near, *_slopes(near), everywhere]
        past += [_other_variables(own.detach(), variables), (weight + 0.01).log() / 2]

        floor = samples.earlier.nan_to_num().amin(dim=(1, 2))[:, None]
        activity = (usual[:, 0].detach() - floor).clamp(min=0)
        past.append(_share(everywhere, _overall(activity[:, :now], weight), 0.1))
        scaled = _in_proportion(own.detach(), activity, weight)

        ahead = usual[:, 0, now:]
        change = ahead - usual[:, 0, now - 1 : now]
        around = torch.cat([usual[:, 0, now - 1 :], usual[:, 0, -1:]], dim=1)
        smoothing = (around[:, :-2] + around[:, 2:]) / 2 - ahead
        swing = change * _excess_swing(own.detach(), usual[:, 0, :now].detach())
        shapes = [ahead, change, smoothing, swing, *(usual[:, 1:, now:] - ahead[:, None]).unbind(1)]
        lately = [own[:, -1:], own[:, -3:], own, near[:, -1:], everywhere[:, -2:]]
        future = [*shapes, spread[:, now:], _nearby(change.detach(), weight), activity[:, now:], scaled[0]]
        candidates = [0.3 * activity[:, now:], *scaled, *shapes]
        candidates += [x.mean(1, keepdim=True).expand_as(ahead) for x in lately]
        return cls(
            past=torch.cat(past, dim=1).movedim(1, -1),
            future=torch.stack(future, dim=-1),
            candidates=torch.stack(candidates, dim=-1),
            guess=ahead + own[:, -1:] / 2,
            spread=spread[:, now:],
        )


def _in_proportion(departures: Tensor, activity: Tensor, weight: Tensor) -> list[Tensor]:
    """Four of [B, horizon, H, W]: the departures to come, if they stay the same share of the usual activity.

    Rain that halves the few trips at dawn will halve the rush hour too. `activity` is [B, T, H, W]: the
    usual value above the cell's lowest. The shares are the tile's over three spans, and the neighbours'.
    """
    now, scaled = departures.shape[1], []
    for pool, frames, doubt in (
        (_overall, 1, 0.1),
        (_overall, 4, 0.1),
        (_overall, now, 0.1),
        (_nearby, 3, 0.3),
    ):
        part, whole = (
            pool(x[:, :now][:, -frames:].mean(1, keepdim=True), weight) for x in (departures, activity)
        )
        scaled.append(activity[:, now:] * _share(part, whole, doubt))
    return scaled


def _share(part: Tensor, whole: Tensor, doubt: float) -> Tensor:
    return (part / (whole + doubt)).clamp(-1.5, 1.5)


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
