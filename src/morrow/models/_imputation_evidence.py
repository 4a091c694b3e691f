"""Simple estimates of a missing value, and signs of how far each can be trusted. Nothing here is learned.

Each estimate is a *bridge* across the gap, plus the *surprise* of some *witnesses*: how far they stray from
their own bridge across the same gap. A witness is the series itself whole seasons away, or another series
at the same time.
"""

from typing import NamedTuple

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.panel import Panel
from morrow.models._imputation_gaps import Holes, values_at
from morrow.models._imputation_peers import Peers

_DEPTHS = np.array([0, 1, 2, 3, 5, 8, 12, 18])  # the steps beyond each edge of a gap that are read
_EDGES = (np.array([1e-4, 0.6, 0.95]) ** np.arange(len(_DEPTHS))[:, None]).astype("f4")  # sharp to broad
_CYCLES = (7, 3)  # of the shorter season and of the longer, on each side


class Evidence(NamedTuple):
    """`guess` [n] needs no training. `terms` [n, ·] may correct it, and `signs` [n, ·] say how far."""

    guess: np.ndarray
    terms: np.ndarray
    signs: np.ndarray


def weigh(panel: Panel, peers: Peers, holes: Holes) -> Evidence:
    """`panel` is standardised. Nothing is read from within a hole's own gap."""
    steps = np.concatenate([-holes.before[:, None] - _DEPTHS, holes.after[:, None] + _DEPTHS], axis=1)
    own = values_at(panel, holes.item[:, None], holes.channel[:, None], holes.row[:, None] + steps)
    own[~holes.bounded.repeat(len(_DEPTHS), axis=1)] = np.nan
    share = (holes.before / (holes.before + holes.after)).astype("f4")[:, None]
    steps = np.concatenate([np.zeros((len(holes), 1), np.int64), steps], axis=1)

    shifts, tastes = _cycles(panel, holes)
    offsets = shifts[..., None] + steps[:, None]
    item, channel, row = (x[:, None, None] for x in (holes.item, holes.channel, holes.row))
    echoes = values_at(panel, item, channel, row + offsets)
    echoes[(offsets > -holes.before[:, None, None]) & (offsets < holes.after[:, None, None])] = np.nan
    surprises = _surprises(echoes, own, share)
    nearest = slice(None, None, len(_DEPTHS))  # a sharp bridge compares only if it stands on the same steps
    surprises[(np.isnan(echoes[..., 1:]) & np.isfinite(own[:, None]))[..., nearest].any(axis=2), 0] = np.nan
    differences = own[:, None] - echoes[..., 1:]
    misfits = filled(observed_mean(np.abs(differences - observed_mean(differences, 2, True)), 2), 3.0)
    weights = np.concatenate([tastes + 0 * misfits[:, None], (misfits[:, None] + 0.01) ** -3], axis=1)
    weights = weights * np.isfinite(surprises[:, None, :, 1])
    support = weights.sum(axis=2, keepdims=True)
    weights = weights / np.maximum(support, 1e-9)
    pooled = weights @ filled(surprises) / np.maximum(weights @ np.isfinite(surprises), 1e-9)

    bridges = filled(_bridges(own, share))
    scatter = (weights[:, :1] @ filled(np.abs(surprises - pooled[:, :1])))[:, 0]
    bend = pooled[:, 0, :1]
    guess = bridges[:, :1] + bend**3 / (bend**2 + scatter[:, :1] ** 2 + 1e-12)  # as far as the seasons agree
    estimates = np.concatenate([bridges[:, None], bridges[:, None] + pooled], axis=1).reshape(len(own), -1)
    left, right = _edges(own - (weights[:, :1] @ filled(echoes[..., 1:], own[:, None]))[:, 0])
    company, explained = _from_peers(peers, holes, steps, own, share)
    terms = np.concatenate([estimates - guess, filled(right - left), company], axis=1)

    roughness = filled(observed_mean(np.abs(np.diff(own.reshape(len(own), 2, -1)[..., :3])), 2))
    sizes = np.concatenate([scatter, roughness, (weights @ misfits[..., None])[..., 0]], axis=1)
    size = np.abs(terms).mean(axis=1, keepdims=True) + 1e-3
    distances = np.stack([holes.before, holes.after, np.minimum(holes.before, holes.after)], axis=1)
    signs = [
        np.arcsinh(terms / size),
        np.log(sizes / size + 0.05),
        np.log(size) / 2,
        np.log(distances) / 2,
        1 / distances,
        2 * share - 1,
        np.isnan(left[:, :1]),
        np.isnan(right[:, :1]),
        np.log1p(support[:, :-1, 0]),
        2 * explained[:, None],
        np.arcsinh(guess),
    ]
    return Evidence(guess[:, 0].astype("f4"), terms.astype("f4"), np.concatenate(signs, axis=1, dtype="f4"))


