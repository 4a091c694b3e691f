"""How the papers' networks learn: which windows count for how much, and which parts can be kept."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from morrow._core.arrays import Array, beside, filled, namespace, single
from morrow._core.forecast import DECILES, Forecast, normal_scores
from morrow._core.windows import Frames, Windows
from morrow.models._contract import Task
from morrow.models._networks.paper import PaperModel
from morrow.models._networks.predictor import NetworkPredictor, forecast_loss
from morrow.models._scaling import Scale
from morrow.models._shape import Shape

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), in step with no season
_SAMPLED_STEPS = 128
_HEAVIEST = 3.0
_WINDOWS_AT_ONCE, _STEPS_AT_ONCE = 512, 1 << 18


class PaperPredictor(NetworkPredictor):
    model: PaperModel

    def __init__(self, model: PaperModel, shape: Shape, network: nn.Module) -> None:
        super().__init__(model, shape, network)
        self.joint = model._joint
        steps = (shape.context + shape.horizon) * (shape.variables if self.joint else 1)
        self.inference_batch = max(1, min(_WINDOWS_AT_ONCE, _STEPS_AT_ONCE // steps))

    def predict(self, windows: Windows) -> Forecast:
        forecast = super().predict(windows)
        if not self.model._imported:
            return forecast
        # One value has no interval for calibration to stretch, so the window's own deviation starts one.
        spread = filled(Scale.of(windows.history(self.context)).spread)[..., None]
        return replace(
            forecast, quantiles=forecast.quantiles + spread * beside(normal_scores(DECILES), spread)
        )

    def examples(self, windows: Windows | Frames) -> list[Tensor]:
        """Normalised labels, each window's weight, and the network's inputs."""
        scale, (history, *others) = self.model._inputs(self.shape, windows)
        labels = scale.labels(windows.labels(self.horizon))
        if self.model.mirror:
            mirrored = windows.origin * _GOLDEN % 1 < self.model.mirror
            sign = single(beside(np.where(mirrored, -1.0, 1.0), history)).reshape(
                -1, *[1] * (history.ndim - 1)
            )
            labels, history = labels * sign, history * sign
        weight = 1 + 0 * scale.spread if self.model._centres else _weight(windows, scale)
        return self.tensors([labels, single(filled(weight)), history, *others])

    def loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        weight, *arguments = inputs
        outputs = self.network(*arguments) * weight[..., None]
        return forecast_loss(outputs, labels * weight, self.model.mean_weight).mean()

    def parts(self) -> dict[str, list[nn.Parameter]]:
        parts: dict[str, list[nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            parts.setdefault(_part(name), []).append(parameter)
        return parts


def _weight(windows: Windows | Frames, scale: Scale) -> Array:
    """A window's spread over its whole series'.

    As in the papers, errors then count in the series' units, and a nearly flat window cannot blow them up.
    """
    lengths = windows.panel.lengths
    lags = 1 + (np.arange(_SAMPLED_STEPS) * _GOLDEN % 1 * lengths.max()).astype(np.int64)
    series = Scale.of(replace(windows, origin=lengths[windows.item]).lagged(lags)).spread
    xp = namespace(series)
    weight = scale.spread / xp.where(series > 0, series, float("nan"))
    return filled(xp.where(weight > _HEAVIEST, _HEAVIEST, weight), 1.0)


def _part(tensor_name: str) -> str:
    if ".distilling" in tensor_name:
        return "encoder"
    return next((part for part in ("encoder", "decoder") if f".{part}" in tensor_name), "head")


def with_new_head(start: NetworkPredictor, task: Task) -> NetworkPredictor:
    """A predictor for the task's horizon, with the encoder of `start`."""
    assert isinstance(start.model, PaperModel)
    model, shape = replace(start.model, _imported=False), replace(start.shape, horizon=task.horizon)
    fresh = start.new(model, shape, task.run)
    encoder = {
        name: tensor for name, tensor in start.network.state_dict().items() if _part(name) == "encoder"
    }
    fresh.network.load_state_dict(fresh.network.state_dict() | encoder)
    return fresh
