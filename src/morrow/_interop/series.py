"""What importing a network for tables takes, whichever its family."""

from morrow._core.errors import MorrowError
from morrow._core.panel import Panel
from morrow._interop.weights import Renaming, Tensors, load_strictly, without
from morrow.models._networks.paper import PaperModel
from morrow.models._networks.predictor import NetworkPredictor
from morrow.models._shape import Shape

LIBRARY_LAYERS: Renaming = [
    (r"attention\.(query|key|value|out)\.", r"attention.\1_projection."),
    (r"feed_forward\.expand", "conv1"),
    (r"feed_forward\.contract", "conv2"),
    (r"(decoder\.layers\.\d+)\.feed_forward_norm", r"\1.norm3"),
    (r"cross_attention_norm|feed_forward_norm", "norm2"),
    (r"(self_)?attention_norm", "norm1"),
]
"""The names inside a layer, which Informer's release, Time-Series-Library and TFB share."""


def loaded(model: PaperModel, shape: Shape, tensors: Tensors, renaming: Renaming) -> NetworkPredictor:
    tensors = without(tensors, r"position_embedding\.pe$")
    network = load_strictly(lambda: model._build(shape), tensors, [(r"^body\.", ""), *renaming])
    return model._predictor_class()(model, shape, network)


def on_data(predictor: NetworkPredictor, train: Panel) -> NetworkPredictor:
    """The same network, behind the scaler of the rows that it was trained on."""
    model, shape = predictor.model, predictor.shape
    assert isinstance(model, PaperModel)
    if train.variables != shape.variables:
        raise MorrowError(
            f"The checkpoint reads {shape.variables} variables (enc_in), and the data has {train.variables}: "
            f"{', '.join(train.schema.targets[:20])}. Name those that it was trained on with target."
        )
    shape = Shape.of(train, shape.horizon, shape.context)
    return type(predictor)(model._standardising(train), shape, predictor.network)
