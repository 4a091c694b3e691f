"""How UniST learns from tiles, and blends tiles into a forecast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from morrow._core.arrays import Array, beside, namespace
from morrow._core.forecast import DECILES, Forecast, normal_scores
from morrow._core.windows import Frames, Windows
from morrow._training.devices import private_randomness
from morrow._training.loop import Objective
from morrow.models._contract import Task
from morrow.models._networks.predictor import NetworkPredictor, forecast_loss
from morrow.models._networks.unist import UniST
from morrow.models._networks.unist.inputs import is_symmetric
from morrow.models._networks.unist.variety import varied
from morrow.models._scaling import Scale
from morrow.nn._grid.forecasters import PaperForecaster
from morrow.nn._grid.masks import STRATEGIES
from morrow.nn._grid.tile import Tiles
from morrow.nn._layers import EncoderLayer

_CHECKED_SERIES = 12_000
_BATCH_FRAMES = 8


class GridPredictor(NetworkPredictor):
    model: UniST
    network: PaperForecaster
    inference_batch = _BATCH_FRAMES
    mask_share = 0.0

    def predict(self, windows: Windows) -> Forecast:
        """A cell whose few values all fall between the frames that are read gets their mean and spread."""
        forecast = super().predict(windows)
        if isinstance(forecast.mean, np.ndarray):
            unread = np.flatnonzero(np.isnan(forecast.mean[:, 0]) & (windows.age() > 0))
            if len(unread):
                scale = Scale.of(windows[unread].history(self.context))
                forecast.mean[unread] = scale.centre
                forecast.quantiles[unread] = scale.restore(normal_scores(DECILES))
        return forecast

    def outputs(self, windows: Windows | Frames) -> Array:
        """[n, horizon, sites, variables, outputs]: each cell's weighted mean over the tiles that hold it."""
        assert isinstance(windows, Frames)
        tiling = self.model._tiling(windows.panel)
        if tiling.size == tiling.grid:
            return super().outputs(windows)
        (rows, columns), taper, corners = tiling.size, tiling.taper(), tiling.corners()
        cover = np.zeros(tiling.grid)
        for top, left in corners:
            cover[top : top + rows, left : left + columns] += taper
        asked = np.full(tiling.grid, windows.chosen is None)
        if windows.chosen:
            asked.flat[windows.chosen[1] // windows.panel.variables] = True
        blend = None
        for top, left in corners:
            if not asked[top : top + rows, left : left + columns].any():
                continue
            tile = super().outputs(replace(windows, sites=tiling.sites(np.array([top]), np.array([left]))))
            xp, (count, horizon, _, *inner) = namespace(tile), tile.shape
            if blend is None:
                blend = xp.zeros((count, horizon, *tiling.grid, *inner), dtype=tile.dtype)
            share = beside((taper / cover[top : top + rows, left : left + columns])[..., None, None], tile)
            tile = xp.reshape(tile, (count, horizon, rows, columns, *inner))
            blend[:, :, top : top + rows, left : left + columns] += share * tile
        return xp.reshape(blend, (count, horizon, -1, *inner))

    def loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        """In the data's units, as grids are judged: a busy cell counts for more than a quiet one."""
        tiles = Tiles(*inputs)
        # Checks judge forecasts, unless none is being learned.
        if (self.network.training or self.mask_share == 1) and torch.rand(()) < self.mask_share:
            strategy = STRATEGIES[int(torch.randint(len(STRATEGIES), ()))]
            return self.network.reconstruction_loss(
                tiles, _images(labels, tiles), strategy, self.model.mask_ratio
            )
        outputs = self.network(*tiles)
        if outputs.shape[-1] == 1:
            return ((outputs[..., 0] - labels.nan_to_num()).square() * labels.isfinite()).mean()
        weight = tiles.weight.flatten(3).movedim(1, 3)
        return forecast_loss(outputs * weight[..., None], labels * weight).mean()

    def objective(self, tasks: Sequence[Task]) -> Objective | None:
        """Each batch holds random tiles of one grid. Checks score fixed tiles, whatever the grid's size."""
        samplers = [self.model._sampler(self.shape, task.train) for task in tasks]
        samplers = [sampler for sampler in samplers if sampler.count]
        may_vary = self.model.preset == "morrow" and not self.shape.known.width
        symmetric = {sampler.panel for sampler in samplers if may_vary and is_symmetric(sampler.panel)}
        held = [self._held_out(task.validation.windows, len(tasks)) for task in tasks if task.validation]

        def draw(rng: np.random.Generator, size: int) -> Frames:
            return self._tiles_around(samplers[rng.integers(len(samplers))].windows(rng, size), rng)

        def gather(frames: Frames) -> list[Tensor]:
            labels, *inputs = self.examples(frames)
            if frames.panel not in symmetric:
                return [labels, *inputs]
            tiles = Tiles(*inputs)
            future, tiles = varied(_images(labels, tiles), tiles, self.model._settled("days"))
            return [future.flatten(3).movedim(1, 3), *tiles]

        def validate() -> float:
            with torch.no_grad(), private_randomness(0, self.device):
                return float(np.mean([np.mean([float(self.loss(*b)) for b in batches]) for batches in held]))

        return Objective(draw, gather, self.loss, validate if held else None) if samplers else None

    def pretrained(self, tasks: Sequence[Task]) -> Self:
        """Train on forecasts, and in `mask_share` of the steps on reconstruction without prompts."""
        recipes = [self.recipe(task) for task in tasks]
        recipe = replace(min(recipes, key=lambda r: r.batch_size), steps=sum(r.steps for r in recipes))
        self.mask_share = self.model.mask_share
        self.trained(tasks, recipe)
        self.mask_share = 0.0
        return self

    def parts(self) -> dict[str, list[nn.Parameter]]:
        net = self.network.autoencoder
        layers = [module for module in (*net.encoder, *net.decoder) if isinstance(module, EncoderLayer)]
        modules: dict[str, list[nn.Module]] = {
            "embedding": [net.embedding, net.encoder_positions, net.decoder_positions],
            "encoder": [net.encoder, net.bridge],
            "decoder": [net.decoder],
            "layers": [part for layer in layers for part in (layer.attention, layer.feed_forward)],
            "prompts": [net.prompts] if net.prompts else [],
            "head": [net.head, *(child for child in self.network.children() if child is not net)],
        }
        parts = {
            name: [p for module in group for p in module.parameters()] for name, group in modules.items()
        }
        parts["decoder"].append(net.mask_token)
        return parts

    def _tiles_around(self, windows: Windows, rng: np.random.Generator) -> Frames:
        """A tile that holds each window's cell, so that none is spent on an empty part of the map."""
        sites = self.model._tiling(windows.panel).draw(rng, windows.channel // windows.panel.variables)
        return Frames(windows.panel, windows.item, windows.origin, sites)

    def _held_out(self, windows: Windows, tasks: int) -> list[list[Tensor]]:
        """Batches of examples, spread evenly over the held-out origins."""
        rng, tiling = np.random.default_rng(0), self.model._tiling(windows.panel)
        most = _CHECKED_SERIES // tasks // (tiling.size[0] * tiling.size[1] * windows.panel.variables)
        count = min(max(most, _BATCH_FRAMES), len(windows.frames()) * len(tiling.corners()))
        chosen = ((np.arange(count) + rng.random(count)) * len(windows) / count).astype(int)
        frames = self._tiles_around(windows[chosen], rng)
        return [
            self.examples(frames[part])
            for part in np.array_split(np.arange(count), -(-count // _BATCH_FRAMES))
        ]


def _images(labels: Tensor, tiles: Tiles) -> Tensor:
    """[B, horizon, cells, V] to [B, V, horizon, H, W]."""
    return labels.movedim(3, 1).unflatten(3, tiles.recent.shape[-2:])
