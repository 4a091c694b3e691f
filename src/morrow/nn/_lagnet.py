"""LagNet: a small network that decides how much to trust each of many simple forecasts."""

import numpy as np
import torch
from torch import Tensor, nn

from morrow._core.forecast import DECILES, normal_scores
from morrow.nn._dropout import Dropout
from morrow.nn._lag_reader import HistoryReader, KnownReader, Reading, WindowSizes
from morrow.nn._seasonal import Tables, block_means, masked_mean

_MARK_WIDTH = 4
_PATH_WIDTH = 8
_KNOTS = 24
_RESTRAINT = 0.3  # on what a window's summary may change, since few distinct windows teach it
_LEAST_BEND = 0.01


class LagNetwork(Tables):
    """A seasonal forecast plus a sum of *terms*, each a simple correction, times a learned gate.

    One perceptron sums up the window, a second reads each step ahead, and together they set the gates and the
    spread. The terms carry the size of things, so the network need not learn it, and it starts out as a
    sensible forecaster.

    Args:
        tables: The rows of each calendar field's table.
        waves: How many real-valued calendar features there are.
    """

    ramps: Tensor
    past_blocks: Tensor
    table_starts: Tensor
    scores: Tensor

    def __init__(
        self, sizes: WindowSizes, static: int, tables: list[int], waves: int, width: int, dropout: float
    ) -> None:
        knots = np.linspace(0, sizes.horizon - 1, min(sizes.horizon, _KNOTS))
        super().__init__(
            ramps=np.stack(
                [np.interp(np.arange(sizes.horizon), knots, row) for row in np.eye(len(knots))], 1
            ),
            past_blocks=block_means(sizes.covariate_context, 8, 4.0),
            table_starts=np.cumsum([0, *tables])[:-1],
            scores=np.concatenate([[0], 0.8 * normal_scores(DECILES)]),
        )
        self.history = HistoryReader(sizes)
        self.known = KnownReader(sizes) if sizes.known else None
        widths = np.sum([reader.widths for reader in (self.history, self.known) if reader], axis=0).tolist()
        step_features = widths[2] + _MARK_WIDTH * len(tables) + waves + _PATH_WIDTH
        window_features = widths[3] + sizes.past * self.past_blocks.shape[1] + static + 1
        self.bridge_widths = [width, width, len(knots) * _PATH_WIDTH]
        self.head_widths = [widths[0], widths[1], len(self.scores), 1]

        self.calendar = nn.Embedding(sum(tables) + 1, _MARK_WIDTH)
        self.encoder = nn.Sequential(
            Dropout(0.4 * dropout),
            nn.Linear(window_features, width), nn.ReLU(), Dropout(dropout),
            nn.Linear(width, width), nn.ReLU(), Dropout(dropout),
            nn.Linear(width, sum(self.bridge_widths)),
        )  # fmt: skip
        self.decoder = nn.ModuleList([nn.Linear(step_features, width), nn.Linear(width, width)])
        self.head = nn.Linear(width, sum(self.head_widths))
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
        constants: Tensor,
    ) -> Tensor:
        """Returns [n, horizon, 1 + deciles]. NaN marks what is missing.

        Args:
            history: [n, context], centred, in units of a typical change.
            bend: [n, 1]. With a bend b the network works on log(1 + b·x) / b, where growth and seasons that
                multiply become ones that add. Outputs are bent back before the loss, so the mean is a mean.
            marks: [n, horizon, tables], whole numbers.
            waves: [n, horizon, waves].
            known: [n, covariate_context + horizon, known].
            past: [n, covariate_context, past].
            constants: [n, static + 1].
        """
        with torch.no_grad(), torch.autocast(history.device.type, enabled=False):
            base, reading = self._read(history, bend, known, past)
        summary = self.encoder(torch.cat([reading.window_features, constants], 1))
        gain, shift, path = summary.split(self.bridge_widths, 1)
        path = self.ramps @ (_RESTRAINT * path).unflatten(1, (-1, _PATH_WIDTH))
        dates = self.calendar(marks + self.table_starts).flatten(2)
        state = self.decoder[0](torch.cat([reading.step_features, dates, waves, path], -1))
        state = torch.addcmul(shift[:, None], state, 1 + _RESTRAINT * gain[:, None]).relu_()
        state = state + self.decoder[1](state).relu_()
        step_gates, window_gates, offsets, spread = self.head(state).float().split(self.head_widths, -1)
        correction = (step_gates * reading.step_terms).sum(-1, True)
        correction = correction + (window_gates * reading.window_terms[:, None]).sum(-1, True)
        bent = base + _RESTRAINT * correction + (self.scores + offsets) * spread.clamp(-8, 5).exp()
        safe = bend[..., None].clamp(min=_LEAST_BEND)
        return torch.where(bend[..., None] < _LEAST_BEND, bent, ((safe * bent).clamp(max=8).exp() - 1) / safe)

    def _read(self, history: Tensor, bend: Tensor, known: Tensor, past: Tensor) -> tuple[Tensor, Reading]:
        present, safe = ~history.isnan(), bend.clamp(min=_LEAST_BEND)
        values, seen = torch.where(present, history, 0.0), present.float()
        values = torch.where(bend < _LEAST_BEND, values, (1 + safe * values).clamp(min=0.01).log() / safe)
        base, reading = self.history(values, seen)
        if self.known:
            pairs = zip(reading, self.known(known.mT, values, seen), strict=True)
            reading = Reading(*(torch.cat(pair, -1) for pair in pairs))
        if past.shape[-1]:
            outline = masked_mean(past.mT.nan_to_num(), (~past.mT.isnan()).float(), self.past_blocks)
            features = torch.cat([reading.window_features, outline.flatten(1)], 1)
            reading = reading._replace(window_features=features)
        return base, reading
