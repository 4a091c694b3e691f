"""UniST's network, fitted out to forecast tiles of any size that may have gaps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from morrow.nn._grid.autoencoder import UniSTNetwork
from morrow.nn._grid.cell_head import CellHead
from morrow.nn._grid.config import UniSTConfig
from morrow.nn._grid.embedding import to_patches
from morrow.nn._grid.evidence import Evidence
from morrow.nn._grid.masks import GridMask
from morrow.nn._grid.tile import Tiles, completed
from morrow.nn._grid.usual import Usual


class PaperForecaster(nn.Module):
    """The paper's form: the autoencoder reads the values, and its own head gives one forecast."""

    def __init__(self, config: UniSTConfig) -> None:
        super().__init__()
        self.config = config
        self.autoencoder = UniSTNetwork(config)

    def forward(self, *tensors: Tensor) -> Tensor:
        """From the fields of `Tiles` to [B, horizon, cells, V, outputs]."""
        tiles = Tiles(*tensors)
        samples = tiles.samples(self.config.patch, self.config.time_patch)
        return tiles.cropped(self._forecast(samples, variables=tiles.recent.shape[1]))

    def reconstruction_loss(self, tiles: Tiles, future: Tensor, strategy: str, ratio: float) -> Tensor:
        """The squared error over observed, hidden values. `future` is [B, V, horizon, H, W]."""
        samples = tiles.samples(self.config.patch, self.config.time_patch)
        values = completed(samples, future)
        frames = self._frames(values, samples)
        layout = self.autoencoder.layout(frames)
        mask = GridMask.draw(strategy, layout, ratio=ratio, batch=len(frames))
        error = self.autoencoder(frames, samples.marks, mask) - frames[:, 0]
        sizes = self.config.time_patch, self.config.patch
        counted = to_patches(values.isfinite() * samples.weight, *sizes)
        counted = counted * mask.hidden(counted.shape[1]).to(counted)[..., None]
        return (to_patches(error, *sizes).square() * counted).sum() / counted.sum().clamp(min=1e-6)

    def _frames(self, values: Tensor, samples: Tiles) -> Tensor:
        """The autoencoder's input, [B, C, T, H, W], for values [B, T, H, W]."""
        return values.nan_to_num()[:, None]

    def _forecast(self, samples: Tiles, variables: int) -> Tensor:
        now = self.config.history
        frames, mask = self._with_hidden_future(self._frames(samples.recent, samples), samples)
        period = samples.earlier[:, :, None, now:].nan_to_num()
        return self.autoencoder(frames, samples.marks, mask, period)[:, now:, ..., None]

    def _with_hidden_future(self, history: Tensor, samples: Tiles) -> tuple[Tensor, GridMask]:
        now = self.config.history
        frames = functional.pad(history, (0, 0, 0, 0, 0, samples.marks.shape[1] - now))
        return frames, GridMask.forecast(self.autoencoder.layout(frames), now // self.config.time_patch)


class CellForecaster(PaperForecaster):
    """Morrow's form: the autoencoder reads departures from the usual, and a head forecasts each cell."""

    CHANNELS = 3

    def __init__(
        self, config: UniSTConfig, *, horizon: int, days: int, weeks: int, cell_width: int, known: int
    ) -> None:
        super().__init__(config)
        self.usual = Usual(days, weeks)
        self.head = CellHead(config, horizon + -horizon % config.time_patch, cell_width, known)

    def _frames(self, values: Tensor, samples: Tiles) -> Tensor:
        usual, _ = self.usual(samples.recent, samples.earlier, samples.weight)
        return _channels(values, usual[:, 0].detach(), samples.weight)

    def _forecast(self, samples: Tiles, variables: int) -> Tensor:
        now, (recent, earlier, weight, marks, known) = self.config.history, samples
        usual, spread = self.usual(recent, earlier, weight)
        fixed = usual.detach()
        frames, mask = self._with_hidden_future(_channels(recent, fixed[:, 0, :now], weight), samples)
        period = _channels(fixed[:, :, now:], fixed[:, :1, now:], weight[:, None])
        tokens = self.autoencoder.features(frames, marks, mask, period)
        tokens = tokens.unflatten(1, self.autoencoder.layout(frames))[:, now // self.config.time_patch :]
        return self.head(tokens, Evidence.of(samples, usual, spread, variables), known)


def _channels(values: Tensor, usual: Tensor, weight: Tensor) -> Tensor:
    """[..., T, H, W] to [..., 3, T, H, W]: the departure, the value, and its weight; zeros for a gap."""
    return torch.stack([values - usual, values, weight.sqrt() + 0 * values], dim=-4).nan_to_num()
