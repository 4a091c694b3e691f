"""`auto` and `best`: portfolios planned from the data's shape, which the engine fits and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from morrow._core import policy
from morrow._core.messages import MorrowError
from morrow._core.options import DEFAULT_SECONDS
from morrow._core.sampling import Sampler
from morrow.models._classical.arx import ARX
from morrow.models._classical.baselines import Naive, SeasonalNaive
from morrow.models._classical.ets import ETS
from morrow.models._classical.gp import GP
from morrow.models._classical.linear import Linear
from morrow.models._classical.structural import Structural
from morrow.models._classical.theta import Theta
from morrow.models._classical.trees import Trees
from morrow.models._contract import Candidate, Model, Portfolio, Task, Traits, option
from morrow.models._networks.lagnet import LagNet
from morrow.models._networks.patchtst import PatchTST
from morrow.models._networks.unist import UniST
from morrow.models._pretrained.chronos import REPOSITORY, Chronos2
from morrow.models._registry import resolve

_MOST_MEMBERS = 32


@dataclass(frozen=True, kw_only=True)
class Auto(Model):
    """An ensemble of the other models, weighted on rolling validation windows. It downloads nothing."""

    name: ClassVar[str] = "auto"
    _seconds: ClassVar[float] = DEFAULT_SECONDS

    members: Any = option(
        None, "Names or configured models; only they get weight. By default chosen from the data's shape."
    )

    def __post_init__(self) -> None:
        if self.members is None:
            return
        given = self.members if isinstance(self.members, list | tuple) else [self.members]
        members = tuple(dict.fromkeys(map(_member, given)))
        if not 1 <= len(members) <= _MOST_MEMBERS or any(member.traits.blend for member in members):
            raise MorrowError(
                f"{self.name}'s members must be 1 to {_MOST_MEMBERS} models, none of them a blend."
            )
        object.__setattr__(self, "members", members)

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        grouped = any(member.traits.scope == "group" for member in self._named())
        return Traits(
            cost="trained",
            reads=("known", "past", "static"),
            scope="group" if grouped else "series",
            blend=True,
            seconds=self._seconds,
        )

    def options(self) -> dict[str, Any]:
        members = self.members and [{"model": one.name, "options": one.options()} for one in self.members]
        return {"members": members} if members else {}

    def prepare(self) -> None:
        for member in self._named():
            member.prepare()

    def portfolio(self, task: Task) -> Portfolio:
        scarce, starts = _is_scarce(task), [one for one in task.members if one.model.traits.cost == "trained"]
        if self.members:
            waiting, candidates = list(starts), []
            for model in self.members:
                start = next((one for one in waiting if one.model.name == model.name), None)
                waiting = [one for one in waiting if one is not start]
                candidates.append(Candidate(model, init=start))
        else:
            candidates = [Candidate(model) for model in _closed_forms(task, scarce)]
            candidates += [Candidate(start.model, init=start) for start in starts] or _networks(task)
        candidates += [Candidate(model) for model in self._added()]
        return Portfolio(tuple(candidates), hedged=scarce, elastic=not (self.members or starts))

    def _added(self) -> tuple[Model, ...]:
        """The members that join whatever the data."""
        return ()

    def _named(self) -> tuple[Model, ...]:
        return (*(self.members or ()), *self._added())


@dataclass(frozen=True, kw_only=True)
class Best(Auto):
    """The most accurate: `auto` blended with `chronos-2`, in 180 s. It downloads about 480 MB once."""

    name: ClassVar[str] = "best"
    _seconds: ClassVar[float] = 180.0

    weights: str = option(REPOSITORY, "Chronos-2's: a name on the Hugging Face Hub, or a folder with a copy.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", Chronos2(weights=self.weights).weights)
        if self.weights != REPOSITORY and not self._added():
            raise MorrowError(f"{self.name}'s members hold a chronos-2. Give weights to that one instead.")

    def options(self) -> dict[str, Any]:
        return super().options() | ({"weights": self.weights} if self.weights != REPOSITORY else {})

    def _added(self) -> tuple[Model, ...]:
        given = any(member.name == Chronos2.name for member in self.members or ())
        return () if given else (Chronos2(weights=self.weights),)


def _member(given: Any) -> Model:
    """A model file holds each as its name and options."""
    if isinstance(given, Mapping) and given.keys() == {"model", "options"}:
        return resolve(given["model"], given["options"])
    return resolve(given)


def _is_scarce(task: Task) -> bool:
    """Whether there are few seasons to learn from, and few independent windows to judge by."""
    season = max(task.train.calendar.season, 7)
    evidence = task.validation.evidence if task.validation else 0
    return task.train.typical_length < policy.FEW_SEASONS * season and evidence < policy.LITTLE_EVIDENCE


def _closed_forms(task: Task, scarce: bool) -> list[Model]:
    """On a grid the trees' time is better spent on a network that sees the neighbours."""
    panel = task.train
    few = panel.items * panel.channels <= policy.MOST_REFITTED
    windows = Sampler(panel, task.horizon, task.horizon).count if task.validation else 0
    trees = few and windows >= policy.FEWEST_WINDOWS and panel.channels == panel.variables
    return [
        SeasonalNaive(),
        Naive(),
        Theta(),
        ETS(),
        *[Structural()] * few,
        Linear(),
        ARX(),
        *[GP()] * scarce,
        *[Trees()] * trees,
    ]


def _networks(task: Task) -> list[Candidate]:
    """Those to try, most promising first, each with its claim on the time."""
    panel = task.train
    if not task.validation or Sampler(panel, task.horizon, task.horizon).count < policy.FEWEST_WINDOWS:
        return []
    if panel.channels > panel.variables:
        plain = UniST(prompts="")  # the prompts take a third of the time, for little gain at this size
        return [
            Candidate(plain, 2),
            Candidate(LagNet(), 1),
            Candidate(replace(plain, days=21, weeks=10), 3.5),
        ]
    positive = np.mean(panel.first_negative >= panel.lengths[:, None]) > 0.5
    second = LagNet(bend=0.9 if positive else 0)
    if task.horizon <= policy.NEAR_TERM * panel.calendar.season:
        second = LagNet(periods=(1,))
    return [Candidate(LagNet(), 1), Candidate(second, 1), Candidate(PatchTST(), 0.4)]
