"""Chronos-2, Amazon's pretrained forecaster, used as it is."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors import SafetensorError

from morrow._core.forecast import DECILES, Forecast
from morrow._core.messages import MorrowError, require
from morrow._core.windows import Windows
from morrow.models._contract import Model, Predictor, Saved, Task, Traits, option
from morrow.models._features import Scale, Shape, as_forecast

_REPOSITORY = "amazon/chronos-2"
_REVISION = "915ec4364a8c2ad819c5cbfaf17fb092943969b0"
_SERIES_CONTEXT, _CELL_CONTEXT = 2048, 512
_LONGEST_CONTEXT = 8192
_BATCH_STEPS = 32_768


@dataclass(frozen=True, kw_only=True)
class Chronos2(Model):
    """`amazon/chronos-2`, zero-shot. It needs the `chronos` extra, and downloads about 480 MB once."""

    name: ClassVar[str] = "chronos-2"
    traits: ClassVar[Traits] = Traits(cost="pretrained", reads=("known", "past"))

    revision: str = option(_REVISION, "The commit of the weights on the Hugging Face Hub.")

    def fit(self, task: Task) -> Predictor:
        if (task.context or 0) > _LONGEST_CONTEXT:
            raise MorrowError(
                f"chronos-2 reads at most {_LONGEST_CONTEXT:,} steps, and context is {task.context:,}. "
                "Lower context, or choose another model."
            )
        usual = _CELL_CONTEXT if task.train.channels > task.train.variables else _SERIES_CONTEXT
        shape = Shape.of(task.train, task.horizon, task.context or usual, self.traits.reads)
        from morrow._training.devices import resolve

        device = str(resolve(task.run.device, task.run.world))
        _pipeline(self.revision, device)
        return _Pretrained(self, shape, device)

    def restore(self, saved: Saved) -> Predictor:
        return _Pretrained(self, saved.shape, "auto")


class _Pretrained(Predictor):
    model: Chronos2

    def __init__(self, model: Chronos2, shape: Shape, device: str) -> None:
        super().__init__(model, shape)
        self.device = device

    def on(self, device: str) -> Predictor:
        return _Pretrained(self.model, self.shape, device)

    def predict(self, windows: Windows) -> Forecast:
        from morrow._training.devices import private_randomness, resolve

        pipeline, history = _pipeline(self.model.revision, self.device), windows.history(self.context)
        scale = Scale.of(history)
        values = scale.inputs(history)
        known = self.shape.known.encode(windows.known(self.context, self.horizon))
        past = self.shape.past.encode(windows.past(self.context))
        covariates = np.concatenate([known[:, : self.context], past], axis=2)
        inputs = [
            {
                "target": values[k, start:],
                "past_covariates": {f"c{j}": column for j, column in enumerate(covariates[k, start:].T)},
                "future_covariates": {f"c{j}": column for j, column in enumerate(known[k, self.context :].T)},
            }
            for k, start in enumerate(np.isfinite(values).argmax(axis=1))
        ]
        with private_randomness(0, resolve("cpu")):  # its data loader draws a seed
            results = pipeline.predict(inputs, self.horizon, batch_size=max(8, _BATCH_STEPS // self.context))
        quantiles = np.stack([result[0].T.numpy() for result in results])
        levels = np.round(pipeline.quantiles, 6)
        cells = np.diff(np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]]))
        mean = quantiles @ cells  # the area under the quantile function
        deciles = quantiles[..., np.searchsorted(levels, DECILES)]
        return as_forecast(scale.restore(np.concatenate([mean[..., None], deciles], axis=-1)))


@cache
def _pipeline(revision: str, device: str) -> Any:
    chronos = require("chronos", "chronos", "chronos-2")
    from morrow._training.devices import private_randomness, resolve

    snapshot = _download(revision)
    try:
        with private_randomness(0, resolve("cpu")):
            pipeline = chronos.Chronos2Pipeline.from_pretrained(snapshot, use_safetensors=True)
    except (SafetensorError, OSError, ValueError) as error:
        # A snapshot holds only links, and the Hub would link the same damaged files again.
        raise MorrowError(
            f"The download of {_REPOSITORY} is incomplete or damaged. Delete the folder "
            f"{Path(snapshot).parents[1]}, and run again while connected to the network."
        ) from error
    pipeline.model.to(resolve(device))
    return pipeline


def _download(revision: str) -> str:
    """The folder of this revision in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(
            _REPOSITORY, revision=revision, allow_patterns=["config.json", "*.safetensors"]
        )
    except (OSError, ValueError) as error:
        raise MorrowError(
            f"Cannot get the weights of {_REPOSITORY} from huggingface.co. Connect to the network once to "
            "download them, or use the model 'auto', which downloads nothing."
        ) from error
