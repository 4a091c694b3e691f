"""Frames of a grid, and their weekdays and times of day, as tokens."""

from torch import Tensor, nn

from morrow._core.errors import MorrowError
from morrow.nn._dropout import Dropout


def to_patches(frames: Tensor, time_patch: int, patch: int) -> Tensor:
    """[B, T, H, W] to [B, tokens, time_patch · patch²]. Both run by time, then row, then column."""
    blocks = frames.unflatten(3, (-1, patch)).unflatten(2, (-1, patch)).unflatten(1, (-1, time_patch))
    return blocks.permute(0, 1, 3, 5, 2, 4, 6).flatten(4).flatten(1, 3)


def to_frames(patches: Tensor, time_patch: int, patch: int, height: int, width: int) -> Tensor:
    """The inverse of `to_patches`."""
    blocks = patches.unflatten(2, (time_patch, patch, patch))
    blocks = blocks.unflatten(1, (-1, height // patch, width // patch)).permute(0, 1, 4, 2, 5, 3, 6)
    return blocks.flatten(5, 6).flatten(3, 4).flatten(1, 2)


class GridPatchEmbedding(nn.Module):
    """One token for each block of `time_patch` × `patch` × `patch` values: [B, C, T, H, W] → [B, N, D]."""

    def __init__(self, width: int, *, channels: int = 1, time_patch: int = 2, patch: int = 2) -> None:
        super().__init__()
        kernel = (time_patch, patch, patch)
        self.conv = nn.Conv3d(channels, width, kernel, stride=kernel)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_in")

    def forward(self, frames: Tensor) -> Tensor:
        kernel = self.conv.kernel_size
        if any(size % step for size, step in zip(frames.shape[2:], kernel, strict=True)):
            raise MorrowError(
                f"Patches of {kernel} do not tile frames × height × width of {tuple(frames.shape[2:])}. "
                "Pad the input."
            )
        return self.conv(frames).flatten(2).mT


class GridTimeEmbedding(nn.Module):
    """Each frame's weekday (Monday is 0) and slot of the day: [B, T, 2] → [B, T / time_patch, D]."""

    def __init__(self, width: int, *, slots: int = 48, time_patch: int = 2) -> None:
        super().__init__()
        self.weekday = nn.Embedding(7, width)
        self.slot = nn.Embedding(slots, width)
        self.conv = nn.Conv1d(width, width, time_patch, stride=time_patch)
        for table in (self.weekday, self.slot):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, marks: Tensor) -> Tensor:
        return self.conv((self.weekday(marks[..., 0]) + self.slot(marks[..., 1])).mT).mT


class GridEmbedding(nn.Module):
    """UniST's embedding: patch tokens plus their time, with dropout. Positions are added later.

    Frames [B, C, T, H, W] and marks [B, T, 2] give the sum and the time term alone, both [B, N, D].
    With `add_time` off, the time term is left out of the sum, and still returned.
    """

    def __init__(
        self,
        width: int,
        *,
        channels: int = 1,
        slots: int = 48,
        time_patch: int = 2,
        patch: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.value = GridPatchEmbedding(width, channels=channels, time_patch=time_patch, patch=patch)
        self.time = GridTimeEmbedding(width, slots=slots, time_patch=time_patch)
        self.dropout = Dropout(dropout)

    def forward(self, frames: Tensor, marks: Tensor, add_time: bool = True) -> tuple[Tensor, Tensor]:
        value, time = self.value(frames), self.time(marks)
        time = time.repeat_interleave(value.shape[1] // time.shape[1], dim=1)
        return self.dropout(value + time if add_time else value), time
