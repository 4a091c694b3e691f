"""LagNet: a small network that decides how much to trust each of many simple forecasts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, pad

from morrow._core.forecast import DECILES, normal_scores
from morrow.models._lagnet import HP
from morrow.nn._dropout import Dropout
from morrow.nn._seasonal import Cycles, block_means, constant, masked_mean

_MARK_WIDTH = 4
_STEP_WIDTH = 8


@dataclass(frozen=True, kw_only=True)
class LagNetSizes:
    context: int
    horizon: int
    recent: int
    cycles: tuple[tuple[int, int], ...]  # (period, count), shortest period first
    covariate_context: int
    known: int
    past: int
    static: int
    tables: tuple[int, ...]  # the rows of each calendar table
    waves: int
    width: int
    dropout: float


def squash(values: Tensor) -> Tensor:
    """Close to the identity near 0, and a square root far out, so that a spike cannot swamp a layer."""
    return values * (1 + 0.5 * values.abs()).rsqrt()


class KnownEffects(nn.Module):
    """Known covariates as features of each step, and as effects regressed within the window."""

    echoes: Tensor
    blocks: Tensor

    def __init__(self, sizes: LagNetSizes) -> None:
        super().__init__()
        self.before, self.lag = sizes.covariate_context, sizes.cycles[0][0]
        steps = np.arange(sizes.horizon)
        count = min(self.before // self.lag, 7)
        periods = [self.lag] + [period for period, _ in sizes.cycles[1:2] if period <= self.before]
        lines = [self.before - self.lag * (1 + k) + steps % self.lag for k in range(count)]
        lines.append(self.before - periods[-1] + steps % periods[-1])
        self.register_buffer("echoes", constant(np.stack(lines)), persistent=False)
        self.recent, self.smoothing = (
            min(sizes.recent, self.before),
            min(max(3, sizes.recent // 6), self.before),
        )
        blocks = block_means(self.recent + sizes.horizon, 8)
        self.register_buffer("blocks", constant(blocks), persistent=False)
        self.step_features, self.terms = 7 * sizes.known, 4 * sizes.known
        self.window_features = (2 + blocks.shape[1]) * sizes.known

    def forward(self, known: Tensor, values: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [n, known, before + horizon]: features and terms [n, horizon, ·], and the window's features."""
        before, lag, present = self.before, self.lag, ~known.isnan()
        known = torch.where(present, known, 0.0)
        centre = known[..., :before].sum(-1, True) / present[..., :before].sum(-1, True).clamp(min=1)
        known = torch.where(present, known, centre)
        future, echoes = known[..., before:], known[..., self.echoes]
        changes = [future - echoes[:, :, 0], future - echoes[:, :, :-1].mean(2), future - echoes[:, :, -1]]
        level = (known[..., before - 1 : before] - known[..., before - 1 - lag : before - lag]).expand_as(
            future
        )
        smooth = avg_pool1d(known[..., before - self.smoothing + 1 :], self.smoothing, 1)
        ahead = pad(future, (0, 1), mode="replicate")[..., 1:]

        values, seen = values[:, None, -before:], seen[:, None, -before:]
        moved = (known[..., lag:before] - known[..., : before - lag]) * seen[..., lag:] * seen[..., :-lag]
        covariance = (moved * (values[..., lag:] - values[..., :-lag])).mean(-1, True)
        slope = covariance / (moved.square().mean(-1, True) + 0.01)
        effects = [slope * change for change in (*changes, level)]

        features = torch.cat(
            [
                future,
                smooth,
                2 * (ahead - future),
                *changes,
                squash(effects[1]),
            ],
            1,
        )
        summary = torch.cat(
            [centre, squash(slope), (known[..., before - self.recent :] - centre) @ self.blocks], -1
        )
        return features.transpose(1, 2), torch.cat(effects, 1).transpose(1, 2), summary.flatten(1)


