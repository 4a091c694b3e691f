"""Informer's embedding of each time step: value, calendar and position."""

import torch
from torch import Tensor, nn

from morrow.nn._dropout import Dropout
from morrow.nn._marks import TABLE_ROWS, CalendarForm, mark_fields
from morrow.nn._positions import SinusoidalPositions, sinusoid


class ValueEmbedding(nn.Conv1d):
    """A convolution of width 3 over time: `[B, L, C]` → `[B, L, D]`.

    If `circular`, the first and last steps are each other's neighbours; otherwise the edges repeat.
    """

    def __init__(self, channels: int, width: int, *, bias: bool = False, circular: bool = True) -> None:
        super().__init__(channels, width, 3, bias=bias)
        self.circular = circular
        nn.init.kaiming_normal_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        first, last = x[:, :1], x[:, -1:]
        padded = torch.cat([last, x, first] if self.circular else [first, x, last], dim=1)
        return nn.functional.linear(padded.unfold(1, 3, 1).flatten(2), self.weight.flatten(1), self.bias)


class CalendarTables(nn.ModuleDict):
    """The sum of one table row for each column of whole-number marks: `[B, L, M]` → `[B, L, D]`."""

    def __init__(self, fields: tuple[str, ...], width: int, *, learned: bool) -> None:
        super().__init__()
        for name in fields:
            rows = torch.randn(TABLE_ROWS[name], width) if learned else sinusoid(TABLE_ROWS[name], width)
            self[name] = nn.Embedding.from_pretrained(rows.contiguous(), freeze=not learned)

    def forward(self, marks: Tensor) -> Tensor:
        first, *others = (table(marks[..., column].long()) for column, table in enumerate(self.values()))
        return sum(others, first)


class DataEmbedding(nn.Module):
    """Value plus calendar plus position: values `[B, L, C]` and marks `[B, L, M]` → `[B, L, D]`.

    Marks come from `calendar_marks` with the same `freq` and form. Without marks, or with a `freq` of None,
    there is no calendar term. Informer's own release has `bias`; Time-Series-Library has none.
    """

    def __init__(
        self,
        channels: int,
        width: int,
        *,
        calendar: CalendarForm = "timeF",
        freq: str | None = "h",
        bias: bool = False,
        circular: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        fields = mark_fields(freq, calendar) if freq else ()
        self.value = ValueEmbedding(channels, width, bias=bias, circular=circular)
        self.calendar: nn.Module | None = None
        if fields and calendar == "timeF":
            self.calendar = nn.Linear(len(fields), width, bias)
        elif fields:
            self.calendar = CalendarTables(fields, width, learned={"fixed": False, "learned": True}[calendar])
        self.position = SinusoidalPositions()
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, marks: Tensor | None = None) -> Tensor:
        tokens = self.value(x)
        if marks is not None and self.calendar is not None:
            tokens = tokens + self.calendar(marks)
        return self.dropout(tokens + self.position(tokens))
