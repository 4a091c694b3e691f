"""Steps and durations as people type them: "15min", "W-MON", "6 months"."""

import re

import numpy as np

from morrow._core.calendar_clock import DAY, HOUR, MINUTE, SECOND, WEEK, weekday
from morrow._core.calendar_rules import LAST_DAY, MONTHS, WEEKDAYS, Fixed, Monthly, Rule
from morrow._core.errors import MorrowError

_FIXED = {
    "us microsecond": 1,
    "ms millisecond": 1000,
    "s sec second": SECOND,
    "t min minute": MINUTE,
    "h hr hour hourly": HOUR,
    "d day daily": DAY,
    "w wk week weekly": WEEK,
}
_MONTHLY = {"m mo month monthly": 1, "q quarter quarterly": 3, "y a yr year yearly annual": 12}
_AMOUNT = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)?\s*([A-Za-z]+)(?:-([A-Za-z]{3}))?\s*")


def parse_duration(text: str) -> tuple[float, bool]:
    """How long `text` is, and whether that is in months and not in microseconds."""
    parts = _AMOUNT.fullmatch(text)
    if parts and not parts[3] and (unit := _unit(parts[2])):
        return float(parts[1] or 1) * unit[0], unit[1]
    raise MorrowError(
        f"Cannot read the duration {text!r}. Give a number of steps, or a length such as "
        "90min, 3h, 2d, 1w, '6 months' or 1y."
    )


def parse_freq(text: str, dated: bool) -> tuple[Rule, bool]:
    """The rule that `text` names, and whether it also names the day on which steps fall."""
    if not dated:
        if not re.fullmatch(r"[1-9]\d{0,15}", text):
            raise MorrowError(f"Time here is a count, so --freq must be a whole number, not {text!r}.")
        return Fixed(int(text)), False
    parts = _AMOUNT.fullmatch(text)
    try:
        if parts:
            return _rule(float(parts[1] or 1), parts[2], (parts[3] or "").upper())
    except ValueError:
        pass
    raise MorrowError(
        f"Cannot read the step {text!r}. Give --freq as 15min, h, D, B (weekdays), W-MON, "
        "MS (month starts), ME (month ends), QS or YS."
    )


def _unit(word: str) -> tuple[int, bool] | None:
    if word == "m":  # minutes to some, months to others
        return None
    for spelling in (word.lower(), word.lower().removesuffix("s")):
        for table in (_FIXED, _MONTHLY):
            for names, size in table.items():
                if spelling in names.split():
                    return size, table is _MONTHLY
    return None


def _rule(count: float, word: str, anchor: str) -> tuple[Rule, bool]:
    if word.upper() == "B" and count == 1 and not anchor:
        return Fixed(DAY).only(weekday(np.arange(7)) < 5), True
    if word != "ms" and (edge := re.fullmatch("(B?)([MQYA])([SE])", word.upper())):
        months = {"M": 1, "Q": 3}.get(edge[2], 12)
        return _monthly(count * months, anchor, at_end=edge[3] == "E", weekdays=bool(edge[1])), True
    size, in_months = _unit(word) or (0, False)
    if in_months:
        return _monthly(count * size, anchor, at_end=bool(anchor), weekdays=False), bool(anchor)
    step = round(count * size)
    if size == WEEK and step % WEEK == 0:
        day = [name[:3].upper() for name in WEEKDAYS].index(anchor or "SUN")
        return Fixed(step, (day - 3) % 7 * DAY), bool(anchor)
    if anchor:
        raise ValueError("only weeks, quarters and years have an anchor")
    return Fixed(step), False


def _monthly(stride: float, anchor: str, at_end: bool, weekdays: bool) -> Monthly:
    if stride < 1 or not stride.is_integer():
        raise ValueError("months are whole")
    phase = (MONTHS.index(anchor) if anchor else -at_end) % int(stride)
    if weekdays:
        return Monthly(int(stride), phase, "last weekday" if at_end else "first weekday")
    return Monthly(int(stride), phase, days=(LAST_DAY if at_end else 1,))
