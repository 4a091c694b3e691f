"""Informer and Transformer checkpoints: the authors' release, Time-Series-Library's and TFB's."""

from typing import Any, get_args

from morrow._core.errors import MorrowError
from morrow._core.panel import Panel
from morrow._interop.options import ForeignOptions
from morrow._interop.series import LIBRARY_LAYERS, loaded, on_data
from morrow._interop.weights import Renaming, Tensors
from morrow.models._networks.informer import Freq, Informer, Transformer
from morrow.models._networks.predictor import NetworkPredictor
from morrow.models._shape import Shape

_RENAMING: Renaming = [
    (r"^(enc|dec)oder_embedding\.value", r"\1_embedding.value_embedding.tokenConv"),
    (r"^(enc|dec)oder_embedding\.calendar", r"\1_embedding.temporal_embedding"),
    (r"temporal_embedding\.(\w+)\.weight", r"temporal_embedding.\1_embed.weight"),
    (r"temporal_embedding\.(weight|bias)", r"temporal_embedding.embed.\1"),
    (r"quarter_hour", "minute"),
    (r"^encoder_layers", "encoder.attn_layers"),
    (r"^distilling", "encoder.conv_layers"),
    (r"\.conv\.", ".downConv."),
    (r"^(encoder|decoder)_(layers|norm)", r"\1.\2"),
    *LIBRARY_LAYERS,
]


def convert_informer(tensors: Tensors, options: ForeignOptions, train: Panel) -> NetworkPredictor:
    return _for_every_variable(load_informer(tensors, options), options, train)


def convert_transformer(tensors: Tensors, options: ForeignOptions, train: Panel) -> NetworkPredictor:
    return _for_every_variable(load_transformer(tensors, options), options, train)


def load_transformer(tensors: Tensors, options: ForeignOptions) -> NetworkPredictor:
    return _load(Transformer, tensors, options, _release="tslib", window_norm=False)


def load_informer(tensors: Tensors, options: ForeignOptions) -> NetworkPredictor:
    distil = options.switch("distil", True)
    if any(name.startswith("projection.") or name.endswith("tokenConv.bias") for name in tensors):
        options.choice("attn", "prob", ("prob",))
        release = "authors-mixed" if options.switch("mix", True) else "authors"
        factor = options.size("factor", 5)
        return _load(
            Informer, tensors, options, _release=release, window_norm=False, factor=factor, distil=distil
        )
    task = options.choice("task_name", "long_term_forecast", ("long_term_forecast", "short_term_forecast"))
    short, factor = task == "short_term_forecast", options.size("factor", 1)
    return _load(
        Informer, tensors, options, _release="tslib", window_norm=short, factor=factor, distil=distil
    )


def _load(
    kind: type[Transformer], tensors: Tensors, options: ForeignOptions, **form: Any
) -> NetworkPredictor:
    variables, context = options.size("enc_in"), options.size("seq_len")
    freq: Any = options.choice("freq", "h", (*get_args(Freq), "a"))
    model = kind(
        **options.encoder(width=512, heads=8, layers=2, hidden=2048),
        **form,
        decoder_layers=options.size("d_layers", 1),
        label=options.size("label_len", context // 2, least=0, most=context),
        calendar=options.choice("embed", "timeF", ("timeF", "fixed", "learned")),
        activation="relu" if options.values.get("activation") == "relu" else "gelu",
        dropout=options.rate("dropout", 0.1),
        circular=True,
        _freq="m" if freq == "a" else freq,  # the originals give years one feature
        _decoder_channels=(options.size("dec_in", variables), options.size("c_out", variables)),
        _centres=(0.0,) * variables,
        _spreads=(1.0,) * variables,
        _imported=True,
    )
    renaming = [*_RENAMING, (r"^head", "decoder.projection" if model._release == "tslib" else "projection")]
    if model.calendar == "fixed":
        renaming.append((r"_embed\.weight", "_embed.emb.weight"))
    horizon = options.size("pred_len", options.values.get("horizon"))
    return loaded(model, Shape(horizon=horizon, context=context, variables=variables), tensors, renaming)


def _for_every_variable(
    predictor: NetworkPredictor, options: ForeignOptions, train: Panel
) -> NetworkPredictor:
    variables = predictor.shape.variables
    if (options.size("dec_in", variables), options.size("c_out", variables)) != (variables, variables):
        raise MorrowError(
            f"The checkpoint reads {variables} variables but does not forecast each of them, "
            "as a model file must. Import a run whose enc_in, dec_in and c_out are equal."
        )
    if not train.calendar.dated:
        raise MorrowError(
            "The checkpoint reads calendar marks, and time here is a count. Give data with dates."
        )
    return on_data(predictor, train)
