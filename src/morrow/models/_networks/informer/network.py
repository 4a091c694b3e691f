"""The encoder-decoder, fitted to the model contract: windows or frames in, a mean and deciles out."""

import torch
from torch import Tensor, nn

from morrow._core.calendar import FIELDS
from morrow.models._networks import OUTPUTS
from morrow.models._networks.paper_predictor import (
    by_site,
    covariate_features,
    initial_outputs,
    laid_out_like,
)
from morrow.nn._embedding import centred, mark_fields
from morrow.nn._informer import EncoderDecoder, EncoderDecoderConfig


class EncoderDecoderModule(nn.Module):
    def __init__(self, config: EncoderDecoderConfig, label: int, *, point_only: bool) -> None:
        super().__init__()
        self.label, self.point_only = label, point_only
        self.fields = mark_fields(config.freq, config.calendar) if config.freq else ()
        self.real_marks = config.calendar == "timeF"
        self.body = EncoderDecoder(config)
        if not point_only:
            self.body.head.weight.data.mul_(0.1)
            self.body.head.bias.data.copy_(initial_outputs(config.outputs // OUTPUTS))

    def forward(self, history: Tensor, missing: Tensor, clock: Tensor, known: Tensor | None = None) -> Tensor:
        """`clock` is `[n, L + H, FIELDS]`. `known` is `[n, L + H, K]`, or `[n, L + H, sites, K]`."""
        x = by_site(history)
        context, variables = x.shape[1:]
        horizon, first = clock.shape[1] - context, context - self.label
        if not self.point_only:
            x = torch.cat([x, by_site(missing)], dim=-1)
        blank = x.new_zeros(x.shape[0], horizon, x.shape[2])
        blank[..., variables:] = 1  # the steps ahead are a gap like any other
        start = torch.cat([x[:, first:], blank], dim=1)
        if known is not None:
            known = known if known.ndim == 3 else by_site(known.expand(-1, -1, history.shape[2], -1))
            known = covariate_features(known, context).mT
            x, start = torch.cat([x, known[:, :context]], -1), torch.cat([start, known[:, first:]], -1)
        if self.fields:
            marks = self._marks(clock).repeat_interleave(1 if history.ndim == 2 else history.shape[2], dim=0)
            y = self.body(x, marks[:, :context], start, marks[:, first:])
        else:
            y = self.body(x, None, start, None)
        return laid_out_like(y[:, self.label :].unflatten(-1, (variables, -1)), history)

    def _marks(self, clock: Tensor) -> Tensor:
        columns = dict(zip(FIELDS, clock.unbind(-1), strict=True))
        columns["quarter_hour"] = columns["minute"] // 15
        marks = torch.stack([columns[name] for name in self.fields], dim=-1)
        return centred(marks, self.fields) if self.real_marks else marks
