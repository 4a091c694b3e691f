"""The one way to fit and the one way to predict. Every verb, backtest, benchmark and adapter calls these."""

from morrow._engine.fitting import FitRequest, adopt, fit, pretrain
from morrow._engine.forecaster import Forecaster
from morrow._engine.notes import fit_notes
from morrow._engine.predicting import Prediction, PredictRequest, predict, predict_means, predict_windows

__all__ = [
    "FitRequest",
    "Forecaster",
    "PredictRequest",
    "Prediction",
    "adopt",
    "fit",
    "fit_notes",
    "predict",
    "predict_means",
    "predict_windows",
    "pretrain",
]
