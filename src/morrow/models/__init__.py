"""The models, as frozen dataclasses of options: `morrow.fit(data, 24, model=PatchTST(patch=24))`."""

from morrow.models._base import Model
from morrow.models._baselines import Naive, SeasonalNaive

# The registry: every model that a name, a flag or a model file can ask for.
__all__ = [
    "Model",
    "Naive",
    "SeasonalNaive",
]
