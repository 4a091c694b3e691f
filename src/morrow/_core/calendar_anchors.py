"""Series that share a step but not its place: weeks that end on different days, say."""

from dataclasses import dataclass, replace

import numpy as np

from morrow._core.calendar import Calendar
from morrow._core.calendar_rules import Rule, locate

_MOSTLY = 0.8


@dataclass(frozen=True)
class Placement:
    """Each row's tick on its series' own calendar, and whether it is on that calendar.

    Series s keeps `calendars[which[s]]`. The first is the shared one.
    """

    ticks: np.ndarray
    on_calendar: np.ndarray
    calendars: tuple[Calendar, ...]
    which: np.ndarray


def place(calendar: Calendar, readings: np.ndarray, offsets: np.ndarray) -> Placement:
    """Place series stored end to end, series s in `readings[offsets[s]:offsets[s + 1]]`."""
    clock = calendar.clock
    ticks, met = locate(calendar.rule, readings, clock)
    rules: dict[Rule, int] = {calendar.rule: 0}
    which = np.zeros(len(offsets) - 1, np.int64)
    missed = np.diff(np.searchsorted(np.flatnonzero(~met), offsets))
    solved: dict[bytes, tuple[Rule, np.ndarray, np.ndarray]] = {}
    for series in np.flatnonzero(missed > (1 - _MOSTLY) * np.diff(offsets)):
        rows = slice(offsets[series], offsets[series + 1])
        if (key := readings[rows].tobytes()) not in solved:
            rule = calendar.rule.anchored(readings[rows], clock)
            solved[key] = rule, *locate(rule, readings[rows], clock)
        rule, own_ticks, own_met = solved[key]
        if own_met.mean() >= _MOSTLY:
            ticks[rows], met[rows] = own_ticks, own_met
            which[series] = rules.setdefault(rule, len(rules))
    return Placement(ticks, met, tuple(replace(calendar, rule=rule) for rule in rules), which)
