"""From a forecaster and a history to dated, calibrated arrays, checked against that history.

Each safeguard first picks out the few windows that it could concern, so ordinary ones cost next to nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from morrow._core.arrays import filled, interpolation, observed_mean
from morrow._core.forecast import Forecast
from morrow._core.messages import MorrowError, Note
from morrow._core.windows import Windows
from morrow._engine.calibration import Calibration
from morrow._engine.forecaster import Forecaster
from morrow._engine.notes import forecast_notes
from morrow._engine.reconciliation import Reconciler, moved
from morrow._io.layout import History, free_name
from morrow._io.override import Override
from morrow._scoring import batches, repeat_last, runs
from morrow.models._features import Scale

_RECENT = 4  # the newest steps, on which a model may be tried again
_FAR = 3.0
_MOVEMENT, _STILL = 64, 0.02
_WIDTH_OVER_DRIFT = 3.2  # a normal's 80 % interval, over its mean absolute value
_VARIOGRAM_STEPS, _MOST_LAGS = 2048, 16


@dataclass(frozen=True, kw_only=True)
class PredictRequest:
    """Which part of the future to give. None stands for all that the forecaster has, or for its own choice.

    Attributes:
        gap: Steps after the history that are skipped before the horizon starts.
        items: The positions of some of the history's items.
    """

    horizon: int | None = None
    gap: int = 0
    levels: tuple[float, ...] | None = None
    items: tuple[int, ...] | None = None
    device: str | None = None
    override: Override | None = None

    def reach(self, fitted: int) -> int:
        """How many steps past the history it ends, given the `fitted` horizon."""
        steps = self.gap + (self.horizon or max(fitted - self.gap, 1))
        if steps > fitted:
            asked = (
                f"a gap of {self.gap} and a horizon of {steps - self.gap}"
                if self.gap
                else f"a horizon of {steps}"
            )
            raise MorrowError(
                f"The model forecasts up to {fitted} steps, too few for {asked}. "
                "Ask for less, or fit again with a longer horizon.",
                options=["horizon"],
            )
        return steps


@dataclass(frozen=True, eq=False)
class Prediction:
    """`forecast` has a row for each channel of each of `items`, and `times` is [items * steps]."""

    history: History
    items: np.ndarray
    times: pd.Index
    forecast: Forecast
    notes: tuple[Note, ...] = ()
    imposed: np.ndarray | None = None  # [rows, steps], if there was an override

    def of_items(self, positions: np.ndarray) -> "Prediction":
        channels, steps = self.history.panel.channels, self.forecast.mean.shape[1]
        rows, moments = ((positions[:, None] * size + np.arange(size)).ravel() for size in (channels, steps))
        imposed = None if self.imposed is None else self.imposed[rows]
        return Prediction(
            self.history, self.items[positions], self.times[moments], self.forecast[rows], self.notes, imposed
        )

    @property
    def windows(self) -> Windows:
        """The series that each row is of, at the end of its history."""
        panel = self.history.panel
        return Windows.at(panel, self.items, panel.lengths[self.items])

    def times_of(self, row: int) -> pd.Index:
        steps, item = self.forecast.mean.shape[1], row // self.history.panel.channels
        return self.times[item * steps : (item + 1) * steps]

    def result(self) -> Any:
        """A pandas frame or a Dataset, under the caller's names."""
        result = self.history.layout.arrange(self.history.panel, self.items, self.times, self.forecast)
        if self.imposed is not None:
            result[free_name("imposed", result.columns)] = self.imposed.ravel()
        return result


