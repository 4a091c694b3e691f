"""Which other series move with each one: other variables, covariates, cells or ids."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from morrow._core.arrays import filled
from morrow._core.panel import Panel
from morrow.models._imputation_gaps import aligned

_PEERS = 8
_GROUP = 2048  # peers are sought among this many series that are stored together
_SAMPLED_VALUES = 2_000_000
_MOST_TICKS = 4000
_SIGNIFICANCE = 4.0  # standard errors; among many series, weaker correlations turn up by chance
_FEWEST_CYCLES = 4


@dataclass(frozen=True, eq=False)
class Peers:
    """
    Attributes:
        panel: Each series' departures from its seasonal profile.
        members: [series, 1 + peers]; each series, and then its peers.
        covariance: [series, 1 + peers, 1 + peers], of their changes; 0 for a place that no peer earned.
    """

    panel: Panel
    members: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, panel: Panel, lag: int) -> Self:
        """Series are compared by their changes over `lag` steps, about the distance across a gap."""
        panel, count = _without_profile(panel), panel.items * panel.channels
        groups = np.array_split(np.arange(count), -(-count // _GROUP))
        members, covariance = zip(*(_closest(panel, group, lag) for group in groups), strict=True)
        return cls(panel, np.concatenate(members), np.concatenate(covariance))

    def weights(self, series: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The regression on the peers that are `present` [n, peers], and the share that it explains [n]."""
        covariance = self.covariance[series]
        among = covariance[:, 1:, 1:] * (present[:, None] & present[..., None])
        towards = covariance[:, 0, 1:] * present
        ridge = np.eye(present.shape[1]) * (0.02 * among + 1e-9)
        weights = np.linalg.solve(among + ridge, towards[..., None])[..., 0]
        return weights, (weights * towards).sum(axis=1) / (covariance[:, 0, 0] + 1e-9)


def _without_profile(panel: Panel) -> Panel:
    longest = int(panel.lengths.max())
    season = max((s for s in panel.calendar.seasons if s * _FEWEST_CYCLES <= longest), default=1)
    item = np.repeat(np.arange(panel.items), np.diff(panel.offsets))
    slots = item * season + (np.arange(len(item)) - panel.offsets[item]) % season
    index = (slots[:, None] * panel.channels + np.arange(panel.channels)).ravel()
    values = panel.targets.ravel()
    profile = np.bincount(index, filled(values)) / np.maximum(np.bincount(index, np.isfinite(values)), 1)
    return replace(panel, targets=(values - profile.astype("f4")[index]).reshape(panel.targets.shape))


def _closest(panel: Panel, group: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    item = group // panel.channels
    span = int(panel.ends[item].max() - panel.starts[item].min())
    lags = 1 + np.random.default_rng(0).choice(
        span, min(span, _MOST_TICKS, _SAMPLED_VALUES // len(group)), False
    )
    changes = (aligned(panel, group, lags) - aligned(panel, group, lags + lag)).astype("f4")
    counts = np.maximum(np.isfinite(changes).sum(axis=1), 1)
    changes = filled(changes) / np.sqrt(counts, dtype="f4")[:, None]
    covariance = changes @ changes.T
    size = np.sqrt(covariance.diagonal()) + 1e-9
    strength = np.abs(covariance) / np.outer(size, size) * np.sqrt(np.minimum.outer(counts, counts))
    np.fill_diagonal(strength, np.inf)
    order = np.argsort(-strength, axis=1)[:, : 1 + _PEERS]
    earned = np.take_along_axis(strength, order, axis=1) > _SIGNIFICANCE
    chosen = covariance[order[:, None], order[..., None]] * (earned[:, None] & earned[..., None])
    return group[order], chosen
