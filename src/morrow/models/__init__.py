"""The models, as frozen dataclasses of options: `morrow.fit(data, 24, model=PatchTST(patch=24))`."""

from morrow.models._auto import Auto, Best
from morrow.models._classical.arx import ARX
from morrow.models._classical.baselines import Naive, SeasonalNaive
from morrow.models._classical.ets import ETS
from morrow.models._classical.gp import GP
from morrow.models._classical.linear import Linear
from morrow.models._classical.structural import Structural
from morrow.models._classical.theta import Theta
from morrow.models._classical.trees import Trees
from morrow.models._contract import Model
from morrow.models._instant import Instant
from morrow.models._networks.informer import Informer, Transformer
from morrow.models._networks.lagnet import LagNet
from morrow.models._networks.patchtst import PatchTST
from morrow.models._networks.unist import UniST
from morrow.models._pretrained.chronos import Chronos2
from morrow.models._registry import register as _register

__all__ = [
    "ARX",
    "ETS",
    "GP",
    "Auto",
    "Best",
    "Chronos2",
    "Informer",
    "Instant",
    "LagNet",
    "Linear",
    "Model",
    "Naive",
    "PatchTST",
    "SeasonalNaive",
    "Structural",
    "Theta",
    "Transformer",
    "Trees",
    "UniST",
]

for _name in __all__:
    if _name != "Model":
        _register(globals()[_name])
