"""UniST's network (Yuan et al., KDD 2024): a masked autoencoder over sequences of grids."""

import torch
from torch import Tensor, nn

from morrow._core.errors import MorrowError
from morrow.nn._attention import Attention
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._grid.embedding import GridEmbedding, to_frames
from morrow.nn._grid.masks import GridMask
from morrow.nn._grid.positions import GridPositions, Layout
from morrow.nn._grid.prompts import PromptNetwork
from morrow.nn._layers import EncoderLayer

_EPSILON = 1e-6


class UniSTNetwork(nn.Module):
    """Reconstructs the hidden patches of a grid of any size. To forecast is to hide the last frames."""

    def __init__(self, config: UniSTConfig) -> None:
        super().__init__()
        self.config = config
        width, bias = config.width, config.bias
        self.embedding = GridEmbedding(
            width,
            channels=config.channels,
            slots=config.slots,
            time_patch=config.time_patch,
            patch=config.patch,
            dropout=config.dropout,
        )
        self.encoder_positions = GridPositions(width, learned=config.learned_positions)
        self.encoder = _stack(config, config.depth, config.heads)
        self.bridge = nn.Linear(width, width, bias)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.decoder_positions = GridPositions(width, learned=config.learned_positions)
        self.decoder = _stack(config, config.decoder_depth, config.decoder_heads)
        self.head = nn.Sequential(
            nn.Linear(width, width, bias),
            nn.GELU(),
            nn.Linear(width, width, bias),
            nn.GELU(),
            nn.Linear(width, config.time_patch * config.patch**2, bias),
        )
        self.prompts = PromptNetwork(config) if config.prompts else None
        self.apply(_initialise)
        nn.init.xavier_uniform_(self.embedding.value.conv.weight.data.flatten(1))

    def layout(self, frames: Tensor) -> Layout:
        """How many patches frames [..., T, H, W] have along each of those axes."""
        times, height, width = frames.shape[-3:]
        return times // self.config.time_patch, height // self.config.patch, width // self.config.patch

    def forward(self, frames: Tensor, marks: Tensor, mask: GridMask, period: Tensor | None = None) -> Tensor:
        """The first channel, reconstructed: [B, T, H, W]. The arguments are those of `features`."""
        patches = self.head(self.features(frames, marks, mask, period))
        return to_frames(patches, self.config.time_patch, self.config.patch, *frames.shape[-2:])

    def features(self, frames: Tensor, marks: Tensor, mask: GridMask, period: Tensor | None = None) -> Tensor:
        """The decoder's output, [B, tokens, D]. Prompts act under `GridMask.forecast` only.

        Args:
            frames: [B, C, T, H, W]. Hidden patches may hold any finite values.
            marks: [B, T, 2], each frame's weekday and slot of the day.
            mask: The visible tokens.
            period: [B, days, C, T − history, H, W], the horizon's frames on earlier days.
        """
        layout = self.layout(frames)
        embedded, time = self.embedding(frames, marks)
        visible = mask.visible.to(frames.device)
        rows = self._position_rows(visible, mask.strategy, places=layout[1] * layout[2])
        positions = self.encoder_positions(layout).to(embedded)[rows]

        index = visible[..., None].expand(embedded.shape[0], -1, embedded.shape[2])
        encoded = self.bridge(self.encoder(embedded.gather(1, index) + positions))

        guide = self.decoder_positions(layout).to(time) + time
        tokens = self.mask_token.to(encoded).expand_as(embedded).scatter(1, index, encoded) + guide
        if self.prompts and mask.strategy == "forecast":
            tokens = self._prompted(self.prompts, tokens, guide, frames, period)
        return self.decoder(tokens)

    def _position_rows(self, visible: Tensor, strategy: str, places: int) -> Tensor:
        if not self.config.misplaced_positions or strategy == "random":
            return visible
        return visible % places if strategy in ("tube", "block") else visible // places

    def _prompted(
        self, network: PromptNetwork, tokens: Tensor, guide: Tensor, frames: Tensor, period: Tensor | None
    ) -> Tensor:
        history = self.config.history
        times, seen = self.layout(frames)[0], history // self.config.time_patch
        tokens, guide = tokens.unflatten(1, (times, -1)), guide.unflatten(1, (times, -1))
        if network.period:
            if period is None:
                raise MorrowError(
                    "The period prompt needs the horizon's frames on earlier days: pass period."
                )
            period = self.embedding.value(period.flatten(0, 1)).unflatten(0, (-1, period.shape[1]))
        prompts = network(frames[:, :, :history], tokens, guide[:, seen:], period)
        future = sum(prompts.values(), start=tokens[:, seen:])
        return torch.cat([tokens[:, :seen], future], dim=1).flatten(1, 2)


def _stack(config: UniSTConfig, depth: int, heads: int) -> nn.Sequential:
    """`depth` pre-norm layers and a last norm."""
    width, hidden = config.width, config.hidden or 2 * config.width
    layers = [
        EncoderLayer(Attention(width, heads, bias=config.bias), hidden, pre_norm=True, eps=_EPSILON)
        for _ in range(depth)
    ]
    return nn.Sequential(*layers, nn.LayerNorm(width, _EPSILON))


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_normal_(module.weight)
    elif isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
