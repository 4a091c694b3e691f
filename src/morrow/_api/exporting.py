"""`export`."""

import os

from morrow._api.fitted_model import FittedModel, as_fitted


def export(model: FittedModel | str | os.PathLike[str], output: str | os.PathLike[str]) -> None:
    """Write a fitted model, or a model file, as ONNX: raw history goes in, and calibrated quantiles come out.

    The file's metadata describe its inputs, as does docs/deploying.md.
    """
    fitted = as_fitted(model)
    from morrow._interop.onnx import write_onnx

    write_onnx(fitted, output)
