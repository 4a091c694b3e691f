"""The protocols of Time-Series-Library and TFB: which windows are scored, and by which formulas."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.errors import MorrowError, unknown
from morrow._core.panel import Panel
from morrow._core.windows import Frames
from morrow._scoring.splits import borders
from morrow.models._scaling import Scale

_MOST_ROLLINGS = 48_000
_PAPER_BATCH = 128
_WEEK = 7 * 86_400


@dataclass(frozen=True)
class Protocol:
    """Each item's training rows end at `train`, and those given to the fit at `seen`; `tests` follow."""

    name: str
    strategy: str
    horizon: int
    train: np.ndarray
    seen: np.ndarray
    tests: Frames

    @classmethod
    def of(
        cls,
        panel: Panel,
        horizon: int,
        *,
        name: str,
        strategy: str | None,
        split: str,
        stride: int,
        train_ratio: float | None,
    ) -> Self:
        strategy = strategy or ("fixed" if name == "tfb" and panel.items > 1 else "rolling")
        _check(name, strategy, stride, train_ratio)
        if strategy == "fixed":
            if (split, stride, train_ratio) != ("ratio", 1, None):
                raise MorrowError(
                    "The fixed strategy tests the last rows once. Drop split, stride and train_ratio."
                )
            end = panel.lengths
            train = seen = np.maximum(end - horizon, 0)
        else:
            train, seen, end = borders(panel, split, name, train_ratio)
        if short := np.count_nonzero((end - seen < horizon) | (train < 1)):
            raise MorrowError(
                f"{short} of {panel.items} series are too short to train on and then test {horizon} steps. "
                "Give a shorter horizon, or try protocol tfb with the fixed strategy."
            )
        origins = [
            np.union1d(np.arange(low, high, stride), [high])
            for low, high in zip(seen, end - horizon, strict=True)
        ]
        if name == "tfb":
            origins = [some[:_MOST_ROLLINGS] for some in origins]
        item = np.repeat(np.arange(panel.items), [len(some) for some in origins])
        return cls(name, strategy, horizon, train, seen, Frames(panel, item, np.concatenate(origins)))


def _check(name: str, strategy: str, stride: int, train_ratio: float | None) -> None:
    if name not in ("tslib", "tfb"):
        raise unknown("protocol", name, ("tslib", "tfb"))
    if strategy not in ("rolling", "fixed"):
        raise unknown("strategy", strategy, ("rolling", "fixed"))
    if name == "tslib" and (strategy, stride, train_ratio) != ("rolling", 1, None):
        raise MorrowError("strategy, stride and train_ratio belong to TFB. Add protocol tfb, or drop them.")
    if train_ratio is not None and not 0 < train_ratio <= 1:
        raise MorrowError(f"train_ratio must be above 0 and at most 1; got {train_ratio}.")


class Scorer:
    """Takes forecasts a batch of windows at a time, and gives the protocol's metrics.

    Only the `scored` variables count. Missing values, and percentages of zero, are left out.
    """

    def __init__(self, protocol: Protocol, scored: list[int]) -> None:
        panel = protocol.tests.panel
        items = [
            np.asarray(panel.targets[start : start + n, 0][:, scored], float)
            for start, n in zip(panel.offsets, protocol.seen, strict=False)
        ]
        scales = [Scale.of(rows[None, :n]) for rows, n in zip(items, protocol.train, strict=True)]
        self.centre = filled(np.concatenate([scale.centre for scale in scales]))  # [items, 1, scored]
        self.spread = np.concatenate([np.where(scale.spread > 0, scale.spread, 1.0) for scale in scales])
        season = 1 if panel.calendar.step_seconds == _WEEK else panel.calendar.season
        self._seasonal_error = np.stack(
            [observed_mean(abs(rows[season:] - rows[:-season]), 0, True) for rows in items]
        )
        self._pooled = protocol.name == "tslib"
        self._batches: list[dict[str, np.ndarray]] = []

    def standardised(self, values: np.ndarray, item: np.ndarray) -> np.ndarray:
        return (values - self.centre[item]) / self.spread[item]

    def add(self, forecast: np.ndarray, actual: np.ndarray, item: np.ndarray) -> None:
        """`forecast` and `actual` are [windows, horizon, scored] in raw units; `item` is [windows]."""
        if self._pooled:
            error = abs(actual - forecast)
            scaled, relative = error / self.spread[item], _ratio(error, abs(actual))
            terms = {"mse": scaled**2, "mae": scaled, "mape": relative, "mspe": relative**2}
            self._batches.append({name: _sum_and_count(term) for name, term in terms.items()})
            return
        raw = _tfb_metrics(forecast, actual, self._seasonal_error[item])
        scale = self._seasonal_error[item] / self.spread[item]
        normalised = _tfb_metrics(self.standardised(forecast, item), self.standardised(actual, item), scale)
        by_window = raw | {f"{name}_norm": values for name, values in normalised.items()}
        self._batches.append({name: _sum_and_count(values) for name, values in by_window.items()})

    def metrics(self) -> dict[str, float]:
        """Under the protocol's own names. NaN where a metric is nowhere defined."""
        sums = {name: np.concatenate([batch[name] for batch in self._batches]) for name in self._batches[0]}
        metrics = {name: float(_ratio(*windows.sum(0))) for name, windows in sums.items()}
        if self._pooled:
            whole = sums["mse"][: len(sums["mse"]) // _PAPER_BATCH * _PAPER_BATCH]
            metrics |= {"rmse": metrics["mse"] ** 0.5, "mse_whole_batches": float(_ratio(*whole.sum(0)))}
        return metrics


def _tfb_metrics(
    forecast: np.ndarray, actual: np.ndarray, seasonal_error: np.ndarray
) -> dict[str, np.ndarray]:
    """Each metric for each window."""
    error, size = abs(actual - forecast), abs(actual) + abs(forecast)
    mse, mae = _window_mean(error**2), _window_mean(error)
    return {
        "mse": mse,
        "mae": mae,
        "rmse": np.sqrt(mse),
        "mape": 100 * _window_mean(_ratio(error, abs(actual))),
        "smape": 200 * _window_mean(_ratio(error, size)),
        "msmape": 200 * _window_mean(error / np.maximum(0.6, size + 0.1)),
        "wape": 100 * _ratio(mae, _window_mean(abs(actual))),
        "mase": _window_mean(_ratio(error, seasonal_error)),
    }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def _sum_and_count(terms: np.ndarray) -> np.ndarray:
    """[windows, ...] to [windows, 2], over the terms that are defined."""
    terms = terms.reshape(len(terms), -1)
    defined = ~np.isnan(terms)
    return np.stack([terms.sum(1, where=defined), np.count_nonzero(defined, axis=1)], axis=1)


def _window_mean(terms: np.ndarray) -> np.ndarray:
    return _ratio(*_sum_and_count(terms).T)
