"""Everything that `morrow` exports, in one place for it to load on first use."""

from morrow._api.backtesting import Backtest, backtest
from morrow._api.data import grid, inspect, read
from morrow._api.examples import example
from morrow._api.exporting import export
from morrow._api.fitted_model import FittedModel, load
from morrow._api.fitting import fit, pretrain
from morrow._api.imputing import impute
from morrow._api.one_call import forecast
from morrow._api.plotting import plot
from morrow._api.research import benchmark, import_checkpoint

__all__ = [
    "Backtest",
    "FittedModel",
    "backtest",
    "benchmark",
    "example",
    "export",
    "fit",
    "forecast",
    "grid",
    "import_checkpoint",
    "impute",
    "inspect",
    "load",
    "plot",
    "pretrain",
    "read",
]
