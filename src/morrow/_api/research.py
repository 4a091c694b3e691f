"""The verbs for researchers: published protocols, and other code bases' weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from morrow._api.fitted_model import FittedModel
from morrow._api.fitting import Location, steps_in
from morrow._api.options import RunOptions, takes
from morrow._api.options import split as split_options
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.forecast import DECILES
from morrow._io.grids import is_grid
from morrow._io.options import ReadOptions
from morrow._io.source import load
from morrow.models import Model
from morrow.models._base import Task
from morrow.models._fitted import Fitted
from morrow.models._forecaster import calibrate, with_validation
from morrow.models._registry import resolve


@takes(RunOptions)
def benchmark(
    data: Any,
    horizon: int | str,
    *,
    model: str | Model = "patchtst",
    protocol: str | None = None,
    strategy: str | None = None,
    split: str | None = None,
    features: str | None = None,
    target: str | None = None,
    train_ratio: float | None = None,
    stride: int = 1,
    save: Location | None = None,
    start: str | None = None,
    freq: str | None = None,
    axes: Any = None,
    **options: Any,
) -> Any:
    """Score a model on a benchmark file by a published protocol. docs/research.md describes the arguments.

    The result has `mse`, `mae`, `windows` and `fit_seconds`, and all its figures in `to_dict()`. By default the
    whole run ends within ten minutes.
    """
    from morrow._evaluation.benchmark import benchmark as benchmark_table
    from morrow._evaluation.grid_benchmark import benchmark_grid

    (run,) = split_options(options, RunOptions)
    shared = {name: getattr(run, name) for name in ("context", "steps", "seed", "device", "progress")}
    shared |= {"time_limit": run.seconds(default=None), "stride": stride, "save": save}
    table = {
        "protocol": protocol,
        "strategy": strategy,
        "split": split,
        "features": features,
        "train_ratio": train_ratio,
    }
    table = {name: value for name, value in table.items() if value is not None}
    samples = isinstance(data, str | Path) and Path(data).suffix.lower() == ".json"
    if not (samples or is_grid(data)):
        if start or freq or axes:
            raise MorrowError(
                "start, freq and axes describe a grid's array, but this is a table. Leave them out."
            )
        return benchmark_table(data, horizon, resolve(model), target=target, **table, **shared)
    if table:
        raise MorrowError(f"A grid has one protocol, so {', '.join(table)} does not apply. Leave it out.")
    reading: dict[str, Any] = {"target": target, "start": start, "freq": freq, "axes": axes}
    panel = Path(data) if samples else load(data, ReadOptions(**reading)).panel
    return benchmark_grid(panel, horizon, resolve(model), **shared)


@takes(ReadOptions)
def import_checkpoint(
    checkpoint: Location,
    *,
    like: str,
    options: Mapping[str, Any] | Location,
    data: Any,
    split: str | None = None,
    **reading: Any,
) -> FittedModel:
    """Turn a checkpoint of the original code bases into a model. Only weights are loaded, and strictly.

    Args:
        checkpoint: A state dictionary, saved by `torch.save` or as safetensors.
        like: The family: "patchtst", "informer", "transformer" or "unist".
        options: The run's options under the original's names, or a JSON file of them.
        data: What it was trained on. It gives the scaler, the calendar and the intervals.
        split: "ett" or "ratio": which rows the scaler saw. By default, as the run's `data` option says.
        reading: How to read `data`, as for `read`.
    """
    from morrow._interop import checkpoints

    (read_options,) = split_options(reading, ReadOptions)
    source = load(data, read_options)
    tell(source.notes)
    named = options if isinstance(options, Mapping) else Path(options)
    predictor = checkpoints.import_checkpoint(
        Path(checkpoint), like=like, options=named, panel=source.panel, split=split
    )
    horizon = steps_in(predictor.horizon - source.panel.calendar.slack, source.panel)
    forecaster = calibrate(
        predictor, with_validation(Task(train=source.panel, horizon=predictor.horizon)), DECILES
    )
    return FittedModel(
        Fitted(forecaster, source, read_options, horizon, DECILES, general=source.panel.grid is not None)
    )
