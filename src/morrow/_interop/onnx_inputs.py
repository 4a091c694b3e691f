"""Which inputs an exported model takes, in which shapes, and how the file describes them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from morrow._core.calendar import FIELDS
from morrow._core.panel import Panel
from morrow._interop.onnx_windows import traced_windows
from morrow.models._forecaster import Forecaster

_MEANINGS = {
    "history": "The last values in their own units, oldest first. NaN where missing or not yet begun.",
    "known": "Covariates for the history's steps and then for the steps ahead. NaN where missing.",
    "past": "Covariates for the history's steps. NaN where missing.",
    "static": "Covariates that are constant within a series. NaN where missing.",
    "clock": "The wall clock at the history's steps and then at the steps ahead. Monday is 0; ISO weeks.",
    "never_negative": "Whether the series has never been below zero, which then holds of its forecast too.",
}
_TYPES = {"clock": torch.int64, "never_negative": torch.bool}


@dataclass(frozen=True)
class Inputs:
    """`names` are the graph's inputs. Those with a time axis begin `context` steps before the origin."""

    panel: Panel
    context: int
    horizon: int
    names: tuple[str, ...] = ()

    @classmethod
    def asked_by(cls, forecaster: Forecaster, panel: Panel) -> Self:
        """Found by a forecast from nothing."""
        blank, reach = cls(panel, forecaster.context, forecaster.horizon), dict[str, int]()

        def note(name: str, steps: np.ndarray) -> Tensor:
            reach[name] = max(reach.get(name, 0), -int(steps.min()))
            return torch.zeros(
                1, len(steps), blank._sites(name), len(blank._columns(name)), dtype=_type(name)
            )

        with torch.no_grad():
            for member in forecaster.ensemble.members:
                member.predict(traced_windows(panel, note))
        needed = {name for name in reach if blank._columns(name)}
        for role in ("known", "past", "static"):
            if not any(getattr(member.shape, role).width for member in forecaster.ensemble.members):
                needed.discard(role)
        if not panel.calendar.dated:
            needed.discard("clock")
        signed = _signed(panel)
        if (signed.any(axis=0) & ~signed.all(axis=0)).any():  # then a history does not show which kind it is
            needed.add("never_negative")
        return cls(panel, max(reach.values()), blank.horizon, tuple(x for x in _MEANINGS if x in needed))

    def examples(self, batch: int) -> list[Tensor]:
        return [torch.zeros(batch, *self._axes(name).values(), dtype=_type(name)) for name in self.names]

    def read(self, given: dict[str, Tensor], name: str, steps: np.ndarray) -> Tensor:
        """[batch, steps, sites or 1, columns], from the graph's inputs."""
        history, inner = given["history"], (self._sites(name), len(self._columns(name)))
        if name == "never_negative" and name not in given:
            unsigned = torch.tensor(~_signed(self.panel).any(axis=0))
            return (unsigned & ((history < 0).sum(1).flatten(1) == 0)).reshape(-1, 1, *inner)
        if name not in given:  # asked for, but of no effect
            return history.new_zeros((history.shape[0], len(steps), *inner), dtype=_type(name))
        if "steps" not in self._axes(name):
            return given[name].reshape(-1, 1, *inner)
        block = given[name].reshape(-1, given[name].shape[1], *inner)
        return block.index_select(1, torch.tensor(self.context + steps))

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "meaning": _MEANINGS[name],
                "dtype": str(_type(name)).removeprefix("torch."),
                "axes": ["batch", *self._axes(name)],
                "shape": [None, *self._axes(name).values()],
                "columns": self._columns(name),
            }
            for name in self.names
        }

    def _axes(self, name: str) -> dict[str, int]:
        """Those after the batch."""
        whole = self.context + self.horizon
        steps = {"history": self.context, "past": self.context, "known": whole, "clock": whole}
        axes = {"steps": steps[name]} if name in steps else {}
        if self.panel.grid and (self._sites(name) > 1 or name in ("history", "never_negative")):
            axes |= dict(zip(("height", "width"), self.panel.grid, strict=True))
        return axes | {"columns": len(self._columns(name))}

    def _columns(self, name: str) -> tuple[str, ...]:
        return FIELDS if name == "clock" else getattr(self.panel.schema, _role(name))

    def _sites(self, name: str) -> int:
        return 1 if name == "clock" else int(getattr(self.panel, _role(name)).shape[1])


def _role(name: str) -> str:
    return "targets" if name in ("history", "never_negative") else name


def _type(name: str) -> torch.dtype:
    return _TYPES.get(name, torch.float64)


def _signed(panel: Panel) -> np.ndarray:
    """[items, channels]: whether each series of the fitted data has been below zero."""
    return panel.first_negative < panel.lengths[:, None]
