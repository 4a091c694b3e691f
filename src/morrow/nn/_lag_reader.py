"""What LagNet reads from a window: simple corrections to a seasonal forecast, and features to weigh them by.

Nothing here is learned.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, pad

from morrow.nn._seasonal import Cycles, Tables, block_means, masked_mean


@dataclass(frozen=True, kw_only=True)
class WindowSizes:
    context: int
    horizon: int
    recent: int  # how many of the newest steps are compared with earlier cycles
    cycles: tuple[tuple[int, int], ...]  # (period, count), shortest period first
    covariate_context: int
    known: int
    past: int


class Reading(NamedTuple):
    """*Terms* are in the series' own scale, to be added to a forecast. *Features* are of order 1."""

    step_terms: Tensor  # [n, horizon, ·]
    window_terms: Tensor  # [n, ·]
    step_features: Tensor  # [n, horizon, ·]
    window_features: Tensor  # [n, ·]


def squash(values: Tensor) -> Tensor:
    """Close to the identity near 0, and a square root far out, so that a spike cannot swamp a layer."""
    return values * (1 + 0.5 * values.abs()).rsqrt()


class HistoryReader(Tables):
    """The same slot in earlier cycles, the level's recent shift against those cycles, and the trend.

    `widths` holds the last axis of each part of the Reading.
    """

    blocks: Tensor
    spans: Tensor
    distance: Tensor

    def __init__(self, sizes: WindowSizes) -> None:
        lengths = np.unique(np.minimum([1, 3, *(k * sizes.recent for k in (1, 3, 8))], sizes.context))
        age, ahead = np.arange(sizes.context)[::-1, None], np.arange(1, sizes.horizon + 1)
        # Older values speak if the newest are missing.
        faint = 1e-4 * 0.85 ** np.minimum(age, 28) * (age < 28)
        super().__init__(
            blocks=block_means(sizes.context, 32, 4.0),
            spans=np.maximum(age < lengths, faint),
            distance=np.stack([ahead / sizes.horizon, ahead**-0.5, np.exp(-4 * ahead / sizes.horizon)], 1),
        )
        cycles = [Cycles(*cycle, sizes.recent, sizes.horizon, sizes.context) for cycle in sizes.cycles]
        self.cycles, self.periods = nn.ModuleList(cycles), [period for period, _ in sizes.cycles]
        shifts = sum(c.shift_count for c in cycles) + len(lengths) + 1
        summary = (
            sum(c.residual_count + c.kinds for c in cycles) + self.blocks.shape[1] + 2 * len(lengths) + 2
        )
        kinds = sum(c.kinds for c in cycles)
        self.widths = (kinds + len(cycles), shifts, kinds + 2 * len(cycles) + 4, shifts + summary)

    def forward(self, values: Tensor, seen: Tensor) -> tuple[Tensor, Reading]:
        """From [n, context], 0 where unseen: the seasonal forecast [n, horizon, 1], and the reading."""
        lag, horizon = self.periods[0], len(self.distance)
        levels = masked_mean(values, seen, self.spans)
        last, level = levels[:, :1], levels[:, max(levels.shape[1] - 3, 0), None]
        echoes = [cycles(values, seen, level) for cycles in self.cycles]
        base = echoes[0].ahead[..., :1]  # the first average is over a few cycles
        swing = (values.square().sum(1, True) / seen.sum(1, True).clamp(min=1)).sqrt() + 0.1

        terms, scatters, summaries = [last[..., None] - base], [], []
        for period, echo in zip(self.periods, echoes, strict=True):
            usual, reach = echo.ahead[..., -2:-1], min(horizon, lag if period > lag else 4) // 2
            blurred = avg_pool1d(usual.mT, 2 * reach + 1, 1, reach, count_include_pad=False).mT
            terms += [echo.ahead[..., int(period == lag) :] - base, blurred - usual]
            scatters.append((echo.scatter + 0.1).log())
            summaries += [squash(echo.residuals), (echo.misses + 0.05).log(), echo.coverage]
        step_terms = torch.cat(terms, -1)
        distance = self.distance.expand(values.shape[0], -1, -1)
        height = (base - level[..., None]) / swing[..., None]

        (roughness, _), (unrest, drift) = (self._changes(values, seen, k) for k in (1, lag))
        trend = drift * min(max(horizon / lag, 1), 8)
        window_terms = torch.cat([*(echo.shifts for echo in echoes), levels[:, 1:] - last, last, trend], 1)
        outline = masked_mean(values, seen, self.blocks) / swing
        sizes = (torch.cat([roughness, unrest, swing], 1) + 0.05).log()
        return base, Reading(
            step_terms,
            window_terms,
            torch.cat([squash(step_terms), *scatters, height, distance], -1),
            torch.cat([squash(window_terms), *summaries, outline, sizes, seen.mean(1, True)], 1),
        )

    def _changes(self, values: Tensor, seen: Tensor, lag: int) -> tuple[Tensor, Tensor]:
        """Changes over `lag` steps: their mean size in each recent span, and their mean in the longest."""
        paired = seen[:, lag:] * seen[:, :-lag]
        change, spans = (values[:, lag:] - values[:, :-lag]) * paired, self.spans[lag:]
        return masked_mean(change.abs(), paired, spans), masked_mean(change, paired, spans[:, -1:])


