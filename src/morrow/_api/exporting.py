"""`export`."""

import os

from morrow._api.destinations import check_destinations
from morrow._api.fitted_model import FittedModel, as_fitted, files_behind


def export(model: FittedModel | str | os.PathLike[str], output: str | os.PathLike[str]) -> None:
    """Write a fitted model, or a model file, as ONNX: raw history goes in, and calibrated quantiles come out.

    The file's metadata describe its inputs, as does docs/deploying.md.
    """
    check_destinations(files_behind(model), output=output)
    fitted = as_fitted(model)
    from morrow._interop.onnx import write_onnx

    write_onnx(fitted, output)
