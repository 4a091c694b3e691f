"""The effect of known covariates, by a Bayesian ridge regression inside each window.

The level and the season are first removed from both sides (Frisch–Waugh). The regression is then run twice:
on changes over a few steps, which suits a wandering level, and on departures from the mean of a long block,
which suits slow or noisy covariates. The network weighs the two.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, relu

from morrow._core.arrays import solve_columns
from morrow.models._instant.smoothing import in_cycles, recency, weighted_mean

_LONGEST = 1536  # steps of history; on validation, half as many lost 1 %, and 2,208 gained 0.1 %
_MOST_EXPANDED = 16  # covariates; more get one linear term each, since the cost grows as the terms squared
_NUMBER_PRIORS = (1.0, 0.1, 0.1, 0.1, 0.05, 0.05)  # variances of each one's terms, in their order
_FLAG_PRIORS = (4.0, 0.2, 0.1)


class CovariateEffect(NamedTuple):
    """Three of [n, steps + horizon], and `evidence` [n, 3] on how well the covariates explain the history.

    `contrast` leads from `effect`, the mean of the two estimates, to either. `error` is a standard error.
    """

    effect: Tensor
    contrast: Tensor
    error: Tensor
    evidence: Tensor


class _Fit(NamedTuple):
    """[n, terms, 1], [n, terms, terms], and three of [n, 1]."""

    coefficients: Tensor
    covariance: Tensor
    variance: Tensor
    explained: Tensor
    complexity: Tensor


def regress(values: Tensor, seen: Tensor, numbers: Tensor, flags: Tensor, period: int) -> CovariateEffect:
    """`values` and `seen` are [n, steps]; `numbers` and `flags` are [n, steps + horizon, covariates]."""
    steps = values.shape[1]
    is_expanded = numbers.shape[2] + flags.shape[2] <= _MOST_EXPANDED
    terms = _terms(numbers.mT, flags.mT, seen, is_expanded)
    depth = None if is_expanded else 1
    priors = [_NUMBER_PRIORS[:depth]] * numbers.shape[2] + [_FLAG_PRIORS[:depth]] * flags.shape[2]
    prior = values.new_tensor([variance for own in priors for variance in own])
    owner = values.new_tensor([covariate for covariate, own in enumerate(priors) for _ in own])
    siblings = (owner[:, None] == owner).to(values)

    table = torch.cat([terms[..., :steps], values[:, None]], dim=1)[..., -_LONGEST:]
    weights = seen[:, None, -_LONGEST:]
    lag = min(max(period // 8, 1), 48)
    pairs = weights[..., lag:] * weights[..., :-lag]
    changes = _without_season(table[..., lag:] - table[..., :-lag], pairs, period)
    block = period * (8 if period >= 24 else -(-48 // period))
    blocks = in_cycles(table, block)
    departures = blocks - weighted_mean(blocks, in_cycles(weights, block))
    departures = _without_season(departures.flatten(2)[..., -table.shape[2] :], weights, period)

    unit = weighted_mean(departures[:, -1].square(), weights[:, 0]) + 1e-6
    fast = _ridge(changes, pairs, unit * prior, siblings, None)
    slow = _ridge(departures, weights, unit * prior, siblings, fast.variance)
    estimates = torch.cat([slow.coefficients + fast.coefficients, slow.coefficients - fast.coefficients], 2)
    effect, contrast = (estimates.mT @ terms / 2).unbind(1)
    error = ((slow.covariance @ terms) * terms).sum(1).clamp(0).sqrt()
    evidence = torch.cat([fast.explained, slow.explained, slow.complexity], dim=1)
    return CovariateEffect(effect, contrast, error, evidence)


def _terms(numbers: Tensor, flags: Tensor, seen: Tensor, is_expanded: bool) -> Tensor:
    """[n, terms, steps + horizon], centred on the history. Numbers are standardised."""
    steps = seen.shape[1]
    seen = seen[:, None] * recency(seen, _LONGEST)
    z = _centred(numbers, seen)
    spread = weighted_mean(z[..., :steps].square(), seen.double()).sqrt()
    size = weighted_mean(numbers[..., :steps].nan_to_num().abs(), seen.double())
    z = (z / torch.where(spread > 1e-9 * size, spread, torch.inf)).clamp(-6, 6).float()
    kinds = [(z, _expand_numbers), (_centred(flags, seen).float(), _expand_flags)]
    terms = torch.cat([expand(x) if is_expanded else x for x, expand in kinds if x.shape[1]], dim=1)
    return terms - weighted_mean(terms[..., :steps], seen)


def _expand_numbers(z: Tensor) -> Tensor:
    """Each number, its bends at 0, 1 and −1, its last value, and the mean of the four before that."""
    last, *earlier = (pad(z, (lag, 0))[..., :-lag] for lag in range(1, 6))
    terms = [z, z.abs(), relu(z - 1), relu(-z - 1), last, torch.stack(earlier).mean(0)]
    return torch.stack(terms, dim=2).flatten(1, 2)


def _expand_flags(on: Tensor) -> Tensor:
    """Each flag, and its values one step before and one after."""
    return torch.stack([on, pad(on, (1, 0))[..., :-1], pad(on, (0, 1))[..., 1:]], 2).flatten(1, 2)


def _centred(columns: Tensor, weights: Tensor) -> Tensor:
    """Less the history's mean, which also stands in for a missing value."""
    past = columns[..., : weights.shape[2]]
    return (columns - weighted_mean(past.nan_to_num(), weights.to(past) * ~past.isnan())).nan_to_num()


