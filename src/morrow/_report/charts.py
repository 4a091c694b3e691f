"""A page's line charts, as coordinates for its templates, and the ticks of their axes."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow._report.assessment import YARDSTICK, Assessment
from morrow._report.stacks import Stack, StackView
from morrow._report.traces import Trace, positions

_DAY = 86_400
_SECONDS = {"s": 1, "m": 60, "h": 3600, "D": _DAY, "M": 30.44 * _DAY, "Y": 365.25 * _DAY}
_STRIDES = {
    "s": (1, 5, 15, 30),
    "m": (1, 2, 5, 15, 30),
    "h": (1, 2, 3, 6, 12),
    "D": (1, 2, 3, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 200, 500, 2000),
}
_PHASES = {"D": 4, "Y": 30}  # from 1970 to a Monday, and to a round year
_MOST_TIMES = 6.2

Ticks = list[tuple[float, str]]
_SIDE = 1000
_MOST_POINTS = 1200


def value_ticks(low: float, high: float, whole: bool = False) -> Ticks:
    """A few round numbers from `low` to `high`, with just the digits that tell them apart."""
    rough = max((high - low) / 6, float(whole))
    power = math.floor(math.log10(rough))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
    power = math.floor(math.log10(step) + 1e-9)

    def label(value: float) -> str:
        if not -6 <= power <= 12:
            return f"{value:.6g}"
        return f"{value / 1e6:,.0f}M" if power >= 6 and value else f"{value:,.{max(-power, 0)}f}"

    return [(k * step, label(k * step)) for k in range(math.ceil(low / step), math.floor(high / step) + 1)]


def time_ticks(low: float, high: float) -> Ticks:
    """A few round times between two `positions`."""
    unit, stride = next(
        (unit, stride)
        for unit, strides in _STRIDES.items()
        for stride in strides
        if (high - low) * _DAY <= _MOST_TIMES * stride * _SECONDS[unit]
    )
    kind = f"datetime64[{unit}]"
    first, last = (np.array([low, high]) * _DAY).astype("datetime64[s]").astype(kind).astype(np.int64)
    counts = np.arange(first + (_PHASES.get(unit, 0) - first) % stride, last + 1, stride)
    stamps = counts.astype(kind).astype("datetime64[s]")
    ticks = zip(stamps.astype(np.int64) / _DAY, pd.DatetimeIndex(stamps), strict=True)
    return [(at, _time_label(time, unit)) for at, time in ticks if at >= low]


def _time_label(time: pd.Timestamp, unit: str) -> str:
    if unit in "YM":
        return str(time.year) if time.month == 1 else time.month_name()[:3]
    if time == time.normalize():
        return f"{time.day} {time.month_name()[:3]}"
    return f"{time.hour:02}:{time.minute:02}" + f":{time.second:02}" * (unit == "s")


@dataclass(frozen=True)
class Chart:
    """`paths` pairs a CSS class, or a colour to fill with, with path data.

    Ticks are in percent, from the left and from the top.
    """

    title: str
    paths: list[tuple[str, str]]
    x_ticks: Ticks
    y_ticks: Ticks


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float

    @staticmethod
    def around(arrays: list[np.ndarray], margin: float = 0.0) -> "_Axis":
        values = np.concatenate(arrays)
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        flat = high - low <= 1e-12 * abs(high)
        room = (0.1 * abs(high) or 1.0) if flat else margin * (high - low)
        return _Axis(max(low - room, 0) if low >= 0 else low - room, high + room)

    def share(self, values: np.ndarray | float) -> np.ndarray:
        return (np.asarray(values, float) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class _Canvas:
    x: _Axis
    y: _Axis

    def line(self, x: np.ndarray, y: np.ndarray) -> str:
        """A missing value breaks the line. Each run starts with a dot, so that a lone value shows."""
        points, seen = self._points(x, y)
        follows = np.concatenate([[False], seen[:-1]])
        return "".join(f"L{points[k]}" if follows[k] else f"M{points[k]}h0" for k in np.flatnonzero(seen))

    def band(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
        (below, seen), (above, _) = self._points(x, low), self._points(x, high)
        return f"M{'L'.join([*below, *above[::-1]])}Z" if seen.all() else ""

    def upright(self, x: float) -> str:
        return f"M{_SIDE * self.x.share(x):.1f} 0V{_SIDE}"

    def chart(self, title: str, paths: list[tuple[str, str]], dated: bool) -> Chart:
        across = time_ticks(self.x.low, self.x.high) if dated else value_ticks(self.x.low, self.x.high, True)
        x_ticks = [(round(100 * float(self.x.share(at)), 2), label) for at, label in across]
        up = value_ticks(self.y.low, self.y.high)
        y_ticks = [(round(100 - 100 * float(self.y.share(at)), 2), label) for at, label in up]
        rules = "".join(f"M0 {_SIDE * at / 100:.0f}H{_SIDE}" for at, _ in y_ticks)
        return Chart(title, [("rule", rules), *paths], x_ticks, y_ticks)

    def _points(self, x: np.ndarray, y: np.ndarray) -> tuple[list[str], np.ndarray]:
        stride = 1 + len(x) // _MOST_POINTS
        across, down = _SIDE * self.x.share(x[::stride]), _SIDE * (1 - self.y.share(y[::stride]))
        return [f"{a:.1f} {b:.0f}" for a, b in zip(across, down, strict=True)], np.isfinite(down)


def trace_chart(trace: Trace) -> Chart:
    past, outlines = positions(trace.times), [trace.outline(fan) for fan in trace.fans]
    ends = [end for fan in trace.fans for band in fan.bands.values() for end in band]
    canvas = _Canvas(
        _Axis.around([past, *(x for x, _ in outlines)]),
        _Axis.around([trace.values, *(fan.mean for fan in trace.fans), *ends], 0.06),
    )
    under, over = [], []
    for fan, (x, step) in zip(trace.fans, outlines, strict=True):
        under += [("band", canvas.band(x, low[step], high[step])) for low, high in fan.bands.values()]
        under += [("cutoff", canvas.upright(x[0]))] * (len(past) > 0 and len(trace.fans) <= 12)
        over.append(("forecast", canvas.line(x, fan.mean[step])))
    return canvas.chart(trace.name, [*under, *over, ("actual", canvas.line(past, trace.values))], trace.dated)


def stack_chart(view: StackView, stack: Stack) -> Chart:
    edges, bands = stack.edges().repeat(2)[1:-1], list(view.bands(stack))
    heights = _Axis.around([stack.level, *(end for *_, end in bands)], 0.06)
    canvas = _Canvas(_Axis.around([edges]), heights)
    paths = [(colour, canvas.band(edges, start.repeat(2), end.repeat(2))) for colour, start, end in bands]
    paths.append(("plain", canvas.line(edges[[0, -1]], stack.level[[0, -1]])))
    paths.append(("actual", canvas.line(positions(stack.times), stack.total)))
    return canvas.chart(stack.name, paths, stack.dated)


def step_chart(assessment: Assessment) -> Chart:
    """The error at each step ahead, of the model and of the yardstick."""
    errors = {"plain": assessment.by_step(YARDSTICK), "forecast": assessment.by_step(assessment.model)}
    steps = assessment.past.gap + 1.0 + np.arange(len(errors["plain"]))
    canvas = _Canvas(_Axis.around([steps]), _Axis.around([np.zeros(1), *errors.values()], 0.08))
    title = "Mean absolute error" if assessment.in_units else "Scaled error (MASE)"
    return canvas.chart(title, [(kind, canvas.line(steps, error)) for kind, error in errors.items()], False)
