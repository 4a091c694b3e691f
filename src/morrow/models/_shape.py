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
class Column:
    """One covariate: a number with its centre and spread, or a category with its commonest codes."""

    centre: float = 0.0
    spread: float = 1.0
    codes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Columns:
    """Turns covariates into standardised numbers and one-hot categories."""

    columns: tuple[Column, ...] = ()

    @classmethod
    def of(cls, values: np.ndarray, categorical: list[bool]) -> "Columns":
        """From a sample of the training rows, [rows, covariates]."""
        return cls(tuple(_column(values[:, k], flag) for k, flag in enumerate(categorical)))

    @property
    def width(self) -> int:
        return sum(len(column.codes) or 1 for column in self.columns)

    def encode(self, values: Array) -> Array:
        """[..., covariates] to [..., width] in float32. What is missing stays NaN."""
        xp, parts = namespace(values), []
        for k, column in enumerate(self.columns):
            value = values[..., k : k + 1]
            if column.codes:
                encoded = double(value == beside(np.array(column.codes, float), values)) + 0 * value
            else:
                # As an array, since export rounds a bare number to float32.
                encoded = (value - beside(np.array([column.centre]), values)) / column.spread
            parts.append(single(encoded.clip(-_FURTHEST, _FURTHEST)))
        return xp.concat(parts, axis=-1) if parts else single(values[..., :0])


def _column(values: np.ndarray, categorical: bool) -> Column:
    values = values[np.isfinite(values)].astype(float)
    if not len(values):
        return Column()
    if categorical:
        codes, counts = np.unique(values.astype(int), return_counts=True)
        return Column(codes=tuple(codes[np.argsort(-counts, kind="stable")[:_CATEGORY_COLUMNS]].tolist()))
    if np.isin(values, (0, 1)).all():  # a rare flag, standardised, would be an outlier
        return Column()
    return Column(float(values.mean()), float(values.std()) or abs(float(values[0])) or 1.0)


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
    known: Columns = Columns()
    past: Columns = Columns()
    static: Columns = Columns()

    def __post_init__(self) -> None:
        if not 1 <= self.horizon <= MAX_HORIZON:
            raise MorrowError(f"The horizon must be from 1 to {MAX_HORIZON:,} steps; got {self.horizon:,}.")
        if not 1 <= self.context <= MAX_CONTEXT:
            raise MorrowError(f"The context must be from 1 to {MAX_CONTEXT:,} steps; got {self.context:,}.")

    @classmethod
    def of(cls, panel: Panel, horizon: int, context: int, covariates: tuple[str, ...] = ()) -> "Shape":
        """`covariates` names the roles that the model reads; the others get no columns."""
        calendar, schema = panel.calendar, panel.schema
        total = np.cumsum(panel.lengths)
        position = np.arange(0, total[-1], 1 + total[-1] // _SAMPLED_ROWS)
        item = np.searchsorted(total, position, side="right")
        rows = panel.offsets[item] + position - (total - panel.lengths)[item]

        def columns(role: str) -> Columns:
            array, names = getattr(panel, role), getattr(schema, role)
            index = np.arange(panel.items) if role == "static" else rows[:: array.shape[1]]
            sample = array[index].reshape(len(index) * array.shape[1], len(names))
            return Columns.of(sample, [name in schema.categories for name in names])

        return cls(
            horizon=horizon,
            context=context,
            variables=panel.variables,
            seasons=calendar.seasons,
            steps_per_day=calendar.steps_per_day,
            step_seconds=calendar.step_seconds if calendar.dated else None,
            **{role: columns(role) for role in covariates},
        )
