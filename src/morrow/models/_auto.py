"""`auto`: plan a portfolio from the data's shape, fit it within the budget, and weight it."""

import math
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import ClassVar

import numpy as np

from morrow._core.panel import Panel
from morrow._core.sampling import Sampler
from morrow.models._chronos import Chronos2
from morrow.models._classical.arx import ARX
from morrow.models._classical.baselines import Naive, SeasonalNaive
from morrow.models._classical.gp import GP
from morrow.models._classical.linear import Linear
from morrow.models._classical.theta import Theta
from morrow.models._contest import Contest, Verdict
from morrow.models._contract import Model, Predictor, Task, Traits
from morrow.models._ensemble import choose_weights, rounded_off, starting_members
from morrow.models._networks.lagnet import LagNet
from morrow.models._networks.patchtst import PatchTST
from morrow.models._networks.unist import UniST

_FEWEST_WINDOWS = 150  # with fewer to learn from, a network cannot beat the closed forms
_FEW_SEASONS, _LITTLE_EVIDENCE = 100, 16
_MOST_HEDGE = 0.6
_LEAST_SECONDS = 3.0  # loading torch and a first few steps
_MOST_NETWORKS = 7
_CLOSE = 1.04
_CHRONOS_SHARE = 0.3
_CHRONOS_DOUBT = 60.0


@dataclass(frozen=True, kw_only=True)
class Auto(Model):
    """An ensemble of the other models, weighted on rolling validation windows. It downloads nothing."""

    name: ClassVar[str] = "auto"
    traits: ClassVar[Traits] = Traits(cost="trained", reads=("known", "past", "static"), blend=True)

    def fit(self, task: Task) -> Predictor:
        return self._compete(task).ensemble

    def _compete(self, task: Task) -> Verdict:
        contest = _portfolio(task)
        return contest.verdict(self, _weights(contest))


@dataclass(frozen=True, kw_only=True)
class AutoChronos2(Auto):
    """`auto` blended with `chronos-2`: evenly, unless the validation windows clearly favour one."""

    name: ClassVar[str] = "auto+chronos-2"

    def _compete(self, task: Task) -> Verdict:
        budget = task.run.budget
        Chronos2().fit(task)  # a lack of the extra or the weights should show before the training, not after
        contest = _portfolio(replace(task, run=replace(task.run, budget=budget.share(1 - _CHRONOS_SHARE))))
        weights = _weights(contest)
        chronos, shares = (
            contest.enter(Chronos2(), budget.share(_CHRONOS_SHARE / (1 - _CHRONOS_SHARE) + 0.2)),
            np.full(2, 0.5),
        )
        ours = contest.verdict(self, np.append(weights, 0)).forecast
        if contest.validation and ours and chronos.forecast:
            shares = choose_weights([ours, chronos.forecast], contest.validation, shares, _CHRONOS_DOUBT)
        return contest.verdict(self, np.append(shares[0] * weights, shares[1]))


def _portfolio(task: Task) -> Contest:
    contest, budget = Contest(task), task.run.budget
    contest.enter(SeasonalNaive(), budget)
    for model in (Naive(), Theta(), Linear(), ARX(), *[GP()] * _is_scarce(task)):
        contest.attempt(model, budget.share(0.3))
    if networks := [member for member in starting_members(task) if member.model.traits.cost == "trained"]:
        for k, member in enumerate(networks):
            contest.attempt(member.model, budget.share(1 / (len(networks) - k)), member)
    elif task.validation and Sampler(task.train, task.horizon, task.horizon).count >= _FEWEST_WINDOWS:
        _train_networks(contest)
    return contest


def _is_scarce(task: Task) -> bool:
    """Whether there are few seasons to learn from, and few independent windows to judge by."""
    season = max(task.train.calendar.season, 7)
    evidence = task.validation.evidence if task.validation else 0
    return task.train.typical_length < _FEW_SEASONS * season and evidence < _LITTLE_EVIDENCE


def _weights(contest: Contest) -> np.ndarray:
    """With scarce data, hedge with the models that take their pattern from each window.

    The others learn the few seasons that they saw, and so short a validation seldom holds the change that
    would show it. The hedge fades where they win by more than such a change would explain.
    """
    weights, task = contest.weigh(), contest.task
    adaptive = np.array([isinstance(entry.predictor.model, GP | Theta) for entry in contest.entries])
    if not (task.validation and _is_scarce(task) and adaptive.any()):
        return weights
    losses = np.array([entry.standing.loss for entry in contest.entries], float) + 1e-12
    shares = adaptive * (losses[adaptive].min() / losses) ** 4
    share = _MOST_HEDGE * min(1, 1.5 * losses.min() / losses[adaptive].min()) ** 2
    share *= 1 - (task.validation.evidence / _LITTLE_EVIDENCE) ** 2
    return rounded_off((1 - share) * weights + share * shares / shares.sum())


def _train_networks(contest: Contest) -> None:
    """Try each kind once. Those that stop early leave time to train the best again, from other seeds."""
    budget, plan = contest.task.run.budget, _plan(contest.task.train)
    affordable = int(min(budget.remaining() / _LEAST_SECONDS, len(plan)))
    for model, _ in plan[affordable:]:
        contest.excuse(model)
    tried = []
    for k, (model, claim) in enumerate(plan[:affordable]):
        share = claim / sum(later for _, later in plan[k:affordable])
        if entry := contest.attempt(model, budget.share(share, contest.reserve)):
            tried.append((entry.standing.loss or 0.0, entry.seconds, model))
    if not tried or math.isinf(budget.remaining()):
        return
    tried.sort(key=lambda trial: trial[0])
    best = [trial for trial in tried if trial[0] <= _CLOSE * tried[0][0]]
    for _, seconds, model in islice(cycle(best), _MOST_NETWORKS - len(tried)):
        if budget.remaining() - contest.reserve > 0.6 * seconds:
            contest.attempt(model, budget.share(1, contest.reserve))


def _plan(panel: Panel) -> list[tuple[Model, float]]:
    """The networks to try, most promising first, each with its claim on the time."""
    if panel.channels > panel.variables:
        plain = UniST(prompts="")  # the prompts take a third of the time, for little gain at this size
        return [(plain, 2), (LagNet(), 1), (replace(plain, days=21, weeks=10), 3.5)]
    positive = np.mean(panel.first_negative >= panel.lengths[:, None]) > 0.5
    return [(LagNet(), 1), (LagNet(bend=0.9 if positive else 0), 1), (PatchTST(), 0.4)]
