"""All that a fit leaves behind, which is also all that a model file holds."""

from dataclasses import dataclass, replace

from morrow._io.options import ReadOptions
from morrow._io.source import Source
from morrow.models._forecaster import Forecaster

_MEANINGS = ("freq", "missing", "na_values", "timezone", "dayfirst", "aggregate", "decimal", "axes")


@dataclass(frozen=True)
class Fitted:
    """
    Attributes:
        source: The data that it was fitted on; after loading, only the newest rows.
        reading: How those data were read, which is how newer data will be.
        horizon: In rows of the result. Across a change of the clocks the forecaster needs more steps.
        levels: The quantiles that were asked for.
        general: Whether it was pretrained or imported, and so takes data with other names and steps.
    """

    forecaster: Forecaster
    source: Source
    reading: ReadOptions
    horizon: int
    levels: tuple[float, ...]
    general: bool = False

    @property
    def name(self) -> str:
        return self.forecaster.ensemble.model.name

    def reading_with(self, given: ReadOptions) -> ReadOptions:
        """How to read other data: as `given` says, and otherwise with the meanings that the fit was given.

        How a file is laid out (its separator, its sheet, its first time) is not carried over.
        """
        kept = {name: getattr(self.reading, name) for name in _MEANINGS if getattr(given, name) is None}
        return replace(given, **kept)
