"""A batch of tiles, as a forecaster reads it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Tiles(NamedTuple):
    """Normalised values are NaN where missing. T counts the frames of the history and of the horizon.

    Attributes:
        recent: [B, V, history, H, W].
        earlier: [B, V, seasons, T, H, W]: each frame's slot in earlier seasons, all before the origin.
        weight: [B, V, 1, H, W]: each cell's scale over the tile's mean scale; 0 if it has none.
        marks: [B, T, 2].
        known: [B, T, H or 1, W or 1, covariates].
    """

    recent: Tensor
    earlier: Tensor
    weight: Tensor
    marks: Tensor
    known: Tensor

    def samples(self, patch: int, time_patch: int) -> "Tiles":
        """Each variable as a sample of its own, [B · V, …], padded with gaps to whole patches."""
        _, variables, history, height, width = self.recent.shape
        space = (0, -width % patch, 0, -height % patch)
        time = (-history % time_patch, (history - self.marks.shape[1]) % time_patch)
        by_cell = self.known.shape[2] * self.known.shape[3] > 1
        known = functional.pad(self.known, (0, 0, *(space if by_cell else (0, 0, 0, 0)), *time))
        return Tiles(
            _with_gaps(self.recent, (*space, time[0], 0)).flatten(0, 1),
            _with_gaps(self.earlier, (*space, *time)).flatten(0, 1),
            functional.pad(self.weight, space).flatten(0, 1),
            functional.pad(self.marks, (0, 0, *time)).repeat_interleave(variables, dim=0),
            known.repeat_interleave(variables, dim=0),
        )

    def cropped(self, outputs: Tensor) -> Tensor:
        """From the samples' [B · V, frames, rows, columns, outputs] to [B, horizon, H · W, V, outputs]."""
        _, variables, history, height, width = self.recent.shape
        outputs = outputs[:, : self.marks.shape[1] - history, :height, :width]
        return outputs.flatten(2, 3).unflatten(0, (-1, variables)).movedim(1, 3)


def completed(samples: Tiles, future: Tensor) -> Tensor:
    """The history and then `future` [B, V, horizon, H, W], padded as `samples`: [B · V, T, rows, cols]."""
    frames, rows, columns = samples.earlier.shape[2:]
    _, _, horizon, height, width = future.shape
    padding = (0, columns - width, 0, rows - height, 0, frames - samples.recent.shape[1] - horizon)
    return torch.cat([samples.recent, _with_gaps(future, padding).flatten(0, 1)], dim=1)


def _with_gaps(values: Tensor, padding: tuple[int, ...]) -> Tensor:
    return functional.pad(values, padding, value=torch.nan) if any(padding) else values
