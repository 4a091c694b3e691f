"""Stand-ins for Windows and Frames that read a graph's inputs, so that predictors are traced as they are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from morrow._core.panel import Panel
from morrow._core.windows import Frames, Windows

Read = Callable[[str, np.ndarray], Tensor]
"""From an input's name and some steps, counted from the origin, to [batch, steps, sites or 1, columns]."""

NO_STEPS = np.zeros(1, np.int64)  # an input without a time axis is read as if it had one step


def traced_windows(panel: Panel, read: Read) -> Windows:
    """Every channel of every example, channels running fastest. Only the sizes of `panel` count."""
    unused = np.zeros(0, np.int64)
    return _Windows(panel, unused, unused, unused, read=read)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Inputs:
    read: Read

    def static(self) -> Tensor:
        return self._covariates("static", NO_STEPS, NO_STEPS)[:, 0]

    def _covariates(self, role: str, steps: np.ndarray, limits: np.ndarray) -> Tensor:
        return self._arranged(self.read(role, steps))

    def _arranged(self, block: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Windows(_Inputs, Windows):
    def clock(self, before: int, after: int) -> Tensor:
        return self._covariates("clock", np.arange(-before, after), NO_STEPS).int()

    def never_negative(self) -> Tensor:
        return self.read("never_negative", NO_STEPS).flatten()

    def frames(self) -> Frames:
        return _Frames(self.panel, self.item, self.origin, read=self.read)

    def _targets(self, steps: np.ndarray) -> Tensor:
        return self.read("history", steps).movedim(1, -1).flatten(0, -2)

    def _arranged(self, block: Tensor) -> Tensor:
        """A copy for each channel."""
        sites, variables = self.panel.targets.shape[1:]
        return block.transpose(1, 2)[:, :, None].expand(-1, sites, variables, -1, -1).flatten(0, 2)


@dataclass(frozen=True, eq=False)
class _Frames(_Inputs, Frames):
    def clock(self, before: int, after: int) -> Tensor:
        return self.read("clock", np.arange(-before, after))[:, :, 0].int()

    def pick(self, block: Tensor) -> Tensor:
        return block.movedim(1, 3).flatten(0, 2)

    def _targets(self, steps: np.ndarray) -> Tensor:
        return self._arranged(self.read("history", steps))

    def _arranged(self, block: Tensor) -> Tensor:
        """Narrowed to a tile, if there is one."""
        if self.sites is None or block.shape[2] == 1:
            return block
        return block.index_select(2, torch.tensor(self.sites[0]))
