"""Finding the calendar that some times keep, through gaps and stray rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.calendar_anchors import place
from morrow._core.calendar_clock import DAY, HOUR, MINUTE, WEEK, Clock
from morrow._core.calendar_opening import with_opening
from morrow._core.calendar_rules import (
    Fiscal,
    Fixed,
    Monthly,
    Rule,
    commonest,
    day_of_month,
    locate,
    parse_freq,
)
from morrow._core.errors import MorrowError
from morrow._core.notes import Note

MAX_EMPTY_STEPS = 200_000_000
_SPARSE_STEPS, _SPARSEST = 1_000_000, 100  # past this many steps, one in a hundred must have a row
_SAMPLE_SERIES, _SAMPLE_ROWS = 200, 700_000
_FEW_STRAYS, _MANY_STRAYS = 0.02, 0.1
_WIDEST_USUAL_GAP = 4
_FISCAL_YEARS = [(4, 4, 5) * 4, (4, 5, 4) * 4, (5, 4, 4) * 4, (13,) * 4, (4,) * 13]
# A year ends on a month's last Saturday, say, or on the one nearest its end; stamps end or begin a period.
_USUAL_EARLIEST = (-7, -6, -4, -3, 0)
_FINEST_LOCAL_STEP = 5 * MINUTE  # finer steps would have to forecast a whole hour of slack


@dataclass(frozen=True)
class _Evidence:
    """The latest distinct readings of all series, and the sorted readings of a few, end to end."""

    clock: Clock
    pooled: np.ndarray
    readings: np.ndarray
    offsets: np.ndarray

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """The differences of `values`, one for each reading, within each series."""
        return np.delete(np.diff(values), self.offsets[1:-1] - 1)

    def strays(self, rule: Rule) -> int:
        return int((~place(Calendar(rule, self.clock), self.readings, self.offsets).on_calendar).sum())

    def allowed(self, share: float, least: int) -> float:
        """A `share` of the readings or, if there are at `least` so many, one."""
        return max(share * len(self.readings), len(self.readings) >= least)


def infer_calendar(
    times: pd.Index, series: np.ndarray | None = None, freq: str | None = None
) -> tuple[Calendar, list[Note]]:
    """The calendar of `times`, in any order. `series` numbers each row's series; `freq` names the step."""
    if not len(times):
        raise MorrowError("There are no rows with a time. Check the file and --time.")
    clock = Clock.of(times)
    evidence = _gather(clock, times, series)
    calendar = _fit(evidence, freq)
    if clock.jumps and not (calendar and _suits_local_clock(calendar.rule, evidence, named=bool(freq))):
        steady = _gather(replace(clock, local=False), times, series)
        calendar = _better(calendar, evidence, _fit(steady, freq), steady)
    if calendar is None:
        raise _irregular(evidence)
    _check_spans(calendar, times, series)
    notes = [] if freq else [Note(f"The data come {calendar.describe()}.", "freq")]
    return calendar, notes


def check_span(calendar: Calendar, firsts: np.ndarray, lasts: np.ndarray, rows: int) -> None:
    """Refuse series, from ticks `firsts` to `lasts`, whose `rows` would drown in empty steps."""
    spans = lasts.astype(float) - firsts + 1
    steps, widest = spans.sum(), spans.argmax()
    if steps - rows > MAX_EMPTY_STEPS or spans[widest] > max(_SPARSE_STEPS, _SPARSEST * rows):
        first, last = calendar.times(np.array([firsts[widest], lasts[widest]]))
        raise MorrowError(
            f"The times run from {first} to {last} {calendar.describe()}, which would fill {steps:,.0f} "
            f"steps from {rows:,} rows. Correct the wrong date, or choose a longer step with --freq and "
            "--aggregate."
        )


def _check_spans(calendar: Calendar, times: pd.Index, series: np.ndarray | None) -> None:
    first, last = calendar.floor(times[[times.argmin(), times.argmax()]])
    if int(last) - int(first) < max(_SPARSE_STEPS, len(times)):
        return
    ticks = pd.Series(calendar.floor(times)).groupby(np.zeros(len(times)) if series is None else series)
    check_span(calendar, ticks.min().to_numpy(), ticks.max().to_numpy(), len(times))