def predict(forecaster: Forecaster, history: History, request: PredictRequest) -> Prediction:
    """`history` must hold the known covariates of the steps ahead. Every series that has a value gets one."""
    panel, levels = forecaster.grouped(history.panel), request.levels or forecaster.levels
    forecaster = _configured(forecaster, levels, request.device)
    asked = np.arange(panel.items) if request.items is None else np.array(request.items, np.int64)
    items = np.arange(panel.items) if panel.rollup else asked  # each one's forecast depends on all
    reach = request.reach(forecaster.horizon)
    steps, times = history.layout.ahead(panel, items, panel.ends[items], reach)
    steps = steps[:, request.gap :].repeat(panel.channels, axis=0)
    times = times[np.arange(len(times)) % reach >= request.gap] if request.gap else times

    windows = Windows.at(panel, items, panel.lengths[items])
    whole, own = _with_company(forecaster, windows)
    forecasts, starved, lost = zip(*_safeguarded(forecaster, whole), strict=True)
    forecast = _reconciled(forecaster, Forecast.concatenate(forecasts, len(whole))[own], windows)
    forecast = (
        _at_steps(forecaster, windows, forecast, steps)
        if panel.calendar.slack
        else forecast[:, request.gap : reach]
    )
    imposed = None
    if request.override:
        forecast, imposed = _overridden(forecaster, forecast, windows, steps, request.override)
    notes = forecast_notes(forecaster, history, windows, *(np.concatenate(x)[own] for x in (starved, lost)))
    prediction = Prediction(history, items, times, forecast.at(levels), tuple(notes), imposed)
    return prediction if len(asked) == len(items) else prediction.of_items(asked)


def predict_windows(forecaster: Forecaster, windows: Windows, levels: tuple[float, ...] = ()) -> Forecast:
    """As `predict`, from any origins and for every tick. It gives the deciles as well as `levels`."""
    forecaster, panel = _configured(forecaster, levels, None), forecaster.grouped(windows.panel)
    if not (panel.rollup and forecaster.reconciler):
        whole, own = _with_company(forecaster, replace(windows, panel=panel))
        return Forecast.concatenate((one for one, _, _ in _safeguarded(forecaster, whole)), len(whole))[own]
    ticks, plain, forecasts = windows.ticks(0, 1)[:, 0], replace(forecaster, reconciler=None), []
    for tick in np.unique(ticks):
        whole = Windows.at(panel, np.arange(panel.items), tick - panel.starts)
        forecasts.append(
            _reconciled(forecaster, predict_windows(plain, whole), whole)[windows.series[ticks == tick]]
        )
    return Forecast.concatenate(forecasts, len(windows))[np.argsort(np.argsort(ticks, kind="stable"))]


def _with_company(forecaster: Forecaster, windows: Windows) -> tuple[Windows, np.ndarray | slice]:
    """With the rest of their groups, which must be adjusted too; and where `windows` are among them."""
    if not forecaster.reads_groups:
        return windows, slice(None)
    whole, own = windows.with_groups()
    kept = np.union1d(np.flatnonzero(whole.age() > 0), own)
    return whole[kept], np.searchsorted(kept, own)


def _reconciled(forecaster: Forecaster, forecast: Forecast, windows: Windows) -> Forecast:
    """`windows` are all the series at one time, if they have a hierarchy."""
    if not windows.panel.rollup:
        return forecast
    return (forecaster.reconciler or Reconciler()).apply(forecast, windows, forecaster.limits(windows))


def _overridden(
    forecaster: Forecaster, forecast: Forecast, windows: Windows, steps: np.ndarray, override: Override
) -> tuple[Forecast, np.ndarray]:
    """With the imposed means, which the aggregates follow; and where they are, [windows, steps]."""
    own = np.isin(override.series, windows.series)
    row = np.searchsorted(windows.series, override.series[own])
    entry, column = np.nonzero(steps[row] == override.steps[own, None])
    mean, imposed = forecast.mean.copy(), np.zeros(forecast.mean.shape, bool)
    mean[row[entry], column], imposed[row[entry], column] = override.values[own][entry], True
    if rollup := windows.panel.rollup:
        summed, touched = (
            rollup.stacked(x.reshape(windows.panel.items, -1)[: rollup.series]).reshape(mean.shape)
            for x in (mean, imposed.astype(float))
        )
        imposed = touched > 0
        mean = np.where(imposed, summed, mean)
    low, high = forecaster.limits(windows)
    quantiles = moved(forecast, mean, low[:, 0] == 0).quantiles
    quantiles = filled(quantiles, mean[..., None]).clip(
        np.minimum(low, mean)[..., None], np.maximum(high, mean)[..., None]
    )
    return Forecast(
        mean, np.where(imposed[..., None], quantiles, forecast.quantiles), forecast.levels
    ), imposed


