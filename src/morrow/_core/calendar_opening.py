"""Telling closed days and hours from mere gaps."""

import numpy as np

from morrow._core.calendar_clock import DAY, SECOND, WEEK, weekday
from morrow._core.calendar_rules import Fixed

_CHANCE = 0.05  # of calling any slot closed that is empty by accident


def with_opening(rule: Fixed, readings: np.ndarray) -> Fixed:
    """`rule` without the parts of the week that sorted, distinct `readings` keep out of."""
    if rule.step < SECOND or DAY % rule.step:
        return rule
    counts = (readings[(readings - rule.phase) % rule.step == 0] - rule.phase) // rule.step
    if len(counts) < 2 or counts[-1] - counts[0] + 1 == len(counts):
        return rule
    per_day = DAY // rule.step
    days, slots = np.unique(counts // per_day), np.arange(rule.slots)

    open_days = _open(days, 7, _passes(days, 7), least=3)
    weekend = weekday(np.arange(7)) > 4
    weekdays = np.busday_count(*(days[[0, -1]] + [0, 1]).astype("datetime64[D]"))
    if len(days) > max(5, 0.85 * weekdays) and not weekend[days % 7].any():
        open_days &= ~weekend  # so usual that one weekend is evidence enough

    whole_days = np.full(per_day, len(days) - 1)
    is_open = open_days[slots // per_day] & _open(counts, per_day, whole_days, least=2)[slots % per_day]
    if per_day > 1 and readings[-1] - readings[0] > 3 * WEEK:  # short Saturdays and the like
        is_open &= _open(counts, rule.slots, _passes(counts, rule.slots) * is_open, least=3)
    reopened = (~is_open[counts[-12:] % rule.slots]).sum() > 3
    return rule.only(is_open) if is_open.any() and not reopened else rule


def _passes(counts: np.ndarray, cycle: int) -> np.ndarray:
    """[cycle]: how often the span of `counts` passes each slot."""
    slots = np.arange(cycle)
    return (counts[-1] - slots) // cycle - (counts[0] - 1 - slots) // cycle


def _open(counts: np.ndarray, cycle: int, passes: np.ndarray, least: int) -> np.ndarray:
    """[cycle]: false for slots that stay empty, but for strays, more often than gaps would explain."""
    seen = np.bincount(counts % cycle, minlength=cycle)
    lately = np.bincount(counts[counts > counts[-1] - 2 * cycle] % cycle, minlength=cycle)
    usual = float(np.quantile(seen[seen > 0], 0.75))
    rare = (seen <= max(usual >= 8, 0.05 * usual)) & (lately < 2)
    absent = max(0.0, 1 - seen[~rare].sum() / max(1, passes[~rare].sum()))
    by_chance = cycle * absent ** np.maximum(passes - 2 * seen, 0)
    return ~(rare & (passes >= least) & (by_chance < _CHANCE))