def _without_season(table: Tensor, weights: Tensor, period: int) -> Tensor:
    cycles = in_cycles(table, period)
    weight = in_cycles(weights, period)
    count = weight.sum(2, keepdim=True)
    means = (cycles * weight).sum(2, keepdim=True) * ((count > 2) / count.clamp(1))
    return (cycles - means).flatten(2)[..., -table.shape[2] :]


def _ridge(table: Tensor, seen: Tensor, prior: Tensor, siblings: Tensor, change: Tensor | None) -> _Fit:
    """The regression of the last row of `table` [n, terms + 1, steps] on the others.

    Each round weighs down the outliers of the last, and gives each covariate a prior as wide as its effect
    was (automatic relevance determination). `change` is the variance of the residuals' changes, from which
    their autocorrelation follows, and so the sample's effective size.
    """
    base = seen * recency(table, _LONGEST)
    residual = table[:, -1:]
    weights = base
    shares = prior / (prior @ siblings)
    complexity = torch.zeros_like(prior[:, :1])
    for round_number in range(3):
        if round_number == 1:
            weights = base / (1 + (residual / (5 * weighted_mean(residual.abs(), base) + 1e-6)).square())
        if round_number < 2:
            gram = (table * weights) @ table.mT
        count = weights.sum(2) + 1e-3
        variance = weighted_mean(residual.square(), weights)[:, 0] / (1 - complexity).clamp(0.2) + 1e-6
        inflation = 1 if change is None else (4 * variance / change - 1).clamp(1, 5)
        noise = (variance * inflation)[..., None].double()
        identity = torch.eye(prior.shape[1]).to(noise).expand(prior.shape[0], -1, -1)
        covariance = solve_columns(gram[:, :-1, :-1] / noise + identity / prior[:, None], identity)
        coefficients = (covariance @ (gram[:, :-1, -1:] / noise)).float()
        residual = table[:, -1:] - coefficients.mT @ table[:, :-1]
        complexity = ((covariance * gram[:, :-1, :-1] / noise).sum(2).sum(1, keepdim=True) / count).float()
        squares = coefficients[..., 0].square()
        prior = 0.5 * squares + shares * (squares @ siblings) + 0.1 * prior
    explained = 1 - variance * count / (gram[:, -1, -1:] + 1e-6 * count)
    return _Fit(coefficients, covariance.float(), variance, explained.clamp(-1, 1), complexity.clamp(0, 1))
