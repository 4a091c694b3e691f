"""New training examples from old ones, for fields that stray as freely down as up.

All the cells of a field such as temperature move together, so a month of it is only thirty days' weather,
which a network would otherwise learn by heart.
"""

import torch
from torch import Tensor

from morrow.nn._grid.tile import Tiles

_OVERLAY = 0.6
_CYCLE_GAIN, _CYCLE_DRIFT, _CYCLE_MEMORY = 0.6, 0.25, 0.8


def varied(future: Tensor, tiles: Tiles, days: int) -> tuple[Tensor, Tiles]:
    """Rescale the daily cycle, overlay another example, turn it upside down or not, and mirror the map.

    `future` is [B, V, horizon, H, W]. The first `days` of the earlier seasons are consecutive.
    """
    now = tiles.recent.shape[2]
    seasons = torch.cat([torch.cat([tiles.recent, future], dim=2)[:, :, None], tiles.earlier], dim=2)
    seasons = _overlaid(_with_other_cycle(seasons, days))
    seen = torch.cat([seasons[:, :, 0, :now], seasons[:, :, 1:].flatten(2, 3)], dim=2)
    centre = seen.nanmean(2, keepdim=True)
    spread = (seen - centre).square().nanmean(2, keepdim=True).sqrt().clamp(min=0.05)
    axes = [axis for axis in (-1, -2) if torch.rand(()) < 0.5]
    seasons = ((seasons - centre[:, :, None]) / spread[:, :, None]).flip(axes)
    recent, earlier = seasons[:, :, 0, :now], seasons[:, :, 1:]
    return seasons[:, :, 0, now:], tiles._replace(
        recent=recent, earlier=earlier, weight=tiles.weight.flip(axes)
    )


def _with_other_cycle(seasons: Tensor, days: int) -> Tensor:
    """[B, V, today + earlier seasons, T, H, W], with a cycle of random strength, drifting daily."""
    cycle = seasons[:, :, 1 : 1 + days].nanmean(2, keepdim=True).nan_to_num()
    drift = torch.zeros(len(seasons), seasons.shape[2])
    for back in range(1, drift.shape[1]):
        drift[:, back] = _CYCLE_MEMORY * drift[:, back - 1] + _CYCLE_DRIFT * torch.randn(len(drift))
    gain = (_CYCLE_GAIN * (0.2 + torch.randn(len(drift), 1)) + drift).expm1().to(seasons)
    return seasons + gain[:, None, :, None, None, None] * (cycle - cycle.mean(3, keepdim=True))


def _overlaid(values: Tensor) -> Tensor:
    own, other = torch.randn(2, len(values), *[1] * (values.ndim - 1)).to(values)
    return own.sign() * values + _OVERLAY * other * values.roll(1, 0)
