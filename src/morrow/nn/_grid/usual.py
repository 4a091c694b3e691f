"""What a cell usually does at this time: learned averages of the same slots on earlier days and weeks."""

import torch
from torch import Tensor, nn

PROFILES = 4
_PACE = 5.0  # the few logits are stored this much smaller, so that they learn as fast as whole matrices
_TINY = 1e-6


class Usual(nn.Module):
    """Several weighted means over earlier seasons, each with a taste for some lags and for similar days.

    A day is similar if the whole grid began it as it began today, so a holiday borrows from Sundays and
    a dry day ignores the wet ones. The profiles start as: similar days, recent days, recent weeks, and
    yesterday.
    """

    def __init__(self, days: int, weeks: int) -> None:
        super().__init__()
        lag = torch.arange(days + weeks)
        weekly = lag >= days
        tastes = [
            1.0 * weekly,
            torch.where(weekly, -4.0, -0.2 * lag),
            torch.where(weekly, -0.3 * (lag - days), -4.0),
            torch.where(lag == 0, 1.0, -4.0),
        ]
        self.taste = nn.Parameter(torch.stack(tastes) / _PACE)
        self.fussiness = nn.Parameter(torch.tensor([[1.0, 1.5], [0.3, 0.3], [0.3, 0.3], [0.0, 0.0]]) / _PACE)

    def forward(self, recent: Tensor, earlier: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The profiles [B, PROFILES, T, H, W], and how far seasons stray from the first, [B, T, H, W].

        Args:
            recent: [B, history, H, W], NaN where missing.
            earlier: [B, seasons, T, H, W]: for each frame of the history and the horizon, earlier ones.
            weight: [B, 1, H, W], how much each cell counts.
        """
        unlikeness = _unlikeness(earlier[:, :, : recent.shape[1]] - recent[:, None], weight[:, None])
        shares = (_PACE * (self.taste - self.fussiness @ unlikeness)).softmax(dim=-1)

        seen, values = (earlier == earlier).flatten(2).to(shares), earlier.nan_to_num().flatten(2)
        total = (shares @ seen).clamp(min=_TINY**2)
        profiles = shares @ values / total
        strays = (values - profiles[:, :1].detach()).abs() * seen
        spread = shares[:, :1].detach() @ strays / total[:, :1].detach()
        return profiles.unflatten(2, earlier.shape[2:]), spread[:, 0].unflatten(1, earlier.shape[2:])


def _unlikeness(gaps: Tensor, weight: Tensor) -> Tensor:
    """[B, 2, seasons]: the logarithms of the mean gap, and of the mean gap in shape alone."""
    seen = (gaps == gaps).to(gaps)
    gaps, counts = gaps.nan_to_num(), seen.sum(dim=2, keepdim=True)
    shapes = (gaps - gaps.sum(dim=2, keepdim=True) / counts.clamp(min=1)) * seen
    sums = torch.cat([part.abs().sum(dim=2, keepdim=True) for part in (gaps, shapes)], dim=2)
    total = (counts * weight).sum(dim=(3, 4))
    means = (sums * weight).sum(dim=(3, 4)) / total.clamp(min=_TINY)
    return (torch.where(total > 0, means, 1.0) + 0.01).log().mT
