"""The signs of an incident, and how surprising each is beside all that a series has shown before.

No distribution is assumed. A sign is ranked among its own earlier peaks, and past the highest few of those
its tail is extrapolated. So a series that is often wild must be wilder to raise an alarm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, filled, picked, ratio
from morrow._core.forecast import normal_scores

# Each sign, with what is added to its surprise. That allows for trying them all, and for the chance that
# it means an incident. These and the rest were chosen on the simulated series of benchmarks/incidents.py.
_SIGNS = (
    ("spike", -0.65), ("new level", -1.1), ("new level", -1.1), ("more spread", -1.1),
    ("less spread", -0.8), ("stuck", -1.2),
)  # fmt: skip
KINDS = (*(name for name, _ in _SIGNS), "extreme")
_CALM = KINDS.index("less spread")  # from here on, the signs of too little movement
_MEMORY = 20_000  # rows
_PRIOR = normal_scores(0.5 + (np.arange(24) + 0.5) / 48)  # stands in for a past that is too short
_PEAKS, _LONGEST_STRETCH = 48, 32
_TOP, _KNOTS = 12, 10
_TRUST = 6  # peaks' worth of belief in a tail's measured scale
_LEAST_SCALE = 0.25  # a normal's tail has about this
_WINSOR = 4.0  # median excesses; a larger one counts as this much, so that one incident cannot hide the next
_GRADE = 0.5  # evidence that builds over many rows is news each time that it has grown by this
_ALARMING = 3.0  # past this score, a sign adds only a share of its surprise, and an echo less
_SIGN_SHARE, _ECHO_SHARE, _ECHO_ROWS = 0.25, 0.1, 100
_NOTABLE = 2.0  # a sign's surprise adds to a row's prominence from here
_UNREMARKABLE, _PER_TENFOLD = 1.85, 3.0  # the score of no prominence, and its rise
_PEAK_GRADE, _PEAK_ROWS = 1.5, 64  # within so many rows, prominence scores again only in a higher grade


def signs(actual: np.ndarray, error: np.ndarray, innovation: np.ndarray) -> np.ndarray:
    """[series, signs, rows], each about the size of a standard normal's absolute value.

    `error` and `innovation` are normal scores under the forecast as it was made, and as it was corrected.
    """
    error, tame = filled(error).clip(-4, 4), filled(innovation).clip(-3, 3)
    jitter = np.abs(np.diff(tame, prepend=0)) / np.sqrt(2)  # a calm shows in it, however biased the forecast
    steps = np.arange(actual.shape[1])
    changed = np.diff(actual, axis=1, prepend=np.nan) != 0
    unchanged = steps - np.maximum.accumulate(np.where(changed, steps, 0), axis=1)
    found = [  # the constants are each term's mean and deviation, on normal scores
        np.abs(innovation),
        np.abs(_evidence(error, 8)),
        np.abs(_evidence(error, 32)),
        _evidence((np.abs(tame) - 0.8) / 0.6 * np.isfinite(innovation), 16),
        _evidence(-(np.log(jitter + 0.1) + 0.36) / 0.75 * np.isfinite(innovation), 32),
        _LEAST_SCALE * unchanged,
    ]
    return np.where(np.isfinite(innovation)[:, None], np.stack(found, axis=1).clip(0, 1e9), np.nan)


def _evidence(terms: np.ndarray, span: int) -> np.ndarray:
    """Their sum, fading over about `span` rows. Of independent standard terms it is standard too."""
    from scipy.signal import lfilter  # not above, since every command would wait a second for it

    fade = 1 - 2 / (span + 1)
    return np.asarray(lfilter([np.sqrt(1 - fade**2)], [1, -fade], terms))


@dataclass(frozen=True)
class Tail:
    """Maps a sign to its surprise: minus the common logarithm of how often a row peaks that high.

    Past the last knot, a power of the sign is taken to be exponential, with doubt about its scale.

    Attributes:
        sizes, surprises: [n, knots], rising; the map is linear between them.
        power, scale: [n, 1]; above 1 for a light tail, and the mean excess over the last knot in those terms.
        count: [n, 1]; how many peaks' worth of evidence that has.
    """

    sizes: np.ndarray
    surprises: np.ndarray
    power: np.ndarray
    scale: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, past: np.ndarray) -> "Tail":
        """`past` is [n, rows]. A stretch of rows gives one peak, so a long incident counts as few."""
        stretch = int(np.clip(past.shape[1] // _PEAKS, 1, _LONGEST_STRETCH))
        peaks = -np.sort(-np.fmax.reduceat(past, np.arange(0, past.shape[1], stretch), axis=1), axis=1)
        rows, known = (np.isfinite(values).sum(axis=1, keepdims=True) for values in (past, peaks))
        top = np.clip(known // 3, 1, _TOP)
        ranks = (top * (np.maximum(known - 1, 1) / top) ** np.linspace(1, 0, _KNOTS)).round().astype(int)
        sizes = np.pad(filled(picked(peaks, np.minimum(ranks, known - 1))), [(0, 0), (1, 0)])
        surprises = np.pad(np.log10((rows + 1) / (ranks + 1)).clip(0), [(0, 0), (1, 0)])

        edge = sizes[:, -1:]
        excess = np.where(np.arange(_TOP) < top, peaks[:, :_TOP] - edge, 0.0)
        excess = filled(np.minimum(excess, _WINSOR * (picked(excess, top // 2) + _LEAST_SCALE)))
        reach = np.maximum(excess.sum(axis=1, keepdims=True) / top, _LEAST_SCALE) / np.maximum(edge, 1)
        power = np.clip(4.4 - 14 * reach, 0.2, 2.6)  # a normal's reach is about 0.14, and t(3)'s 0.35
        scale = _raised(excess, edge, power).sum(axis=1, keepdims=True) / top
        return cls(sizes, surprises, power, np.maximum(scale, _LEAST_SCALE), top + _TRUST)

    def surprise(self, signs: np.ndarray) -> np.ndarray:
        edge = self.sizes[:, -1:]
        beyond = _raised((signs - edge).clip(0, None), edge, self.power) / (self.scale * self.count)
        return _interpolated(signs, self.sizes, self.surprises) + self.count * np.log10(1 + beyond)

    def sign(self, surprise: float) -> np.ndarray:
        """[n, 1]: the inverse."""
        beyond = 10 ** ((surprise - self.surprises[:, -1:]).clip(0, None) / self.count) - 1
        within = _interpolated(np.full_like(self.scale, surprise), self.surprises, self.sizes)
        unit = np.maximum(self.sizes[:, -1:], 1)
        return within + unit * (
            (1 + self.power * beyond * self.scale * self.count / unit) ** (1 / self.power) - 1
        )


def _raised(excess: np.ndarray, edge: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Box and Cox's transformation, which leaves a small excess as it is."""
    unit = np.maximum(edge, 1)
    return np.asarray(unit * ((1 + excess / unit) ** power - 1) / power)


