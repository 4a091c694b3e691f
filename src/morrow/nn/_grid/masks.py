"""Which tokens a masked autoencoder may see."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from morrow._core.errors import MorrowError, unknown
from morrow.nn._grid.positions import Layout

STRATEGIES = ("random", "tube", "block", "temporal")


@dataclass(frozen=True)
class GridMask:
    """The indices of the `visible` tokens, [batch or 1, count], and the `strategy` that chose them."""

    strategy: str
    visible: Tensor

    @classmethod
    def forecast(cls, layout: Layout, times: int) -> "GridMask":
        """Only the first `times` patches of time are visible. This is the one mask that prompts act under."""
        return cls("forecast", torch.arange(times * layout[1] * layout[2])[None])

    @classmethod
    def draw(
        cls,
        strategy: str,
        layout: Layout,
        *,
        ratio: float = 0.5,
        batch: int = 1,
        generator: torch.Generator | None = None,
    ) -> "GridMask":
        """Hide about `ratio` of the tokens, always leaving one.

        "random" hides tokens, afresh for each sample. The others are shared by the batch: "tube" hides
        scattered places at all times, "block" a band of neighbouring places, and "temporal" the last times.
        """
        if strategy not in STRATEGIES:
            raise unknown("mask", strategy, STRATEGIES)
        if not 0 < ratio < 1:
            raise MorrowError(f"A mask's ratio must lie between 0 and 1; got {ratio}.")
        times, places = layout[0], layout[1] * layout[2]
        if strategy == "temporal":
            return cls(strategy, torch.arange(_kept(times, ratio) * places)[None])
        if strategy == "random":
            order = torch.rand(batch, times * places, generator=generator).argsort(dim=1)
            return cls(strategy, order[:, : _kept(times * places, ratio)])
        if strategy == "tube":
            order = torch.randperm(places, generator=generator)
        else:
            order = _band_order(places, ratio, generator)
        tubes = torch.arange(times)[:, None] * places + order[: _kept(places, ratio)]
        return cls(strategy, tubes.reshape(1, -1))

    def hidden(self, tokens: int) -> Tensor:
        """[batch or 1, tokens]: true where a token is hidden."""
        everything = torch.ones(self.visible.shape[0], tokens, dtype=torch.bool, device=self.visible.device)
        return everything.scatter(1, self.visible, False)


def _kept(count: int, ratio: float) -> int:
    return max(1, math.floor(count * (1 - ratio) + 1e-9))  # 5 · (1 − 0.8) falls just short of 1


def _band_order(places: int, ratio: float, generator: torch.Generator | None) -> Tensor:
    """All places, those to be kept first. The band is the smaller part: hidden up to a half, else visible."""
    bands = round(1 / min(ratio, 1 - ratio))
    band = int(torch.randint(bands, (), generator=generator))
    index = torch.arange(places)
    inside = (index >= band * places // bands) & (index < (band + 1) * places // bands)
    return (inside if ratio <= 0.5 else ~inside).argsort(stable=True)
