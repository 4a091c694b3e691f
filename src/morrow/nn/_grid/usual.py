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
        self.fussiness = nn.Parameter(torch.tensor([[2.0], [0.5], [0.5], [0.0]]) / _PACE)

    def forward(self, recent: Tensor, earlier: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The profiles [B, PROFILES, T, H, W], and how far seasons stray from the first, [B, T, H, W].

        Args:
            recent: [B, history, H, W], NaN where missing.
            earlier: [B, seasons, T, H, W]: for each frame of the history and the horizon, earlier ones.
            weight: [B, 1, H, W], how much each cell counts.
        """
        gaps = (earlier[:, :, : recent.shape[1]] - recent[:, None]).abs()
        counted = ((gaps == gaps) * weight[:, None]).sum(dim=(2, 3, 4))
        distance = (gaps.nan_to_num() * weight[:, None]).sum(dim=(2, 3, 4)) / counted.clamp(min=_TINY)
        distance = torch.where(counted > 0, distance, 1.0)
        shares = (_PACE * (self.taste - self.fussiness * (distance[:, None] + 0.01).log())).softmax(dim=-1)

        seen, values = (earlier == earlier).flatten(2).to(shares), earlier.nan_to_num().flatten(2)
        total = (shares @ seen).clamp(min=_TINY**2)
        profiles = shares @ values / total
        strays = (values - profiles[:, :1].detach()).abs() * seen
        spread = shares[:, :1].detach() @ strays / total[:, :1].detach()
        return profiles.unflatten(2, earlier.shape[2:]), spread[:, 0].unflatten(1, earlier.shape[2:])
