"""Calendar marks: the inputs of `DataEmbedding`'s calendar term."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

CalendarForm = Literal["timeF", "fixed", "learned"]

TABLE_ROWS = {"month": 13, "day": 32, "weekday": 7, "hour": 24, "quarter_hour": 4}
_RANGES = {
    "second": (0, 59),
    "minute": (0, 59),
    "hour": (0, 23),
    "weekday": (0, 6),
    "day": (1, 31),
    "day_of_year": (1, 366),
    "week": (1, 53),
    "month": (1, 12),
}
_DAILY = ("weekday", "day", "day_of_year")
_FIELDS_BY_UNIT = {
    r"s|ms|us|ns|S": ("second", "minute", "hour", *_DAILY),
    r"t|T|min": ("minute", "hour", *_DAILY),
    r"h|H|bh|cbh": ("hour", *_DAILY),
    r"[dDbBC]": _DAILY,
    r"[wW]|S[M][SE]?": ("day", "week"),
    r"[mq]|C?B?[MQ][SE]?": ("month",),
    r"[ay]|B?[AY][SE]?": (),
}


def mark_fields(freq: str, form: CalendarForm = "timeF") -> tuple[str, ...]:
    """The calendar fields, in order, for a step such as "h", "15min" or "MS"; also TSLib's "t" and "m"."""
    unit = freq.lstrip("0123456789").partition("-")[0]
    for pattern, fields in _FIELDS_BY_UNIT.items():
        if re.fullmatch(pattern, unit):
            by_minutes = fields[:1] == ("minute",)
            return fields if form == "timeF" else tuple(TABLE_ROWS)[: 4 + by_minutes]
    raise ValueError(f"{freq!r} is not a step size; write one such as 'h', '15min', 'D', 'W' or 'MS'.")


def calendar_marks(times: Iterable[object], freq: str, form: CalendarForm = "timeF") -> Tensor:
    """The marks `[L, M]` of L timestamps: real numbers in [−½, ½] for "timeF", else whole numbers."""
    index = pd.DatetimeIndex(list(times))
    derived = {
        "weekday": index.day_of_week,
        "week": index.isocalendar().week,
        "quarter_hour": index.minute // 15,
    }
    fields = mark_fields(freq, form)
    columns = [derived[name] if name in derived else getattr(index, name) for name in fields]
    marks = torch.tensor(np.array(columns, dtype=np.int64).reshape(len(fields), len(index)).T)
    return centred(marks, fields) if form == "timeF" else marks


def centred(marks: Tensor, fields: tuple[str, ...]) -> Tensor:
    """Whole-number `marks` `[..., M]` of those fields, spread over [−½, ½]."""
    low, high = (marks.new_tensor([_RANGES[name][end] for name in fields]) for end in (0, 1))
    return (marks - low) / (high - low) - 0.5