def predict_means(forecaster: Forecaster, windows: Windows) -> np.ndarray:
    """[windows, horizon]: the members' own means, unchecked, which is what published protocols score."""
    return np.asarray(forecaster.ensemble.mean(replace(windows, panel=forecaster.grouped(windows.panel))))


def _configured(forecaster: Forecaster, levels: tuple[float, ...], device: str | None) -> Forecaster:
    if device and device.startswith("cuda"):  # a model that cannot move would not notice its absence
        from morrow._training.devices import resolve

        resolve(device)
    ensemble = forecaster.ensemble.on(device) if device else forecaster.ensemble
    return replace(forecaster, ensemble=ensemble, calibration=forecaster.calibration.including(levels))


def _safeguarded(
    forecaster: Forecaster, windows: Windows
) -> Iterator[tuple[Forecast, np.ndarray, np.ndarray]]:
    """For each run of windows: its forecast, and which were starved of values, or had lost the model."""
    ensemble, calibration, support = forecaster.ensemble, forecaster.calibration, forecaster.support
    for batch, forecast, lost in _predicted(forecaster, windows):
        starved = forecaster.starved(batch)
        lost = lost & ~starved
        forecast = with_plausible_mean(widened_over_gaps(forecast, batch), batch, ensemble.context)
        if len(rows := np.flatnonzero(starved | lost)):
            walk = repeat_last(batch[rows], ensemble.horizon, forecaster.volatility)
            floored = None if forecaster.bounds else batch[rows].never_negative()
            plain = Calibration.assumed(ensemble.horizon, calibration.levels).apply(walk, floored)
            forecast.mean[rows], forecast.quantiles[rows] = plain.mean, plain.quantiles
        yield support.clipped(forecast, batch) if support else forecast, starved, lost


def _predicted(forecaster: Forecaster, windows: Windows) -> Iterator[tuple[Windows, Forecast, np.ndarray]]:
    """Each run of windows, with its forecast and where that has lost track.

    A pretrained model has no fitted range to leave, and is too dear to try again; format 1 did so regardless.
    """
    judge = forecaster.without_pretrained() if forecaster.support else forecaster
    for batch in batches(forecaster, windows):
        forecast = forecaster.predict_in_runs(batch)
        lost = lost_track(forecast, batch, judge.predict_in_runs) if judge else np.zeros(len(batch), bool)
        for run in runs(forecaster, batch):
            yield batch[run], forecast[run], lost[run]


def _at_steps(forecaster: Forecaster, windows: Windows, forecast: Forecast, steps: np.ndarray) -> Forecast:
    """The forecast's `steps` [windows, rows], which repeat or skip an hour where the clocks change.

    Past a skipped hour the last rows lie beyond the model's horizon. They are forecast from an origin that
    much later, as after a gap in the history.
    """
    last, rows = forecast.mean.shape[1] - 1, np.arange(len(windows))[:, None]
    picked = forecast[rows, np.minimum(steps, last)]
    if len(late := np.flatnonzero(steps[:, -1] > last)):
        shift = steps[late, -1] - last
        later = predict_windows(forecaster, replace(windows[late], origin=windows.origin[late] + shift))
        row, column = np.nonzero(steps[late] > last)
        beyond = later[row, steps[late[row], column] - shift[row]]
        picked.mean[late[row], column], picked.quantiles[late[row], column] = beyond.mean, beyond.quantiles
    return picked


def lost_track(forecast: Forecast, windows: Windows, predict: Callable[[Windows], Forecast]) -> np.ndarray:
    """[windows]: where the series has left all that the model knows, as one that explodes does.

    The forecast then begins far from the last value. So does one of a holiday or a promotion, so the model is
    also tried on the newest steps: it must miss each by far more than its interval and than their change.
    """
    recent = windows.history(2 * _RECENT)
    # A series that stands still has not left anything, however sure its model is.
    movement = filled(Scale.of(windows.history(_MOVEMENT)).spread)
    changes = np.abs(np.diff(recent)) + _STILL * movement
    lost = _misses(forecast, recent[:, -1], changes[:, -_RECENT:].max(axis=1)) & (movement[:, 0] > 0)
    for back in range(1, _RECENT + 1):
        if len(rows := np.flatnonzero(lost)):
            earlier = replace(windows[rows], origin=windows.origin[rows] - back)
            change = changes[rows, _RECENT - back : 2 * _RECENT - back].max(axis=1)
            lost[rows] = _misses(predict(earlier), recent[rows, -back], change)
    return lost