class KnownReader(Tables):
    """How the known covariates differ from their own earlier cycles, and what that did within this window.

    The effect is regressed afresh in each window, so it may differ between series and drift over the years.
    """

    echoes: Tensor
    blocks: Tensor

    def __init__(self, sizes: WindowSizes) -> None:
        before, lag, steps = sizes.covariate_context, sizes.cycles[0][0], np.arange(sizes.horizon)
        longer = max(period for period, _ in sizes.cycles[:2] if period <= before)
        lines = [before - lag * (1 + k) + steps % lag for k in range(min(before // lag, 7))]
        recent = min(sizes.recent, before)
        super().__init__(
            echoes=np.stack([*lines, before - longer + steps % longer]),
            blocks=block_means(recent + sizes.horizon, 8),
        )
        self.before, self.lag, self.smoothing = before, lag, min(max(3, recent // 6), before)
        self.widths = (8 * sizes.known, 0, 8 * sizes.known, (2 + self.blocks.shape[1]) * sizes.known)

    def forward(self, known: Tensor, values: Tensor, seen: Tensor) -> Reading:
        """`known` is [n, covariates, covariate_context + horizon], with NaN for what is missing."""
        before, lag, present = self.before, self.lag, ~known.isnan()
        known = torch.where(present, known, 0.0)
        centre = known[..., :before].sum(-1, True) / present[..., :before].sum(-1, True).clamp(min=1)
        known = torch.where(present, known, centre)
        future, echoes = known[..., before:], known[..., self.echoes]
        changes = [future - echoes[:, :, 0], future - echoes[:, :, :-1].mean(2), future - echoes[:, :, -1]]
        shift = (known[..., before - 1, None] - known[..., before - 1 - lag, None]).expand_as(future)
        smooth = avg_pool1d(known[..., before - self.smoothing + 1 :], self.smoothing, 1)
        coming = pad(future, (0, 1), mode="replicate")[..., 1:] - future

        values, seen = values[:, None, -before:], seen[:, None, -before:]
        moved = (known[..., lag:before] - known[..., : before - lag]) * seen[..., lag:] * seen[..., :-lag]
        variance = moved.square().mean(-1, True) + 0.01
        slope = (moved * (values[..., lag:] - values[..., :-lag])).mean(-1, True) / variance
        effects = [slope * change for change in (*changes, shift)]
        unusual = squash((future - centre) * (variance + 0.1).rsqrt())
        outline = (known[..., -len(self.blocks) :] - centre) @ self.blocks
        return Reading(
            torch.cat([*effects, *changes, shift], 1).mT,
            values[:, 0, :0],
            torch.cat([future, unusual, smooth, 2 * coming, *changes, squash(effects[1])], 1).mT,
            torch.cat([centre, squash(slope), outline], -1).flatten(1),
        )
