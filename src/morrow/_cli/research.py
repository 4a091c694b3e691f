"""The commands for researchers."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import morrow
from morrow._api.options import RunOptions
from morrow._cli.flags import (
    AsJson,
    File,
    Horizon,
    ModelOutput,
    Settings,
    configured,
    names,
    shared_flags,
    value_of,
)
from morrow._core.files import check_outputs
from morrow._io.options import ReadOptions


@shared_flags(RunOptions)
def benchmark(
    options: dict[str, Any],
    file: File,
    horizon: Horizon,
    model: Annotated[str, Option(metavar="NAME", help="The model to score.")] = "patchtst",
    settings: Settings = None,
    protocol: Annotated[str | None, Option(help="tslib (the default) or tfb.")] = None,
    strategy: Annotated[str | None, Option(help="TFB's rolling (the default) or fixed.")] = None,
    split: Annotated[str | None, Option(help="ratio (the default) or ett.")] = None,
    features: Annotated[str | None, Option(help="M (the default), S or MS.")] = None,
    target: Annotated[str | None, Option(help="The channel that S and MS score.")] = None,
    train_ratio: Annotated[float | None, Option(help="TFB's share of the fitted rows that train.")] = None,
    stride: Annotated[int, Option(help="From one test window to the next.")] = 1,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write pred.npy and true.npy here.")] = None,
    start: Annotated[str | None, Option(help="The first time of an array that holds none.")] = None,
    freq: Annotated[str | None, Option(help="That array's step.")] = None,
    axes: Annotated[list[str] | None, Option(metavar="A,B", help="That array's axes.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a model by a published protocol. By default it ends within ten minutes."""
    result = morrow.benchmark(
        file, value_of(horizon), model=configured(model, settings) or model,
        protocol=protocol, strategy=strategy, split=split, features=features, target=target,
        train_ratio=train_ratio, stride=stride, save=save, start=start, freq=freq, axes=names(axes) or None,
        **options,
    )  # fmt: skip
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


@shared_flags(ReadOptions)
def import_checkpoint(
    options: dict[str, Any],
    checkpoint: Annotated[Path, Argument(help="Weights from PatchTST, TSLib, TFB, Informer2020 or UniST.")],
    like: Annotated[str, Option(metavar="FAMILY", help="patchtst, informer, transformer or unist.")],
    original: Annotated[
        Path, Option("--options", help="JSON: the run's options, under the original's names.")
    ],
    data: Annotated[str, Option(metavar="FILE", help="The data that it was trained on.")],
    output: ModelOutput,
    split: Annotated[str | None, Option(help="ett or ratio: the rows that its scaler saw.")] = None,
) -> None:
    """Turn a checkpoint of the original code into a model file."""
    check_outputs([output], [checkpoint, original, data])
    morrow.import_checkpoint(checkpoint, like=like, options=original, data=data, split=split, **options).save(
        output
    )
