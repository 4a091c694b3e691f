"""The backtest behind a forecast's report. No model is scored on values that it learned from.

Where there can be no such backtest, the result is a sentence that says why.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from morrow._api.backtesting import default_windows, fits_for, model_names, realised_notes
from morrow._api.fitted_model import FittedModel, as_fitted
from morrow._api.fitting import new_task
from morrow._api.options import FitOptions, reading_and_fitting
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.files import Location
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._evaluation.backtest import Fit, replay, rolling_origins
from morrow._io.source import Source
from morrow._report import words
from morrow._report.evidence import Evidence
from morrow._report.traces import Total, period_steps
from morrow._training.run import Budget, World
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster, fit_forecaster

_MOST_VALUES = 2_000_000  # beyond this many forecasts, fewer windows are taken


def refitted(
    fitted: Fitted,
    source: Source,
    total: Total,
    options: Mapping[str, Any],
    init: FittedModel | Location | None,
    freeze: str | Sequence[str],
) -> Evidence | str:
    """Fit as `fitted` was, but without the newest rows, and forecast those."""
    fitting = replace(reading_and_fitting(options)[1], logs=None)
    start = None if init is None else as_fitted(init)

    def fit(panel: Panel) -> Forecaster:
        tell([Note("The report needs a backtest, which costs a second fit.", "report")], fitting.progress)
        task = new_task(
            panel,
            fitted.horizon,
            fitting,
            Budget.starting_now(fitting.seconds(), fitting.steps, World.launched()),
        )
        if start:
            frozen = (freeze,) if isinstance(freeze, str) else tuple(freeze or ())
            task = replace(task, init=start.forecaster.ensemble, freeze=frozen)
        return fit_forecaster(fitted.forecaster.ensemble.model, task, fitting.quantiles)

    return _evidence(fitted, source, total, fit, start, fitting.progress)


def replayed(fitted: Fitted, source: Source, total: Total) -> Evidence | str:
    """Forecast, with the model as it is, the rows of `source` that came after all that it was fitted on."""
    return _evidence(fitted, source, total, lambda panel: fitted.forecaster, fitted, None)


def _evidence(
    fitted: Fitted, source: Source, total: Total, fit: Fit, taught: Fitted | None, progress: bool | None
) -> Evidence | str:
    """`taught` is a model whose data `fit` already knows."""
    block = min(period_steps(source, total), fitted.horizon)
    steps = fitted.horizon // block * block
    model = fitted.forecaster.ensemble.model
    fits = fits_for([model], steps, FitOptions(quantiles=fitted.levels, progress=False))
    fits[model_names([model])[model]] = fit
    try:
        origins = _origins(source.panel, steps, taught)
        found = replay(replace(source, notes=realised_notes(source.panel)), fits, origins, horizon=steps)
        evidence = Evidence.of_totals(found, fitted.levels, block)
        if not np.isfinite(evidence.replay.actual).any():
            raise MorrowError("Every total in the recent history lacks a value.")
    except MorrowError as reason:
        tell([Note(f"The report has no backtest. {reason}")], progress)
        return str(reason)
    return evidence


def _origins(panel: Panel, steps: int, taught: Fitted | None) -> list[np.ndarray]:
    horizon = words.duration(panel.calendar, steps)
    if taught and taught.general:
        raise MorrowError("A pretrained model keeps no record of its data, so it may have seen any of these.")
    unseen = taught.source.panel.ends.max() if taught else panel.starts.min()
    if taught and panel.ends.max() - steps < unseen:
        (last,) = words.moments(panel.calendar.times(np.array([unseen - 1])))
        raise MorrowError(
            f"The model learned from data up to {last}. A fair test needs {horizon} of newer data."
        )
    if panel.lengths.max() < 2 * steps + 2:
        raise MorrowError(f"The history is too short to hold back {horizon}.")
    affordable = max(1, _MOST_VALUES // (panel.items * panel.channels * steps))
    origins = rolling_origins(panel, steps, min(default_windows(panel, steps, steps), affordable), steps)
    return [np.where(panel.starts + lengths >= unseen, lengths, 0) for lengths in origins]
