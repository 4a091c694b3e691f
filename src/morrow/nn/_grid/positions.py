"""Where a token is: one row for its place on the grid, plus one for its place in time."""

import torch
from torch import Tensor, nn

from morrow._core.errors import MorrowError

Layout = tuple[int, int, int]
"""How many patches there are along time, height and width. Tokens run in that order, width fastest."""


def sincos_1d(width: int, count: int) -> Tensor:
    """Positions 0 … count − 1 as [count, width]: all the sines, then all the cosines."""
    if width % 2:
        raise MorrowError(f"Sine-cosine positions need an even width; got {width}.")
    rates = 10_000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(count, dtype=torch.float64)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1).float()


def sincos_2d(width: int, rows: int, columns: int) -> Tensor:
    """A grid's cells in row-major order, as [rows · columns, width]: the column's half, then the row's."""
    if width % 4:
        raise MorrowError(f"Sine-cosine positions on a grid need a width that 4 divides; got {width}.")
    across = sincos_1d(width // 2, columns).repeat(rows, 1)
    down = sincos_1d(width // 2, rows).repeat_interleave(columns, dim=0)
    return torch.cat([across, down], dim=1)


class GridPositions(nn.Module):
    """Space-time positions: sine-cosine ones for any layout, or `learned` tables of a fixed size."""

    def __init__(self, width: int, *, learned: bool = False, places: int = 1024, times: int = 50) -> None:
        super().__init__()
        self.width = width
        self.space = nn.Parameter(0.02 * torch.randn(1, places, width)) if learned else None
        self.time = nn.Parameter(0.02 * torch.randn(1, times, width)) if learned else None

    def forward(self, layout: Layout) -> Tensor:
        """[tokens, width]. Sine-cosine positions are made on the CPU."""
        times, rows, columns = layout
        if self.space is None or self.time is None:
            space, time = sincos_2d(self.width, rows, columns), sincos_1d(self.width, times)
        else:
            space, time = self.space[0, : rows * columns], self.time[0, :times]
            if (len(space), len(time)) != (rows * columns, times):
                raise MorrowError(
                    f"Learned positions hold {self.space.shape[1]} places and {self.time.shape[1]} times, "
                    f"but the input has {rows * columns} and {times}. Use larger patches or sine-cosine "
                    "positions."
                )
        return (time[:, None] + space).flatten(0, 1)