def _interpolated(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Row by row. Where several knots are equal, the first counts."""
    above = (x[..., None] > xs[:, None]).sum(axis=-1).clip(1, xs.shape[1] - 1)
    x0, x1, y0, y1 = (picked(line, above - back) for line in (xs, ys) for back in (1, 0))
    return np.asarray(y0 + (y1 - y0) * ratio(x - x0, x1 - x0, 1.0 * (x > x1)).clip(0, 1))


def scored(signs: np.ndarray, prominence: np.ndarray, start: int, least: float) -> tuple[np.ndarray, ...]:
    """For the rows from `start`, [series, rows]: the score, its kind, and the spike that scores `least`."""
    (series, kinds, rows), odds = signs.shape, np.array([odds for _, odds in _SIGNS])
    flat = np.hstack([np.broadcast_to(_PRIOR, (series * kinds, len(_PRIOR))), signs.reshape(-1, rows)])
    surprise, limit = np.zeros((series * kinds, rows)), np.zeros((series, rows))
    for first, stop in [*_spells(max(start - _ECHO_ROWS, 0), start), *_spells(start, rows)]:
        now = first + len(_PRIOR)
        tail = Tail.of(flat[:, max(now - _MEMORY, min(first // 4, len(_PRIOR))) : now])
        surprise[:, first:stop] = tail.surprise(flat[:, now : now + stop - first])
        limit[:, first:stop] = tail.sign(_scaled_past_alarm(least, 1 / _SIGN_SHARE) - odds[0])[::kinds]
    surprise = filled(surprise).reshape(signs.shape)
    peak, lead = _peak(prominence, surprise)
    surprise[:, 1:] *= _newly_reached(surprise[:, 1:] // _GRADE, _LONGEST_STRETCH)
    # Real series break their habits far more often than any tail suggests, so only prominence scores high.
    surprise = _scaled_past_alarm(surprise + odds[:, None], _SIGN_SHARE)
    own = surprise.max(axis=1)
    kind = np.where(own > least, surprise.argmax(axis=1), lead)
    score = np.maximum(_without_echoes(own), peak)
    return score[:, start:], kind[:, start:], limit[:, start:]


def _peak(prominence: np.ndarray, surprise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The score and the kind of what shows in a plot, a flat stretch too. It is more if it also surprises."""
    notable = (surprise - _NOTABLE).clip(0)
    calm = notable[:, _CALM:].max(axis=1) / 2
    size = (1 + np.hypot(prominence, calm)) * np.sqrt(1 + notable.max(axis=1))
    score = _UNREMARKABLE + _PER_TENFOLD * np.log10(size)
    kind = np.where(prominence > calm, KINDS.index("extreme"), surprise.argmax(axis=1))
    return score * _newly_reached(np.ceil((score - _NOTABLE) / _PEAK_GRADE), _PEAK_ROWS), kind


def _scaled_past_alarm(score: Array, factor: float) -> Array:
    return score + (factor - 1) * np.maximum(score - _ALARMING, 0)


def _newly_reached(grades: np.ndarray, rows: int) -> np.ndarray:
    return np.asarray(grades > _highest_before(grades, rows))


def _spells(start: int, rows: int) -> Iterator[tuple[int, int]]:
    """Runs of rows that are judged by one past. They lengthen with it."""
    while start < rows:
        stop = start + int(np.clip(start // 20, 8, 500))
        yield start, min(stop, rows)
        start = stop


def _without_echoes(score: np.ndarray) -> np.ndarray:
    """What is no worse than something just before it is an alarm too, but a far smaller surprise."""
    repeated = np.minimum(score, _highest_before(score, _ECHO_ROWS))
    return np.asarray(score - (1 - _ECHO_SHARE) * (repeated - _ALARMING).clip(0, None))


def _highest_before(values: np.ndarray, rows: int) -> np.ndarray:
    from scipy.ndimage import maximum_filter1d

    before, rows = (
        np.concatenate([0 * values[..., :1], values[..., :-1]], axis=-1),
        min(rows, values.shape[-1]),
    )
    return np.asarray(maximum_filter1d(before, rows, origin=(rows - 1) // 2, mode="nearest"))