def _gather(clock: Clock, times: pd.Index, series: np.ndarray | None) -> _Evidence:
    readings = clock.read(times)
    pooled = _latest(readings)
    if series is not None and series.any():
        sizes = np.bincount(series)
        count = np.clip(_SAMPLE_ROWS // sizes.max(), 1, _SAMPLE_SERIES)
        plural = np.flatnonzero(sizes > 1)
        chosen = np.zeros(len(sizes), bool)
        chosen[plural[:: max(1, len(plural) // count)]] = True
        rows = np.flatnonzero(chosen[series])
        groups = pd.Series(readings[rows]).groupby(series[rows])
        parts = [_latest(group.to_numpy()) for _, group in groups]
        if any(len(part) > 1 for part in parts):
            return _Evidence(clock, pooled, np.concatenate(parts), np.cumsum([0, *map(len, parts)]))
    return _Evidence(clock, pooled, pooled, np.array([0, len(pooled)]))


def _latest(readings: np.ndarray) -> np.ndarray:
    """The newest distinct readings, in order."""
    ordered = (readings[1:] > readings[:-1]).all()
    return (readings if ordered else np.sort(pd.unique(readings)))[-_SAMPLE_ROWS:]


def _fit(evidence: _Evidence, freq: str | None) -> Calendar | None:
    rule = _infer(evidence) if freq is None else _named(str(freq), evidence)
    return Calendar(rule, evidence.clock) if rule else None


def _named(freq: str, evidence: _Evidence) -> Rule:
    """The step that the user named: where the data have it, if they keep to it, or else at round times."""
    rule, names_day = parse_freq(freq, evidence.clock.dated)
    moved = rule.anchored(evidence.readings, evidence.clock)
    keeps_name = moved.label() == rule.label() or not names_day
    on_calendar = locate(moved, evidence.readings, evidence.clock)[1].mean() >= 1 - _MANY_STRAYS
    shared_step = not names_day and evidence.strays(moved) == 0 and len(evidence.gaps(evidence.readings)) > 0
    return moved if keeps_name and (on_calendar or shared_step) else rule


def _infer(evidence: _Evidence) -> Rule | None:
    if len(evidence.pooled) == 1:
        if evidence.clock.dated:
            raise MorrowError("There is only one time, so the step is unknown. Name it with --freq.")
        return Fixed(1)
    tolerable = None
    for rule in _candidates(evidence):
        strays = evidence.strays(rule)
        if strays > evidence.allowed(_MANY_STRAYS, least=6):
            continue
        if isinstance(rule, Fixed) and evidence.clock.dated:
            rule = with_opening(rule, evidence.pooled)
        if not _is_dense(rule, evidence):
            continue
        if strays <= evidence.allowed(_FEW_STRAYS, least=12) and not _ends_in_strays(rule, evidence):
            return rule
        tolerable = tolerable or rule
    return tolerable


def _candidates(evidence: _Evidence) -> Iterator[Rule]:
    """Rules that might fit, the most natural first."""
    clock, readings = evidence.clock, evidence.readings
    gaps = evidence.gaps(readings)
    usual = commonest(gaps)
    fixed = Fixed(usual).anchored(readings, clock)
    typical = np.median(gaps) if clock.dated else 0
    if typical >= 27 * DAY:
        yield from _fiscal_candidates(evidence)
        yield from _monthly_candidates(evidence, fixed)
    yield fixed
    if 9 * DAY <= typical <= 17 * DAY:
        dates, counts = np.unique(day_of_month(readings // DAY, clock), return_counts=True)
        days = dates[counts > counts.max() / 2]
        if len(days) in (2, 3) and counts.max() > 2:
            yield Monthly(days=tuple(days.tolist())).anchored(readings, clock)
    sizes, counts = np.unique(gaps, return_counts=True)
    frequent = sizes[np.argsort(-counts, kind="stable")[:20]]
    for step in sorted(set(np.gcd.accumulate(frequent).tolist()) - {usual}, reverse=True):
        yield Fixed(step).anchored(readings, clock)


def _fiscal_candidates(evidence: _Evidence) -> Iterator[Fiscal]:
    """The fiscal calendars that have a stamp at every reading, and not many more."""
    clock, readings = evidence.clock, evidence.pooled
    gaps = np.diff(readings)
    if len(gaps) < 6 or (gaps % WEEK).any() or not (gaps % gaps.min()).any():
        return
    plain = [Fiscal(weeks, int(readings[-1])) for weeks in _FISCAL_YEARS]
    for rule in chain(plain, *(_with_long_years(rule, readings, clock) for rule in plain)):
        ticks, met = locate(rule, readings, clock)
        if met.all() and np.median(np.diff(ticks)) == 1:
            yield rule


def _with_long_years(plain: Fiscal, readings: np.ndarray, clock: Clock) -> Iterator[Fiscal]:
    """Going back in time, years of 52 weeks fit as far as the start of one that followed a 53rd week."""
    ticks, met = locate(plain, readings, clock)
    if met.all():
        return
    first = np.flatnonzero(~met)[-1] + 1
    weeks, day = tuple(np.roll(plain.weeks, -ticks[first]).tolist()), readings[first] // DAY
    month = int(clock.months.containing(day + 12))
    latest = int(day - clock.months.first_day(np.array(month)))
    for days in sorted(range(latest - 6, latest + 1), key=lambda days: days not in _USUAL_EARLIEST):
        yield Fiscal(weeks, int(readings[first]), (month % 12, days))


def _monthly_candidates(evidence: _Evidence, fixed: Fixed) -> Iterator[Monthly]:
    """Stamps that wander within their months are loosely monthly, unless they come every 28 days, say."""
    clock, readings = evidence.clock, evidence.readings
    months = evidence.gaps(clock.months.containing(readings // DAY))
    drift = np.abs(evidence.gaps(readings) - months * clock.months.mean_days * DAY)
    for stride in dict.fromkeys(np.clip([commonest(months), np.gcd.reduce(months)], 1, 12_000).tolist()):
        exact = Monthly(stride).anchored(readings, clock)
        loose = replace(exact, loose=True)
        if months.min() == 0 or drift.max() >= 8 * DAY or evidence.strays(exact) <= evidence.strays(loose):
            yield exact
        elif evidence.strays(fixed):
            yield loose


def _is_dense(rule: Rule, evidence: _Evidence) -> bool:
    """Any times fit a fine enough step, but they leave most of it empty."""
    gaps = np.diff(rule.floor(evidence.pooled, evidence.clock))
    return bool(np.median(gaps) <= _WIDEST_USUAL_GAP and gaps.min() <= 1)


def _ends_in_strays(rule: Rule, evidence: _Evidence) -> bool:
    """Whether the newest rows have moved to a finer step."""
    newest = evidence.readings[-12:]
    return int((~locate(rule.anchored(newest, evidence.clock), newest, evidence.clock)[1]).sum()) > 3


def _suits_local_clock(rule: Rule, evidence: _Evidence, named: bool) -> bool:
    """Whether UTC need not be tried: the step is round on the local clock, and the data fill it."""
    step = int(rule.length(evidence.clock))
    ticks, met = locate(rule, evidence.pooled, evidence.clock)
    is_round = (evidence.pooled[-1] % min(DAY, step) == 0 or HOUR % step == 0) and step >= _FINEST_LOCAL_STEP
    if named and met.mean() < 0.3:  # rows to be combined into local days
        return step >= _FINEST_LOCAL_STEP
    return bool(is_round and met.all() and (len(ticks) < 2 or np.median(np.diff(ticks)) <= 1))


def _better(
    local: Calendar | None, shown: _Evidence, utc: Calendar | None, steady: _Evidence
) -> Calendar | None:
    """Choose between the local clock and UTC: by the longer step, fewer strays, then round times."""
    if local is None or utc is None or local.rule.length(local.clock) < _FINEST_LOCAL_STEP:
        return utc or local

    def rank(rule: Rule, evidence: _Evidence) -> tuple[int, int, bool]:
        step = int(rule.length(evidence.clock))
        is_round = rule.stamps(np.array(0), evidence.clock) % min(DAY, step) == 0
        return -step, evidence.strays(rule), not is_round

    return local if rank(local.rule, shown) <= rank(utc.rule, steady) else utc


def _irregular(evidence: _Evidence) -> MorrowError:
    extremes = np.sort(evidence.gaps(evidence.readings))[[0, -1]]
    low, high = map(pd.Timedelta, extremes.astype("timedelta64[us]")) if evidence.clock.dated else extremes
    return MorrowError(
        f"The times keep no regular calendar: they are from {low} to {high} apart. Name a step with --freq "
        "and how to combine the rows in it with --aggregate, such as --freq D --aggregate sum."
    )
