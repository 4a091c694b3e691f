"""The model contract: a frozen dataclass of options, whose `fit` returns a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from morrow._core.arrays import Array
from morrow._core.errors import MorrowError
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.records import annotations, conform
from morrow._core.windows import Windows
from morrow._scoring.validation import Validation
from morrow._training.run import Run
from morrow.models._shape import Shape


def option(default: Any, help: str, low: float | None = None, high: float | None = None) -> Any:
    """A model's option. The bounds, both inclusive, also guard what a model file may ask to be built."""
    return field(default=default, metadata={"help": help, "low": low, "high": high})


@dataclass(frozen=True, kw_only=True)
class Task:
    """One request to learn.

    Attributes:
        train: All that the model may learn from.
        validation: Later windows, for stopping and choosing; None if the data can spare none.
        context: The history length that the user asked for; None leaves it to the model.
        init: A predictor of the same kind of model, to start from.
        freeze: The names of the parts of `init` that stay fixed.
    """

    train: Panel
    horizon: int
    validation: Validation | None = None
    context: int | None = None
    init: "Predictor | None" = None
    freeze: tuple[str, ...] = ()
    run: Run = field(default_factory=Run)


@dataclass(frozen=True)
class Saved:
    """A predictor as plain data. All but `arrays` is JSON."""

    model: str
    options: Mapping[str, Any]
    shape: Shape
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A model's options. Pass an instance as `model=` to `fit`, `forecast`, `backtest` or `pretrain`."""

    name: ClassVar[str]
    _covariates: ClassVar[tuple[str, ...]] = ()  # which of "known", "past" and "static" it reads
    _trains: ClassVar[bool] = False  # whether it takes steps, and so can use any time it is given

    def __post_init__(self) -> None:
        hints = annotations(type(self))
        for entry in fields(self):
            label = f"{self.name}'s option {entry.name}"
            value = conform(label, getattr(self, entry.name), hints[entry.name])
            object.__setattr__(self, entry.name, value)
            low, high = entry.metadata.get("low"), entry.metadata.get("high")
            for number in value if isinstance(value, tuple) else [value]:
                if low is not None and number is not None and not number >= low:
                    raise MorrowError(f"{label} must be at least {low}; got {value}.")
                if high is not None and number is not None and not number <= high:
                    raise MorrowError(f"{label} must be at most {high}; got {value}.")

    @abstractmethod
    def _fit(self, task: Task) -> "Predictor":
        """Learn from `task.train`, within `task.run.budget`."""

    def _restore(self, saved: Saved) -> "Predictor":
        """The inverse of `Predictor.save`. Sizes are checked before anything is built from them."""
        raise ValueError(f"{self.name} is saved as its members")

    def _pretrain(self, tasks: Sequence[Task]) -> "Predictor":
        """Learn from several data sets at once. They share one horizon and one run."""
        raise MorrowError(
            f"{self.name} has nothing to pretrain. Choose a network, such as patchtst or unist."
        )


class Predictor(ABC):
    """A fitted model. It takes and gives values in the data's own units.

    `predict` reads data only through the methods of its windows, and computes with the helpers in
    `_core.arrays`, never branching on a value or on the number of windows. That is all that export needs.
    """

    joint = False  # whether a series' forecast depends on the other channels of its item
    slow = False  # whether it can afford only a sample of the validation windows
    exportable = True

    def __init__(self, model: Model, shape: Shape) -> None:
        self.model, self.shape = model, shape

    @property
    def horizon(self) -> int:
        return self.shape.horizon

    @property
    def context(self) -> int:
        """The furthest that `predict` looks back."""
        return self.shape.context

    @property
    def footprint(self) -> int:
        return self.shape.footprint

    @abstractmethod
    def predict(self, windows: Windows) -> Forecast:
        """The mean and the deciles, in float64 and in order: finite wherever the context holds a value."""

    def mean(self, windows: Windows) -> Array:
        """The mean alone, [windows, horizon], which some predictors can give far sooner."""
        return self.predict(windows).mean

    def updated(self, task: Task) -> "Predictor":
        """The same predictor after seeing `task.train`, which now includes the rows that were held out."""
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """What was learned."""
        return {}

    def save(self) -> Saved:
        return Saved(self.model.name, asdict(self.model), self.shape, arrays=self.arrays())
