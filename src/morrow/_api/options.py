"""The arguments that the verbs share. Flags, signatures and the reference derive from these fields.

This module is loaded for `morrow --help`, so it imports nothing heavy.
"""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

import numpy as np

from morrow._core.errors import MorrowError, unknown
from morrow._core.forecast import DECILES, quantile_levels
from morrow._core.records import annotations, conform
from morrow._io.options import ReadOptions

DEFAULT_SECONDS = 60.0
MAX_STEPS = 10**9

_Verb = TypeVar("_Verb", bound=Callable[..., Any])


def _option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How long and where to train."""

    context: int | None = _option(
        None, "How many steps of history a model reads. Default: the model's choice."
    )
    steps: int | None = _option(
        None, "A fixed number of training steps for each network; lifts the default limit."
    )
    time_limit: float | Literal["auto"] | None = _option(
        "auto", "Seconds for the whole fit. Default: 60. With none, the same seed gives the same bits."
    )
    seed: int = _option(0, "The seed of every random choice.")
    device: str = _option("auto", "auto, cpu, cuda or cuda:N.")
    progress: bool | None = _option(None, "Show progress and decisions. Default: a bar only on a terminal.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", str(self.device))
        for name, hint in annotations(type(self)).items():
            object.__setattr__(self, name, conform(name, getattr(self, name), hint))
        at_least("context", self.context, 1)
        if self.context:
            from morrow.models._shape import MAX_CONTEXT

            at_most("context", self.context, MAX_CONTEXT)
        at_least("steps", self.steps, 1)
        at_most("steps", self.steps, MAX_STEPS)
        if not 0 <= self.seed < 1 << 62:
            raise MorrowError(f"seed must be a whole number from 0 to 2**62; got {self.seed}.")
        if isinstance(self.time_limit, float) and not self.time_limit > 0:
            raise MorrowError(f"time_limit must be a positive number of seconds; got {self.time_limit}.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise unknown("device", self.device, ["auto", "cpu", "cuda", "cuda:0"])

    def seconds(self, default: float | None = DEFAULT_SECONDS) -> float | None:
        if self.time_limit == "auto":
            return None if self.steps else default
        return None if self.time_limit is None or math.isinf(self.time_limit) else self.time_limit


@dataclass(frozen=True, kw_only=True)
class FitOptions(RunOptions):
    """What to forecast, beside how to train."""

    quantiles: tuple[float, ...] = _option(DECILES, "The quantiles to forecast. Default: 0.1, 0.2 … 0.9.")
    season: tuple[int, ...] | None = _option(
        None, "The steps in a season, or in several. Default: the calendar's, or detected if time is a count."
    )
    holidays: str | None = _option(None, "A country or region whose holidays matter, such as DE or AU-VIC.")
    logs: str | None = _option(None, "A folder for TensorBoard logs.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", quantile_levels(self.quantiles))
        if self.season is not None:
            given = self.season if isinstance(self.season, list | tuple) else [self.season]
            if not given:
                raise MorrowError("season is empty. Give a number of steps, or 1 for no season.")
            object.__setattr__(self, "season", [whole_number(plain(length)) for length in given])
        object.__setattr__(
            self, "logs", os.fspath(self.logs) if isinstance(self.logs, os.PathLike) else self.logs
        )
        super().__post_init__()


def at_least(name: str, value: Any, low: int) -> None:
    if value is not None and conform(name, value, int) < low:
        raise MorrowError(f"{name} must be at least {low}; got {value}.")


def at_most(name: str, value: int | None, high: int) -> None:
    if value is not None and value > high:
        raise MorrowError(f"{name} may be at most {high:,}; got {value:,}.")


def whole_number(given: Any) -> Any:
    """Text such as "7" as that number, and anything else as it is."""
    return int(given) if isinstance(given, str) and re.fullmatch(r"\s*[+-]?\d{1,99}\s*", given) else given


def plain(value: Any) -> Any:
    """NumPy's numbers, and arrays of them, as Python's. A float32 stays the decimal that it shows."""
    if not isinstance(value, np.generic | np.ndarray) or value.dtype.kind not in "biuf":
        return value
    return (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()


def split(given: Mapping[str, Any], *groups: type) -> list[Any]:
    """One instance of each group, from the keyword arguments that name its fields."""
    names = [[entry.name for entry in fields(group)] for group in groups]
    accepted = [name for own in names for name in own]
    for name in given:
        if name not in accepted:
            raise unknown("argument", name, accepted)
    return [
        group(**{name: plain(given[name]) for name in own if name in given})
        for group, own in zip(groups, names, strict=True)
    ]


def reading_and_fitting(given: Mapping[str, Any]) -> tuple[ReadOptions, FitOptions]:
    reading, fitting = split(given, ReadOptions, FitOptions)
    return reading, fitting


def takes(*groups: type) -> Callable[[_Verb], _Verb]:
    """Show the groups' fields in place of `**options`, for `help` and for notebooks."""

    def annotate(verb: _Verb) -> _Verb:
        signature = inspect.signature(verb)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(entry.name, inspect.Parameter.KEYWORD_ONLY, default=entry.default)
            for group in groups
            for entry in fields(group)
            if entry.name not in signature.parameters
        ]
        verb.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        return verb

    return annotate
