"""The commands that hand a model, or mended data, to other programs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import morrow
from morrow._api.options import RunOptions
from morrow._cli.flags import File, TableOutput, shared_flags
from morrow._cli.writing import check_result, write_result
from morrow._io.options import ReadOptions


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    output: Annotated[Path, Option("-o", "--output", help="The ONNX file to write.")],
) -> None:
    """Write a model as ONNX: raw history in, calibrated quantiles out."""
    morrow.export(model, output)


@shared_flags(ReadOptions, RunOptions)
def impute(
    options: dict[str, Any],
    file: File,
    output: TableOutput = None,
    saved: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Read FILE with this model's roles and calendar.")
    ] = None,
    context: Annotated[
        int | None, Option(help="Refused here: impute looks as far as the length of each gap needs.")
    ] = None,
) -> None:
    """Fill the gaps of a file, and mark what was filled."""
    from morrow._api.fitted_model import as_fitted
    from morrow._api.imputing import impute_with

    check_result(output, file, saved)
    fitted = as_fitted(saved) if saved else None
    write_result([impute_with(fitted, file, options | {"context": context}, output)], output)
