"""PatchTST checkpoints: the authors' (supervised or pretrained), Time-Series-Library's and TFB's."""

import math
import warnings
from dataclasses import replace
from typing import Any

from morrow._core.errors import MorrowError, MorrowWarning
from morrow._core.panel import Panel
from morrow._interop.options import ForeignOptions
from morrow._interop.series import LIBRARY_LAYERS, loaded, on_data
from morrow._interop.weights import Renaming, Tensors, load_strictly, without
from morrow._training.run import Run
from morrow.models._networks.patchtst import PatchTST
from morrow.models._networks.predictor import NetworkPredictor
from morrow.models._shape import Shape
from morrow.nn._patchtst import MaskedPatchTST

_LIBRARY: Renaming = [
    (r"^encoder\.embedding\.value", "patch_embedding.value_embedding"),
    (r"^encoder\.layers", "encoder.attn_layers"),
    (r"^head\.maps\.0", "head.linear"),
    *LIBRARY_LAYERS,
]
_BACKBONE: Renaming = [
    (r"encoder\.embedding\.value", "backbone.W_P"),
    (r"encoder\.embedding\.position\.table", "backbone.W_pos"),
    (r"encoder\.layers", "backbone.encoder.layers"),
    (r"attention\.query", "self_attn.W_Q"),
    (r"attention\.key", "self_attn.W_K"),
    (r"attention\.value", "self_attn.W_V"),
    (r"attention\.out", "self_attn.to_out.0"),
    (r"attention_norm", "norm_attn.1"),
    (r"feed_forward_norm", "norm_ffn.1"),
    (r"feed_forward\.expand", "ff.0"),
    (r"feed_forward\.contract", "ff.3"),
    (r"revin\.gain", "revin_layer.affine_weight"),
    (r"revin\.shift", "revin_layer.affine_bias"),
]
_PREFIXES: Renaming = [
    (r"^", "model."),
    (r"^model\.trend", "model_trend"),
    (r"^model\.remainder", "model_res"),
]
_SHARED_HEAD = (r"head\.maps\.0|^rebuild", "head.linear")
_SCALE = r"sdp_attn\.scale$"


def convert(tensors: Tensors, options: ForeignOptions, train: Panel) -> NetworkPredictor:
    if not _is_pretraining(tensors, options):
        return on_data(load_forecaster(tensors, options, train.variables), train)
    model, shape = _self_supervised(options), _shape(options, 1, options.size("patch_len", 12))
    predictor = model._predictor_class().new(model, Shape.of(train, shape.horizon, shape.context), Run())
    predictor.network.body.encoder = load_pretrained(tensors, options).encoder
    for parameter in predictor.network.body.head.parameters():
        parameter.data.zero_()
    message = message = (
        "This checkpoint has no forecasting head, so it forecasts a flat line. Fit from it with init."
    )
    warnings.warn(message, MorrowWarning, stacklevel=2)
    return predictor


def load_forecaster(tensors: Tensors, options: ForeignOptions, variables: int = 1) -> NetworkPredictor:
    if _has(tensors, "patch_embedding.", "encoder."):
        batch_norm = _has(tensors, "encoder.norm.1.")
        model = _library(options, "tslib" if batch_norm else "tfb")
        renaming = [*_LIBRARY, (r"^encoder\.norm", "encoder.norm.1" if batch_norm else "encoder.norm")]
    elif _has(tensors, "backbone."):
        model, renaming = replace(_self_supervised(options), _imported=True), [*_BACKBONE, _SHARED_HEAD]
    else:
        model = _supervised(options)
        head = (r"head\.maps", "head.linears") if model.individual else _SHARED_HEAD
        renaming = [*_BACKBONE, head, *_PREFIXES]
    shape = _shape(options, options.size("enc_in", variables) if model._joint else variables)
    if (model.patch or 0) > shape.context:
        raise MorrowError(f"patch_len ({model.patch}) exceeds seq_len ({shape.context}). Check the options.")
    # Until `on_data` knows better, values are taken as standardised already.
    model = replace(model, _centres=(0.0,) * shape.variables, _spreads=(1.0,) * shape.variables)
    return loaded(model, shape, _less_scales(tensors, model), renaming)