def _cycles(panel: Panel, holes: Holes) -> tuple[np.ndarray, np.ndarray]:
    """The nearest shifts by whole seasons that clear the gap, [n, witnesses], and weights [3, witnesses].

    The weights pool all the witnesses, the nearest of them, and those of the longer season.
    """
    seasons, width = (*panel.calendar.seasons, 0, 0)[:2], (holes.before + holes.after)[:, None]
    shifts, tastes = [], []
    for longer, (season, count) in enumerate(zip(seasons, _CYCLES, strict=True)):
        rank = np.arange(count if season else 1 - longer)  # with no season, one witness that saw nothing
        distance = (-(-width // max(season, 1)) + rank) * season
        shifts += [-distance, distance]
        tastes += 2 * [np.stack([0.85**rank, (1 - longer) * 0.3**rank, longer * 0.8**rank])]
    return np.concatenate(shifts, axis=1), np.concatenate(tastes, axis=1, dtype="f4")


def _from_peers(
    peers: Peers, holes: Holes, steps: np.ndarray, own: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The surprise that the peers' own suggest, [n, bridges], and the share that they explain, [n]."""
    panel, series = peers.panel, holes.item * peers.panel.channels + holes.channel
    item, channel = np.divmod(peers.members[series, 1:, None], panel.channels)
    lead = panel.starts[holes.item, None, None] - panel.starts[item]
    values = values_at(panel, item, channel, lead + (holes.row[:, None] + steps)[:, None])
    surprises = _surprises(values, own, share)
    really_there = np.isfinite(values_at(panel, item, channel, lead + holes.real_row[:, None, None]))
    weights, explained = peers.weights(series, really_there[..., 0] & np.isfinite(surprises[..., 0]))
    return (weights[:, None] @ filled(surprises))[:, 0], explained


def _surprises(witnesses: np.ndarray, own: np.ndarray, share: np.ndarray) -> np.ndarray:
    """From [n, witnesses, 1 + edge values] to [n, witnesses, bridges]. They get the edges that `own` has."""
    return witnesses[..., :1] - _bridges(witnesses[..., 1:] + 0 * own[:, None], share[:, None])


def _bridges(values: np.ndarray, share: np.ndarray) -> np.ndarray:
    """[..., 4]: straight lines between sharp, middling and broad means of the edges; and the series' mean."""
    left, right = _edges(values)
    lines = (1 - share) * filled(left, right) + share * filled(right, left)
    return np.concatenate([lines, np.zeros_like(lines[..., :1])], axis=-1)


def _edges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each side's means, [..., 3]; NaN for a side with no value."""
    sides = values.reshape(-1, len(_DEPTHS))
    mass = np.isfinite(sides).astype("f4") @ _EDGES
    means = (filled(sides) @ _EDGES / np.where(mass > 0, mass, np.nan)).reshape(*values.shape[:-1], 2, 3)
    return means[..., 0, :], means[..., 1, :]
