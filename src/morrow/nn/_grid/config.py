"""The options of UniST's network."""

from dataclasses import dataclass
from typing import Any

from morrow._core.errors import MorrowError, unknown

_SIZE_FIELDS = ("width", "depth", "decoder_depth", "heads", "decoder_heads")
SIZES = {
    "tiny": (32, 1, 1, 2, 2),
    "small": (48, 2, 1, 2, 2),
    "1": (64, 2, 2, 4, 2),
    "2": (64, 6, 4, 4, 2),
    "3": (128, 4, 3, 8, 4),
    "4": (128, 8, 8, 8, 4),
    "5": (256, 4, 4, 8, 8),
    "6": (256, 8, 6, 16, 8),
    "7": (256, 12, 10, 16, 16),
    "middle": (128, 6, 4, 8, 4),
    "large": (384, 6, 6, 8, 8),
}


@dataclass(frozen=True, kw_only=True)
class UniSTConfig:
    """The defaults are the paper's, at its "middle" size and without prompts.

    Attributes:
        hidden: Features inside a feed-forward block; by default twice the width.
        channels: Inputs for each cell and frame. The first is the one that is reconstructed.
        slots: Rows of the time-of-day table.
        bias: Whether attention, the bridge to the decoder and the head have biases.
        prompts: Any of "s" (spatial), "p" (period) and "c" (closeness), such as "spc".
        history: Frames before the forecast, which prompts need to know.
        scales: How many convolutions, of widths 1, 3, 5, 9 …, the spatial prompt averages.
        misplaced_positions: Give the encoder the wrong position rows that the authors' weights expect.
    """

    width: int = 128
    depth: int = 6
    decoder_depth: int = 4
    heads: int = 8
    decoder_heads: int = 4
    hidden: int | None = None
    channels: int = 1
    patch: int = 2
    time_patch: int = 2
    slots: int = 48
    learned_positions: bool = False
    bias: bool = True
    dropout: float = 0.1
    prompts: str = ""
    history: int = 6
    spatial_memory: int = 512
    temporal_memory: int = 512
    scales: int = 3
    misplaced_positions: bool = False

    def __post_init__(self) -> None:
        if set(self.prompts) - set("spc"):
            raise MorrowError(
                f"prompts takes the letters s (spatial), p (period) and c (closeness); got {self.prompts!r}."
            )
        if self.width % 4 or self.width % self.heads or self.width % self.decoder_heads:
            raise MorrowError(
                f"The width, {self.width}, must be a multiple of 4 and of the numbers of heads."
            )
        if self.prompts and self.history % self.time_patch:
            raise MorrowError(f"time_patch, {self.time_patch}, must divide the history, {self.history}.")

    @classmethod
    def sized(cls, size: str | int, **options: Any) -> "UniSTConfig":
        """One of the paper's sizes ("1" to "7", "middle", "large"), or the smaller "tiny" or "small"."""
        if str(size) not in SIZES:
            raise unknown("UniST size", str(size), SIZES)
        sizes: dict[str, Any] = dict(zip(_SIZE_FIELDS, SIZES[str(size)], strict=True))
        return cls(**sizes | options)