def load_pretrained(tensors: Tensors, options: ForeignOptions) -> MaskedPatchTST:
    model = _self_supervised(options)
    config = model._network_config(_shape(options, 1, 1))
    return load_strictly(
        lambda: MaskedPatchTST(config), _less_scales(tensors, model), [*_BACKBONE, _SHARED_HEAD]
    )


def _has(tensors: Tensors, *prefixes: str) -> bool:
    return any(name.startswith(prefixes) for name in tensors)


def _is_pretraining(tensors: Tensors, options: ForeignOptions) -> bool:
    """Whether the head reads one token, to rebuild its patch, and not all of them."""
    head = tensors.get("head.linear.weight")
    return _has(tensors, "backbone.") and (head is None or head.shape[1:] == (options.size("d_model", 128),))


def _shape(options: ForeignOptions, variables: int, horizon: int | None = None) -> Shape:
    """The self-supervised scripts have names of their own for the two lengths."""
    context = options.size("seq_len", options.values.get("context_points"))
    horizon = options.size(
        "pred_len", options.values.get("target_points", options.values.get("horizon", horizon))
    )
    return Shape(horizon=horizon, context=context, variables=variables)


def _less_scales(tensors: Tensors, model: PatchTST) -> Tensors:
    """The authors store 1/√(head size), which is the only trace that the number of heads leaves."""
    expected = math.sqrt((model.heads or 1) / (model.width or 1))
    others = without(tensors, _SCALE)
    for name in sorted(tensors.keys() - others.keys()):
        if tensors[name].numel() != 1 or not math.isclose(tensors[name].item(), expected, rel_tol=1e-2):
            raise MorrowError(f"{name} is not that of {model.heads} heads. Check n_heads and d_model.")
    return others


def _patches(options: ForeignOptions, patch: int, stride: int) -> dict[str, Any]:
    return {"patch": options.size("patch_len", patch), "stride": options.size("stride", stride)}


def _library(options: ForeignOptions, preset: Any) -> PatchTST:
    return PatchTST(
        **options.encoder(width=512, heads=8, layers=2, hidden=2048),
        **_patches(options, 16, 8),
        preset=preset,
        padding=True,
        norm="layer",
        pre_norm=False,
        residual_attention=False,
        activation="relu" if options.values.get("activation") == "relu" else "gelu",
        dropout=options.rate("dropout", 0.1),
        _imported=True,
    )


def _supervised(options: ForeignOptions) -> PatchTST:
    revin, padding = options.switch("revin", True), options.values.get("padding_patch", "end") == "end"
    return PatchTST(
        **options.encoder(width=512, heads=8, layers=2, hidden=2048),
        **_patches(options, 16, 8),
        preset="authors",
        padding=padding,
        norm="batch",
        pre_norm=options.switch("pre_norm", False),
        residual_attention=options.switch("res_attention", True),
        activation=options.choice("act", "gelu", ("gelu", "relu")),  # their `activation` has no effect
        dropout=options.rate("dropout", 0.05),
        head_dropout=options.rate("head_dropout", 0.0),
        revin=revin,
        affine=revin and options.switch("affine", False),
        subtract_last=revin and options.switch("subtract_last", False),
        individual=options.switch("individual", False),
        decomposition=options.size("kernel_size", 25) if options.switch("decomposition", False) else 0,
        _drops_newest=not padding,
        _imported=True,
    )


def _self_supervised(options: ForeignOptions) -> PatchTST:
    return PatchTST(
        **options.encoder(width=128, heads=16, layers=options.size("n_layers", 3), hidden=512),
        **_patches(options, 12, 12),
        preset="authors",
        padding=False,
        norm="batch",
        pre_norm=options.switch("pre_norm", False),
        residual_attention=options.switch("res_attention", False),
        activation=options.choice("activation", "relu", ("gelu", "relu")),
        dropout=options.rate("dropout", 0.2),
        head_dropout=options.rate("head_dropout", 0.2),
        mask_ratio=options.rate("mask_ratio", 0.4),
    )
