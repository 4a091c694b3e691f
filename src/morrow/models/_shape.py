"""What a predictor knows of the data that it was built for."""

from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, beside, double, namespace, single
from morrow._core.errors import MorrowError
from morrow._core.panel import Panel

MAX_HORIZON = 20_000
MAX_CONTEXT = 100_000
_CATEGORY_COLUMNS = 24
_SAMPLED_ROWS = 100_000
_FURTHEST = 8.0


@dataclass(frozen=True)
class Covariate:
    """One covariate: a number with its centre and spread, or a category with its commonest codes."""

    centre: float = 0.0
    spread: float = 1.0
    codes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Encoder:
    """Turns covariates into standardised numbers and one-hot categories."""

    columns: tuple[Covariate, ...] = ()

    @classmethod
    def of(cls, values: np.ndarray, categorical: list[bool]) -> "Encoder":
        """From a sample of the training rows, [rows, covariates]."""
        return cls(tuple(_column(values[:, k], flag) for k, flag in enumerate(categorical)))

    @property
    def width(self) -> int:
        return sum(len(column.codes) or 1 for column in self.columns)

    def encode(self, values: Array) -> Array:
        """[..., covariates] to [..., width] in float32. What is missing stays NaN."""
        if not self.columns:
            return single(values[..., :0])
        owner = np.repeat(np.arange(len(self.columns)), [len(column.codes) or 1 for column in self.columns])
        codes = np.array([code for column in self.columns for code in column.codes or [np.nan]], float)
        centre, spread = np.array([(column.centre, column.spread) for column in self.columns])[owner].T
        values = values if len(owner) == len(self.columns) else values[..., owner]
        encoded = (values - beside(centre, values)) / beside(spread, values)
        if not np.isnan(codes).all():
            flags = double(values == beside(codes, values)) + 0 * values
            encoded = namespace(values).where(beside(np.isnan(codes), values), encoded, flags)
        return single(encoded.clip(-_FURTHEST, _FURTHEST))


def _column(values: np.ndarray, categorical: bool) -> Covariate:
    values = values[np.isfinite(values)].astype(float)
    if not len(values):
        return Covariate()
    if categorical:
        codes, counts = np.unique(values.astype(int), return_counts=True)
        return Covariate(codes=tuple(codes[np.argsort(-counts, kind="stable")[:_CATEGORY_COLUMNS]].tolist()))
    if np.isin(values, (0, 1)).all():  # a rare flag, standardised, would be an outlier
        return Covariate()
    low, high = np.quantile(values, (0.01, 0.99), method="nearest")
    if high > low:  # one absurd value would squeeze all the others into nothing
        values = values.clip(low - _FURTHEST * (high - low), high + _FURTHEST * (high - low))
    return Covariate(float(values.mean()), float(values.std()) or abs(float(values[0])) or 1.0)


@dataclass(frozen=True, kw_only=True)
class Shape:
    """Together with a model's options, all that is needed to build its predictor.

    `seasons`, `steps_per_day` and `step_seconds` are the calendar's; the last is None for integer time.
    """

    horizon: int
    context: int
    variables: int = 1
    seasons: tuple[int, ...] = ()
    steps_per_day: int = 1
    step_seconds: float | None = None
    known: Encoder = Encoder()
    past: Encoder = Encoder()
    static: Encoder = Encoder()

    def __post_init__(self) -> None:
        if not 1 <= self.horizon <= MAX_HORIZON:
            raise MorrowError(f"The horizon must be from 1 to {MAX_HORIZON:,} steps; got {self.horizon:,}.")
        if not 1 <= self.context <= MAX_CONTEXT:
            raise MorrowError(f"The context must be from 1 to {MAX_CONTEXT:,} steps; got {self.context:,}.")

    @property
    def footprint(self) -> int:
        """Roughly how many numbers it takes to forecast one window. Batches are sized by it."""
        return (self.context + 8 * self.horizon) * (1 + (self.known.width + self.past.width) // 4)

    @classmethod
    def of(cls, panel: Panel, horizon: int, context: int, covariates: tuple[str, ...] = ()) -> "Shape":
        """`covariates` names the roles that the model reads; the others get no columns."""
        calendar, schema = panel.calendar, panel.schema
        total = np.cumsum(panel.lengths)
        position = np.arange(0, total[-1], 1 + total[-1] // _SAMPLED_ROWS)
        item = np.searchsorted(total, position, side="right")
        rows = panel.offsets[item] + position - (total - panel.lengths)[item]

        def columns(role: str) -> Encoder:
            array, names = getattr(panel, role), getattr(schema, role)
            index = np.arange(panel.items) if role == "static" else rows[:: array.shape[1]]
            sample = array[index].reshape(len(index) * array.shape[1], len(names))
            return Encoder.of(sample, [name in schema.categories for name in names])

        return cls(
            horizon=horizon,
            context=context,
            variables=panel.variables,
            seasons=calendar.seasons,
            steps_per_day=calendar.steps_per_day,
            step_seconds=calendar.step_seconds if calendar.dated else None,
            **{role: columns(role) for role in covariates},
        )