class LagNetwork(nn.Module):
    """The forecast is a sum of *terms*, each a simple correction in the series' own scale, times a gate.

    The terms are the same slot in earlier cycles, the recent shift of level against those cycles, trends,
    and the covariates' effects. A perceptron reads the window, a second reads each step ahead, and together
    they set the gates and the spread. The terms carry the size of things, so the network need not learn it.
    """

    blocks: Tensor
    spans: Tensor
    past_blocks: Tensor
    distance: Tensor
    scores: Tensor

    def __init__(self, sizes: LagNetSizes) -> None:
        super().__init__()
        self.sizes, width, horizon = sizes, sizes.width, sizes.horizon
        self.cycles = nn.ModuleList(
            Cycles(period, count, sizes.recent, horizon, sizes.context) for period, count in sizes.cycles
        )
        self.known = KnownEffects(sizes) if sizes.known else None
        lengths = np.unique(
            np.minimum([1, 3, sizes.recent, 3 * sizes.recent, 8 * sizes.recent], sizes.context)
        )
        age, ahead = np.arange(sizes.context)[::-1, None], np.arange(1, horizon + 1)
        fixed = {
            "blocks": block_means(sizes.context, 32, 4.0),
            "spans": np.maximum(age < lengths, 1e-4 * 0.85 ** np.minimum(age, 28) * (age < 28)),
            "past_blocks": block_means(sizes.covariate_context, 8, 4.0),
            "distance": np.stack([ahead / horizon, ahead**-0.5, np.exp(-4 * ahead / horizon)], 1),
            "scores": np.concatenate([[0], 0.8 * normal_scores(DECILES)]),
        }
        for name, values in fixed.items():
            self.register_buffer(name, constant(values), persistent=False)

        cycles: list[Cycles] = list(self.cycles)  # type: ignore[arg-type]
        step_terms = sum(c.kinds + 1 for c in cycles) + (self.known.terms if self.known else 0)
        window_terms = sum(c.shift_count for c in cycles) + len(lengths) + 1
        step_features = (
            sum(c.kinds + 2 for c in cycles) + 2 + 3 + sizes.waves + _MARK_WIDTH * len(sizes.tables)
        )
        window_features = window_terms + fixed["blocks"].shape[1] + 2 * len(lengths) + 3
        window_features += sum(c.residual_count + c.kinds for c in cycles) + sizes.static
        window_features += (
            sizes.past * fixed["past_blocks"].shape[1] + sizes.waves + _MARK_WIDTH * len(sizes.tables)
        )
        if self.known:
            step_features += self.known.step_features
            window_features += self.known.window_features
        self.term_counts = [step_terms, window_terms, len(fixed["scores"]), 1]
        self.register_buffer("table_starts", constant(np.cumsum([0, *sizes.tables])[:-1]), persistent=False)

        self.calendar = nn.Embedding(sum(sizes.tables) + 1, _MARK_WIDTH)
        self.encoder = nn.Sequential(
            Dropout(HP.get("idrop", 0)), nn.Linear(window_features, HP.get("ew", 128)), nn.ReLU(), Dropout(sizes.dropout),
            nn.Linear(HP.get("ew", 128), HP.get("ew", 128)), nn.ReLU(), Dropout(sizes.dropout),
        )  # fmt: skip
        self.knots = min(horizon, 24)
        self.register_buffer(
            "ramps",
            constant(
                np.stack(
                    [
                        np.interp(np.arange(horizon), np.linspace(0, horizon - 1, self.knots), row)
                        for row in np.eye(self.knots)
                    ],
                    1,
                )
            ),
            persistent=False,
        )
        self.bridge = nn.Linear(HP.get("ew", 128), 2 * width + self.knots * _STEP_WIDTH)
        self.drop = Dropout(HP.get("sdrop", 0))
        self.entry = nn.Linear(step_features + _STEP_WIDTH, width)
        self.hidden = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True))
        self.head = nn.Linear(width, sum(self.term_counts))
        for parameter in (self.calendar.weight, self.head.weight, self.head.bias):
            nn.init.zeros_(parameter)

    def forward(
        self,
        history: Tensor,
        bend: Tensor,
        marks: Tensor,
        waves: Tensor,
        known: Tensor,
        past: Tensor,
        static: Tensor,
    ) -> Tensor:
        """Returns [n, horizon, 1 + deciles]. NaN marks what is missing.

        Args:
            history: [n, context], centred, in units of a typical change.
            bend: [n, 2]. The first, b, puts the window on the scale log(1 + b·x) / b, where growth and seasons
                that multiply become ones that add. The second is the size of a change against the level.
            marks: [n, horizon, tables], whole numbers.
            waves: [n, horizon, waves].
            known: [n, covariate_context + horizon, known].
            past: [n, covariate_context, past].
            static: [n, static].
        """
        curvature = bend[:, :1]
        with torch.no_grad(), torch.autocast(history.device.type, enabled=False):
            base, step_terms, window_terms, steps, window = self._read(history, bend, known, past)
        dates = torch.cat([self.calendar(marks + self.table_starts).flatten(2), waves], -1)
        summary = self.encoder(torch.cat([window, dates[:, 0] * HP.get("wdates", 0), static.nan_to_num()], 1))
        width = self.sizes.width
        gain, shift, path = self.bridge(summary).split([width, width, self.knots * _STEP_WIDTH], 1)
        gain, shift, path = gain * HP.get("gain", 1), shift * HP.get("shift", 1), path * HP.get("path", 1)
        path = self.ramps @ path.view(-1, self.knots, _STEP_WIDTH)
        state = self.entry(torch.cat([steps, dates, path], -1))
        state = self.drop(torch.addcmul(shift[:, None], state, 1 + gain[:, None]).relu_())
        step_gates, window_gates, offsets, spread = (
            self.head(state + self.hidden(state)).float().split(self.term_counts, -1)
        )
        centre = (step_gates * step_terms).sum(-1, True) + (window_gates * window_terms[:, None]).sum(
            -1, True
        )
        bent = base + 0.3 * centre + (self.scores + offsets) * spread.clamp(-8, 5).exp()
        return _unbend(bent, curvature[..., None])

    def _read(self, history: Tensor, bend: Tensor, known: Tensor, past: Tensor) -> tuple[Tensor, ...]:
        """The starting forecast, the terms by step and by window, and the features by step and by window."""
        sizes, present = self.sizes, ~history.isnan()
        values, seen = _bend(torch.where(present, history, 0.0), bend[:, :1]), present.float()
        levels = masked_mean(values, seen, self.spans)
        level = levels[:, -3:-2] if levels.shape[1] > 2 else levels[:, :1]
        echoes = [cycles(values, seen, level) for cycles in self.cycles]
        first = echoes[0]
        base = first.ahead[..., min(1, first.ahead.shape[-1] - 1), None]

        lag = sizes.cycles[0][0]
        paired = seen[:, lag:] * seen[:, :-lag]
        change = (values[:, lag:] - values[:, :-lag]) * paired
        stepped = seen[:, 1:] * seen[:, :-1]
        roughness = masked_mean((values[:, 1:] - values[:, :-1]).abs() * stepped, stepped, self.spans[1:])
        unrest = masked_mean(change.abs(), paired, self.spans[lag:])
        drift = masked_mean(change, paired, self.spans[lag:, -1:]) * min(max(sizes.horizon / lag, 1), 8)
        swing = (values.square().sum(1, True) / seen.sum(1, True).clamp(min=1)).sqrt() + 0.1

        step_terms, steps, window = [], [], []
        for cycles, echo in zip(self.cycles, echoes, strict=True):
            gaps = echo.ahead - base
            usual = echo.ahead[..., -2:-1]
            reach = min(sizes.horizon, lag if cycles.period > lag else 4) // 2
            blurred = avg_pool1d(
                usual.transpose(1, 2), 2 * reach + 1, 1, reach, count_include_pad=False
            ).transpose(1, 2)
            step_terms += [gaps, blurred - usual]
            steps += [squash(gaps), squash(blurred - usual), (echo.scatter + 0.1).log()]
            window += [squash(echo.residuals), (echo.misses + 0.05).log(), echo.coverage]
        towards = levels[:, :1, None] - base
        step_terms[0] = torch.cat([step_terms[0][..., :1], towards, step_terms[0][..., 2:]], -1)
        steps += [
            squash(towards),
            (base - level[..., None]) / swing[..., None],
            self.distance.expand(len(values), -1, -1),
        ]
        window_terms = torch.cat(
            [*(echo.shifts for echo in echoes), levels[:, 1:] - levels[:, :1], levels[:, :1], drift], 1
        )
        window += [
            squash(window_terms),
            masked_mean(values, seen, self.blocks) / swing,
            (torch.cat([roughness, unrest, swing], 1) + 0.05).log(),
            bend[:, 1:],
            seen.mean(1, True),
        ]
        if self.known:
            features, effects, summary = self.known(known.transpose(1, 2), values, seen)
            steps, step_terms, window = [*steps, features], [*step_terms, effects], [*window, summary]
        if sizes.past:
            past = past.transpose(1, 2)
            window.append(
                masked_mean(past.nan_to_num(), (~past.isnan()).float(), self.past_blocks).flatten(1)
            )
        return base, torch.cat(step_terms, -1), window_terms, torch.cat(steps, -1), torch.cat(window, 1)


def _bend(values: Tensor, curvature: Tensor) -> Tensor:
    safe = curvature.clamp(min=1e-2)
    return torch.where(curvature >= 1e-2, (1 + safe * values).clamp(min=0.01).log() / safe, values)


def _unbend(values: Tensor, curvature: Tensor) -> Tensor:
    safe = curvature.clamp(min=1e-2)
    return torch.where(curvature >= 1e-2, ((safe * values).clamp(max=8).exp() - 1) / safe, values)
