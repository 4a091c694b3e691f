"""What a person can say about their data. The command's flags and the reference derive from the fields."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from morrow._core.errors import MorrowError, unknown

ROLES = ("id", "target", "known", "past", "static")
LISTS = (*ROLES, "na_values", "axes")
CHOICES = {
    "missing": ("mask", "zero"),
    "aggregate": ("sum", "mean", "median", "min", "max", "first", "last"),
    "decimal": (".", ","),
}


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None leaves a choice to Morrow. The options in LISTS take one value or several, and hold a tuple."""

    id: tuple[str, ...] | None = _option("The columns that tell one series from another.")
    time: str | None = _option("The column that holds the times.")
    target: tuple[str, ...] | None = _option("The columns to forecast. Default: every measured number.")
    freq: str | None = _option("The step between rows, such as 15min, h, D, B, W-MON, MS, QS or YS.")
    known: tuple[str, ...] | None = _option("Covariates that are known in advance, such as promotions.")
    past: tuple[str, ...] | None = _option("Covariates that are observed only up to now.")
    static: tuple[str, ...] | None = _option("Covariates that are constant within each series.")
    missing: str | None = _option("What an absent row means: mask (unknown; the default) or zero.")
    na_values: tuple[str, ...] | None = _option("Values that stand for 'missing', such as -999.")
    timezone: str | None = _option("The zone of the clock times, such as Europe/Berlin.")
    dayfirst: bool | None = _option("Whether 01/02/2024 is the first of February.")
    aggregate: str | None = _option(
        "How to merge rows that share a step: sum, mean, median, min, max, first or last."
    )
    encoding: str | None = _option("The encoding of a text file, such as cp1252.")
    separator: str | None = _option("The character between the cells of a text file, such as ';' or tab.")
    decimal: str | None = _option("The decimal mark: '.' or ','.")
    header: int | None = _option("The number of the line that names the columns; 0 if none does.")
    sheet: str | int | None = _option("The sheet of a workbook: its name, or its position from 0.")
    start: str | None = _option("The first time, for data that holds no times. Give freq with it.")
    axes: tuple[str, ...] | None = _option("The name of each axis of an array, such as time,y,x,variable.")

    def __post_init__(self) -> None:
        for name in LISTS:
            object.__setattr__(self, name, _texts(getattr(self, name)))
        object.__setattr__(self, "freq", getattr(self.freq, "freqstr", self.freq))
        for name in ("time", "freq", "timezone", "start"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _one(name, value))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown(f"{name} setting", getattr(self, name), choices)
        self._check_values()

    def _check_values(self) -> None:
        if self.target == ():
            raise MorrowError("target is empty. Name a column, or leave target out to forecast every number.")
        if self.dayfirst not in (None, True, False):
            raise MorrowError(f"dayfirst must be True or False; got {self.dayfirst!r}.")
        if self.separator is not None and (len(self.separator) != 1 or not self.separator.isascii()):
            raise MorrowError(f"separator must be one character, such as ';' or tab; got {self.separator!r}.")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise MorrowError(f"header must be a line number, or 0 for no header; got {self.header!r}.")
        try:
            if self.encoding is not None:
                "a".encode(codecs.lookup(self.encoding).name)
        except (LookupError, UnicodeError):
            raise MorrowError(f"There is no encoding {self.encoding!r}. Try utf-8 or cp1252.") from None
        try:
            if self.timezone is not None:
                import pandas as pd  # not above, since `morrow --help` loads this module

                pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, OSError):
            raise MorrowError(
                f"There is no timezone {self.timezone!r}. Give a name such as UTC or Europe/Berlin."
            ) from None


def _texts(given: object) -> tuple[str, ...] | None:
    if given is None:
        return None
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(dict.fromkeys(str(value) for value in values))


def _one(name: str, given: object) -> str:
    texts = _texts(given) or ()
    if len(texts) != 1:
        raise MorrowError(f"{name} takes one value; got {given!r}.")
    return texts[0]
