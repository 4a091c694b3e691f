"""A fitted model as one ONNX graph, from raw history to calibrated quantiles."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from morrow._core.errors import MorrowError, require
from morrow._core.files import atomic, check_writable
from morrow._interop.onnx_inputs import Inputs
from morrow._interop.onnx_windows import traced_windows
from morrow.models._ensemble import Ensemble
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster
from morrow.models._networks.predictor import NetworkPredictor
from morrow.models._registry import restore

_OPSET = 20


def write_onnx(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    for member in fitted.forecaster.ensemble.members:
        if not member.model.traits.exportable:
            raise MorrowError(
                f"{member.model.name} cannot be exported, since it does not keep to the array API. "
                "Fit a model without it, such as auto, and export that."
            )
    check_writable(path)
    optimizer = require("onnxscript.optimizer", "onnx", "Exporting to ONNX")
    graph = _Graph(fitted).eval()
    batch = torch.export.Dim("batch")
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            graph,
            (graph.inputs.examples(2),),
            dynamic_shapes=([{0: batch} for _ in graph.inputs.names],),
            input_names=graph.inputs.names,
            output_names=["mean", "quantiles"],
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: _sort},
            dynamo=True,
            optimize=False,  # its rewrites take a guard such as + 1e-12 for + 0, and runtimes optimise anyway
            verbose=False,
        )
    assert program is not None
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
        for value in node.outputs:
            if value.name == "mean" and not value.is_graph_output():  # torch names values after their ops
                value.name = "inner_mean"
    program.model.metadata_props["morrow"] = json.dumps(_description(fitted, graph.inputs))
    with atomic(path) as draft:
        program.save(draft, external_data=False)


class _Graph(nn.Module):
    """`mean` is [batch, horizon, (height, width), variables]; `quantiles` has the levels after those."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        self.fitted, self.forecaster = fitted, _on_cpu(fitted.forecaster)
        members = self.forecaster.ensemble.members
        self.networks = nn.ModuleList(m.network for m in members if isinstance(m, NetworkPredictor))
        self.inputs = Inputs.asked_by(self.forecaster, fitted.source.panel)

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        panel, given = self.inputs.panel, dict(zip(self.inputs.names, tensors, strict=True))
        forecast = self.forecaster.calibrated(traced_windows(panel, partial(self.inputs.read, given)))
        forecast = forecast.at(self.fitted.levels)[:, : self.fitted.horizon]
        series = (-1, *(panel.grid or ()), panel.variables)
        return (
            forecast.mean.unflatten(0, series).movedim(-1, 1),
            forecast.quantiles.unflatten(0, series).movedim(-2, 1),
        )


def _sort(values: Any, *, stable: bool, dim: int = -1, descending: bool = False) -> Any:
    """The array API's sort, which the exporter knows only without the `stable` argument."""
    from onnxscript import opset20 as op

    count: Any = [values.shape[dim]]
    return op.TopK(values, count, axis=dim, largest=int(descending))


def _on_cpu(forecaster: Forecaster) -> Forecaster:
    ensemble = forecaster.ensemble
    members = [restore(member.save()) for member in ensemble.members]
    return replace(forecaster, ensemble=Ensemble(ensemble.model, members, ensemble.weights))


def _description(fitted: Fitted, inputs: Inputs) -> dict[str, object]:
    panel = fitted.source.panel
    return {
        "model": fitted.name,
        "freq": panel.calendar.freq,
        "timezone": panel.calendar.clock.zone,
        "context": inputs.context,
        "horizon": fitted.horizon,
        "quantiles": fitted.levels,
        "inputs": inputs.describe(),
        "categories": dict(panel.schema.categories),
        "holidays": panel.schema.holidays,
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about torch's own insides, which a user cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
