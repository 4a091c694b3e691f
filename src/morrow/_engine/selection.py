"""Fitting a portfolio's candidates, scoring them on the same validation windows, and weighting them."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from morrow._core import policy
from morrow._core.arrays import observed_mean, ratio
from morrow._core.forecast import DECILES, Forecast
from morrow._core.messages import MorrowError
from morrow._engine.forecaster import Ensemble, LeaderboardRow, blend
from morrow._engine.sampled import Sampled, prior_weight, trust_in
from morrow._scoring import LOSS_OF_A_WIDTH, Validation, quantile_loss
from morrow._training.run import Budget
from morrow.models import SeasonalNaive
from morrow.models._contract import Candidate, Model, Portfolio, Predictor, Task

YARDSTICK = SeasonalNaive()


@dataclass(frozen=True)
class Selection:
    """`forecast` is the ensemble's, of the windows in `validation`.

    Where a pretrained member has narrowed those to a sample, `others` is the rest's selection, on them all.
    """

    ensemble: Ensemble
    leaderboard: tuple[LeaderboardRow, ...]
    validation: Validation | None = None
    forecast: Forecast | None = None
    others: "Selection | None" = None


def select(model: Model, task: Task) -> Selection:
    """Seasonal naive is always scored, as a yardstick. It gets weight only if it is a candidate."""
    portfolio, trials, budget = model.portfolio(task), _Trials(task), task.run.budget
    if not model.traits.blend:
        if model.name != YARDSTICK.name:
            trials.run(Candidate(YARDSTICK), budget, eligible=False)
        share = policy.PRETRAINED_SHARE if model.traits.cost == "pretrained" else 1
        trials.run(portfolio.candidates[0], budget.share(share, trials.reserve))
        return trials.selection(model, trials.eligible.astype(float))

    closed_forms, trained, pretrained = (
        [one for one in portfolio.candidates if one.model.traits.cost == cost]
        for cost in ("closed-form", "trained", "pretrained")
    )
    # They are loaded first, so that a lack of their weights shows before the training and not after it.
    loaded = [one.model.fit(task) for one in pretrained]
    own = budget.share(1 - policy.PRETRAINED_SHARE) if pretrained else budget
    trials.run(Candidate(YARDSTICK), own, eligible=any(one.model == YARDSTICK for one in closed_forms))
    for one in closed_forms:
        if one.model != YARDSTICK:
            trials.attempt(one, own.share(policy.CLOSED_FORM_SHARE))
    _train(trials, trained, portfolio.elastic, own)
    if not pretrained and not trials.eligible.any():  # there must be a forecast, or the reason for none
        trials.absent = [row for row in trials.absent if row.model != portfolio.candidates[0].model.name]
        trials.run(portfolio.candidates[0], own)
    trials.drop_shocks()
    weights = _weights(trials, portfolio)
    others = trials.selection(model, weights) if loaded and weights.any() else None
    for k, predictor in enumerate(loaded):
        weights = _with_pretrained(trials, weights, predictor, budget.share(1 / (len(loaded) - k)))
    return replace(trials.selection(model, weights), others=others)


def score_alone(predictor: Predictor, task: Task) -> Selection:
    """The selection of a predictor that is already trained."""
    trials = _Trials(task)
    trials.score(predictor, task.run.budget)
    return trials.selection(predictor.model, np.ones(1))


@dataclass(frozen=True)
class _Trial:
    row: LeaderboardRow
    predictor: Predictor
    forecast: Forecast | None
    seconds: float
    eligible: bool


class _Trials:
    """The candidates so far. When one cannot afford all the windows, all are judged on those that it can."""

    def __init__(self, task: Task) -> None:
        self.task, self.validation, self.world = task, task.validation, task.run.world
        self.done: list[_Trial] = []
        self.absent: list[LeaderboardRow] = []
        self.allowance = max(policy.SCORING_SHARE * task.run.budget.remaining(), policy.SCORING_SECONDS)
        self.reserve = 0.0  # the longest that scoring has taken, to be set aside for the next

    @property
    def eligible(self) -> np.ndarray:
        return np.array([trial.eligible for trial in self.done])

    @property
    def losses(self) -> np.ndarray:
        return np.array([trial.row.loss for trial in self.done], float) + 1e-12

    def run(self, candidate: Candidate, budget: Budget, eligible: bool = True) -> _Trial:
        """Fit and score. Each trial of one model gets a seed of its own."""
        task, started, model = self.task, time.monotonic(), candidate.model
        name, earlier = self._label(model)
        run = replace(task.run, budget=budget, name=name, seed=task.run.seed + earlier)
        predictor = model.fit(
            replace(task, run=run, init=candidate.init, freeze=task.freeze if candidate.init else ())
        )
        return self.score(predictor, budget, time.monotonic() - started, eligible)

    def attempt(self, candidate: Candidate, budget: Budget) -> _Trial | None:
        """As `run`, but a failure or a lack of time becomes a note on the leaderboard."""
        if budget.remaining() <= 0:
            self.excuse(candidate)
            return None
        try:
            return self.run(candidate, budget)
        except (MorrowError, ArithmeticError, MemoryError, RuntimeError, ValueError) as error:
            if self.world.size > 1:
                raise  # the others may not have failed, and would wait for this one
            self.absent.append(LeaderboardRow(candidate.model.name, note=f"failed: {error}"))
            return None

    def excuse(self, candidate: Candidate) -> None:
        self.absent.append(LeaderboardRow(candidate.model.name, note="not tried: too little time was left"))

    def score(
        self, predictor: Predictor, budget: Budget, seconds: float = 0.0, eligible: bool = True
    ) -> _Trial:
        """`seconds` is how long its fit took."""
        name, forecast, loss, started = self._label(predictor.model)[0], None, None, time.monotonic()
        note = ""
        if self.validation and predictor.model.traits.cost == "pretrained":
            sampled = Sampled.of(predictor, self.validation, budget)
            predictor, forecast = sampled.predictor, sampled.forecast
            note = sampled.note(len(self.validation.windows))
            self._narrow(sampled.kept)
        elif self.validation:
            forecast = self._whole(predictor)
        if self.validation and forecast and not np.isfinite(loss := self.validation.loss(forecast)):
            raise MorrowError(f"{name} gave forecasts that are not finite. Look for extreme values.")
        scoring = self.world.largest(time.monotonic() - started)
        self.reserve, seconds = max(self.reserve, scoring), self.world.largest(seconds) + scoring
        row = LeaderboardRow(name, loss, note=note)
        self.done.append(_Trial(row, predictor, forecast, seconds, eligible))
        return self.done[-1]

    def selection(self, model: Model, weights: np.ndarray) -> Selection:
        weighted = list(zip(self.done, weights.tolist(), strict=True))
        rows = [replace(trial.row, weight=weight) for trial, weight in weighted]
        kept, shares = zip(*((trial, weight) for trial, weight in weighted if weight > 0), strict=True)
        ensemble = Ensemble(model, [trial.predictor for trial in kept], shares)
        forecast = blend([trial.forecast for trial in kept], shares) if self.validation else None
        return Selection(ensemble, (*rows, *self.absent), self.validation, forecast)

    def drop_shocks(self) -> None:
        """Keep only a few of the windows that no candidate came near, as when the level broke.

        They tell nothing of which is best, and would stretch every later interval to cover one such break.
        """
        forecasts = [trial.forecast.at(DECILES) for trial in self.done if trial.forecast]
        if not (self.validation and forecasts):
            return
        actual = self.validation.actual
        losses = [observed_mean(quantile_loss(actual, one.quantiles, one.levels), 1) for one in forecasts]
        widths = [np.ptp(one.quantiles, axis=2).mean(axis=1) for one in forecasts]
        best = int(np.argmin([observed_mean(loss / self.validation.scale, 0) for loss in losses]))
        expected = LOSS_OF_A_WIDTH * np.maximum(widths[best], np.median(widths, axis=0))
        surprise = ratio(np.min(losses, axis=0), expected, 0.0)
        shocks, count = int((surprise > policy.SHOCK).sum()), len(surprise)
        if (spare := min(shocks - int(policy.SHOCK_SHARE * count), 3 * count // 4)) > 0:
            self._narrow(np.sort(np.argsort(surprise, kind="stable")[:-spare]))

    def _label(self, model: Model) -> tuple[str, int]:
        earlier = sum(trial.predictor.model.name == model.name for trial in self.done)
        return f"{model.name}-{earlier + 1}" if earlier else model.name, earlier

    def _whole(self, predictor: Predictor) -> Forecast:
        assert self.validation
        size = int(self.world.least(self.validation.affordable(predictor, self.allowance)))
        if size < len(self.validation.windows):
            self._narrow(self.validation.sample(size, predictor.joint))
        return self.validation.forecast(predictor)

    def _narrow(self, kept: np.ndarray) -> None:
        assert self.validation
        self.validation = self.validation[kept]
        for k, trial in enumerate(self.done):
            forecast = trial.forecast and trial.forecast[kept]
            row = replace(trial.row, loss=self.validation.loss(forecast) if forecast else None)
            self.done[k] = replace(trial, row=row, forecast=forecast)


def _train(trials: _Trials, candidates: Sequence[Candidate], elastic: bool, budget: Budget) -> None:
    """Try each once. Those that stop early leave time to train the best again, from other seeds."""
    if elastic:
        affordable = int(min(budget.remaining() / policy.NETWORK_SECONDS, len(candidates)))
        for one in candidates[affordable:]:
            trials.excuse(one)
        candidates = candidates[:affordable]
    tried = []
    for k, one in enumerate(candidates):
        own = budget.share(one.claim / sum(later.claim for later in candidates[k:]), trials.reserve)
        # A starting model that cannot be tuned as asked is the user's to mend, not a candidate's failure.
        if trial := trials.run(one, own) if one.init else trials.attempt(one, own):
            tried.append((trial.row.loss or 0.0, trial.seconds, one))
    if not elastic or not tried or math.isinf(budget.remaining()):
        return
    tried.sort(key=lambda entry: entry[0])
    best = [entry for entry in tried if entry[0] <= policy.CLOSE_LOSS * tried[0][0]]
    for _, seconds, one in islice(cycle(best), policy.MOST_NETWORKS - len(tried)):
        if budget.remaining() - trials.reserve > 0.6 * seconds:
            trials.attempt(one, budget.share(1, trials.reserve))


def _weights(trials: _Trials, portfolio: Portfolio) -> np.ndarray:
    eligible, validation = trials.eligible, trials.validation
    weights = eligible / max(eligible.sum(), 1)
    if not validation or not eligible.any():
        return weights
    losses = trials.losses[eligible]
    forecasts = [trial.forecast for trial in trials.done if trial.eligible and trial.forecast]
    prior = (losses.min() / losses) ** _sharpness(validation)
    trust = validation.evidence / (validation.evidence + policy.WEIGHT_DOUBT)
    weights[eligible] = _rounded_off(_greedy_weights(forecasts, validation, prior, trust), trials)
    return _hedged(weights, trials, portfolio.hedged)


def _sharpness(validation: Validation) -> float:
    """The power of its loss that a prior weight falls with: the fewer windows, the more even."""
    return float(np.clip(policy.SHARPNESS * np.sqrt(validation.evidence), *policy.SHARPNESS_RANGE))


def _hedged(weights: np.ndarray, trials: _Trials, scarce: bool) -> np.ndarray:
    """Set weight aside for the models that take their pattern from each window.

    The others learn the past that they saw, and validation seldom holds the change that would show it, least
    of all on `scarce` data. There the hedge is large, but fades where the others win by more than such a
    change would explain, as they do when a covariate matters. A little always stays, for tracking to grow.
    """
    adaptive = trials.eligible & [trial.predictor.model.traits.adaptive for trial in trials.done]
    if not (trials.task.validation and adaptive.any()):
        return weights
    losses = trials.losses
    shares = adaptive * (losses[adaptive].min() / losses) ** _sharpness(trials.task.validation)
    share = policy.MOST_HEDGE * scarce * min(1, 1.2 * losses.min() / losses[adaptive].min()) ** 4
    share *= 1 - (trials.task.validation.evidence / policy.LITTLE_EVIDENCE) ** 2
    weights = _rounded_off((1 - share) * weights + share * shares / shares.sum(), trials)
    for reserve in np.argsort(-shares)[: min(1 + scarce, adaptive.sum())]:
        weights[reserve] = max(weights[reserve], policy.LEAST_HEDGE)
    return weights / weights.sum()


def _with_pretrained(
    trials: _Trials, weights: np.ndarray, predictor: Predictor, budget: Budget
) -> np.ndarray:
    """Weigh it against the blend of all the others."""
    trial = trials.score(predictor, budget)
    if not weights.any():
        return np.append(weights, 1.0)
    prior = prior_weight(trials.task.train)
    sides = np.array([1 - prior, prior])
    others = trials.selection(predictor.model, np.append(weights, 0)).forecast
    if trials.validation and others and trial.forecast:
        trust = trust_in(trials.validation)
        sides = _rounded_off(
            _greedy_weights([others, trial.forecast], trials.validation, sides, trust), trials
        )
    return np.append(sides[0] * weights, sides[1])


def _greedy_weights(
    forecasts: Sequence[Forecast], validation: Validation, prior: np.ndarray, trust: float
) -> np.ndarray:
    """Greedy selection with replacement, averaged over resamples, and with less `trust` nearer to `prior`.

    Whole stretches of time are resampled, since overlapping windows and neighbouring series err together.
    The newer a stretch, the more it counts.
    """
    rng = np.random.default_rng(0)
    forecasts = [forecast.at(DECILES) for forecast in forecasts]
    window, step = np.nonzero(np.isfinite(validation.actual))
    kept = rng.permutation(len(window))[: policy.WEIGHTING_VALUES]
    window, step = window[kept], step[kept]
    actual, scale = validation.actual[window, step], validation.scale[window]
    errors = np.stack(
        [actual - np.vstack([f.mean[window, step], f.quantiles[window, step, ::2].T]) for f in forecasts]
    )
    errors = (errors / scale).astype("f4")
    levels, stretch = np.array(DECILES[::2], "f4")[:, None], validation.stretches()[window]
    recency = 0.5 ** (policy.WEIGHT_HALVINGS * (1 - stretch / max(stretch.max(), 1)))
    usual = float(np.sqrt((errors[:, 0] ** 2).mean(axis=1).min())) + 1e-9

    def losses(blends: np.ndarray) -> np.ndarray:
        """[blends, values]: the quantiles' pinball loss, and Huber's loss of the mean."""
        mean, quantiles = np.abs(blends[:, 0]), blends[:, 1:]
        near = np.minimum(mean, policy.MEAN_OUTLIER * usual)
        pinball = (quantiles * levels - np.minimum(quantiles, 0)).sum(axis=1)
        return pinball + policy.MEAN_LOSS * near * (mean - near / 2) / usual

    picks = np.zeros(len(forecasts))
    for _ in range(policy.BAGS):
        emphasis = (recency * rng.exponential(size=stretch.max() + 1)[stretch]).astype("f4")
        total = np.zeros_like(errors[0])
        for count in range(1, policy.PICKS + 1):
            best = np.argmin(losses((total + errors) / count) @ emphasis)
            total += errors[best]
            picks[best] += 1
    return trust * picks / picks.sum() + (1 - trust) * prior / prior.sum()


def _rounded_off(weights: np.ndarray, trials: _Trials) -> np.ndarray:
    """Without the members that count for too little to be worth running."""
    weights = np.array([trials.world.largest(weight) for weight in weights])  # machines may round differently
    weights[weights < min(policy.LEAST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()
