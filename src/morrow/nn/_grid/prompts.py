"""UniST's prompts: hints for the future tokens, looked up in pools of learned patterns."""

import torch
from torch import Tensor, nn

from morrow.nn._attention import Attention
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._layers import EncoderLayer


class MemoryPool(nn.Module):
    """Answers each query with a mixture of `size` learned patterns: [..., D] → [..., D]."""

    def __init__(self, width: int, size: int = 512) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.keys = nn.Parameter(0.02 * torch.randn(size, width))
        self.patterns = nn.Parameter(0.02 * torch.randn(size, width))

    def forward(self, x: Tensor) -> Tensor:
        return (self.query(x).tanh() @ self.keys.mT).softmax(dim=-1) @ self.patterns


class Summary(nn.Module):
    """One post-norm layer along axis 1, then the mean over it: [B, L, N, D] → [B, N, D]."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        attention = Attention(width, heads=4, dropout=dropout)
        self.layer = EncoderLayer(attention, width, activation="relu", dropout=dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.transpose(1, 2).flatten(0, 1)).mean(dim=1).unflatten(0, (-1, x.shape[2]))


class SpatialPrompt(nn.Module):
    """The history as one image, read at several scales: [B, C, history, H, W] → [B, places, D]."""

    def __init__(self, config: UniSTConfig) -> None:
        super().__init__()
        kernels = [2**scale + 1 if scale else 1 for scale in range(config.scales)]
        inputs, width = config.channels * config.history, config.width
        self.scales = nn.ModuleList(nn.Conv2d(inputs, width, size, padding=size // 2) for size in kernels)
        self.memory = MemoryPool(width, config.spatial_memory)
        self.patch = nn.Conv2d(width, width, config.patch, stride=config.patch)

    def forward(self, history: Tensor) -> Tensor:
        image = history.flatten(1, 2)
        queries = torch.stack([conv(image).movedim(1, -1) for conv in self.scales])
        # The patch map is linear, so it can follow the mean over scales and run once.
        return self.patch(self.memory(queries).mean(dim=0).movedim(-1, 1)).flatten(2).mT


class PromptNetwork(nn.Module):
    """The prompts that `config.prompts` names. Closeness and period share one pool."""

    def __init__(self, config: UniSTConfig) -> None:
        super().__init__()
        width, chosen = config.width, config.prompts
        self.spatial = SpatialPrompt(config) if "s" in chosen else None
        self.period = Summary(width, config.dropout) if "p" in chosen else None
        self.closeness = Summary(width, config.dropout) if "c" in chosen else None
        if self.period or self.closeness:
            self.memory = MemoryPool(width, config.temporal_memory)

    def forward(
        self, history: Tensor, tokens: Tensor, guide: Tensor, period: Tensor | None
    ) -> dict[str, Tensor]:
        """Each prompt by name, as [B, future times, places, D].

        Args:
            history: [B, C, history, H, W].
            tokens: [B, times, places, D], the decoder's input before prompts.
            guide: [B, future times, places, D], the position and time terms.
            period: [B, days, future times · places, D], the horizon's frames on earlier days, embedded.
        """
        prompts = {}
        if self.spatial:
            prompts["spatial"] = self.spatial(history)[:, None].expand_as(guide)
        if self.period:
            prompts["period"] = self.memory(self.period(period)).view_as(guide)
        if self.closeness:
            prompts["closeness"] = self.memory(self.closeness(tokens))[:, None] + guide
        return prompts