def _misses(forecast: Forecast, value: np.ndarray, change: np.ndarray) -> np.ndarray:
    low, median, high = forecast[:, :1].at((0.1, 0.5, 0.9)).quantiles[:, 0].T
    return np.abs(median - value) > np.maximum(_FAR * change, (high - low) * _FAR / 2) + 1e-9 * np.abs(value)


def widened_over_gaps(forecast: Forecast, windows: Windows) -> Forecast:
    """After a gap of g steps at the end of a history, step h lies h + g past the last value.

    Its interval grows by as much as the series itself drifts further in h + g steps than in h, but not
    past the width that this drift alone would give.
    """
    rows = np.flatnonzero(np.isnan(windows.history(1)[:, 0]) & (windows.age() > 0))
    if not len(rows):
        return forecast
    gapped, horizon = windows[rows], forecast.mean.shape[1]
    season = windows.panel.calendar.season
    season = season if 4 * season <= _VARIOGRAM_STEPS else 1
    history = gapped.history(-(-min(_VARIOGRAM_STEPS, int(gapped.age().max())) // season) * season)
    gap, steps = np.isfinite(history)[:, ::-1].argmax(axis=1, keepdims=True), np.arange(1, horizon + 1)
    drift = _variogram(history, season)
    near, far = (
        np.take_along_axis(drift, np.minimum(lags, drift.shape[1]) - 1, 1)
        for lags in (steps + 0 * gap, steps + gap)
    )
    low, median, high = np.moveaxis(forecast[rows].at((0.1, 0.5, 0.9)).quantiles[..., None], 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.fmin(far / near, _WIDTH_OVER_DRIFT * far / (high - low)[..., 0])
    growth = filled(growth, 1.0).clip(1, 1 + gap / steps)
    wider = median + (forecast.quantiles[rows] - median) * growth[..., None]
    floored = gapped.never_negative()[:, None, None] & (forecast.quantiles[rows] >= 0)
    forecast.quantiles[rows] = np.where(floored, np.maximum(wider, 0), wider)
    return forecast


def _variogram(history: np.ndarray, season: int) -> np.ndarray:
    """[n, lags]: how far the seasonally adjusted `history` moves in up to 1, 2, … steps."""
    cycles = history.reshape(len(history), -1, season)
    usual = filled(observed_mean(cycles, 1, keepdims=True))
    enough = np.isfinite(history).sum(axis=1)[:, None, None] >= 3 * season
    adjusted = (cycles - usual * enough).reshape(history.shape)
    lags = np.unique(np.geomspace(1, _VARIOGRAM_STEPS // 2, _MOST_LAGS).round()).astype(int)
    moves = np.zeros((len(history), len(lags)))
    for k, lag in enumerate(lags[lags < history.shape[1]]):
        change = np.abs(adjusted[:, lag:] - adjusted[:, :-lag])
        moves[:, k] = np.where(np.isfinite(change).sum(axis=1) >= lag, observed_mean(change, 1), 0)
    every = np.arange(1, lags[-1] + 1)
    return np.maximum.accumulate(moves, axis=1) @ interpolation(lags, every)


def with_plausible_mean(forecast: Forecast, windows: Windows, context: int) -> Forecast:
    """Only a tenth of the distribution lies beyond each end of the 80 % interval.

    So the mean may lie outside it by the interval's width, plus a tenth of the way to the history's extreme.
    That leaves room for skewed and intermittent series.
    """
    low, high = (forecast.quantiles[..., forecast.levels.index(level)] for level in (0.1, 0.9))
    outside = (forecast.mean > high) | (forecast.mean < low)
    if len(rows := np.flatnonzero(outside.any(axis=1))):
        history, low, high = windows[rows].history(context), low[rows], high[rows]
        least, most = np.fmin.reduce(history, 1, keepdims=True), np.fmax.reduce(history, 1, keepdims=True)
        forecast.mean[rows] = forecast.mean[rows].clip(
            low - (high - low) - 0.1 * np.fmax(low - least, 0),
            high + (high - low) + 0.1 * np.fmax(most - high, 0),
        )
    return forecast
