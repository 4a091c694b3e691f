"""`backtest`, and its result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from morrow._api.data import refuse_model_file
from morrow._api.destinations import check_destinations
from morrow._api.fitting import Horizon, fit_notes, new_task, steps_in
from morrow._api.options import FitOptions, at_least, reading_and_fitting, takes
from morrow._api.reporting import report_backtest
from morrow._api.telling import tell
from morrow._core.errors import MorrowError, unknown
from morrow._core.files import Location
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._evaluation.backtest import Fit, Replay, replay, rolling_origins
from morrow._evaluation.backtest_tables import BREAKDOWNS, forecast_table, score_table
from morrow._io.future import supplied
from morrow._io.options import ReadOptions
from morrow._io.output import check_holds
from morrow._io.source import Source, load, read_plan
from morrow._report.evidence import Evidence
from morrow._training.run import Budget, World
from morrow.models import Model, SeasonalNaive
from morrow.models._forecaster import Forecaster, fit_forecaster
from morrow.models._registry import resolve

DEFAULT_WINDOWS = 5
_YARDSTICK = SeasonalNaive()


class Backtest:
    """Forecasts from past cutoffs, and their scores. Get one from `backtest`."""

    def __init__(self, replayed: Replay, levels: tuple[float, ...]) -> None:
        self._replay, self._levels = replayed, levels

    @cached_property
    def forecasts(self) -> Any:
        """The forecast table, with `model`, `cutoff` (the last time that the forecast saw) and `actual`."""
        return self._replay.source.layout.native(forecast_table(self._replay, self._levels))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model. docs/backtests.md defines the columns."""
        return score_table(self._replay, self._levels)

    def scores_by(self, breakdown: str) -> pd.DataFrame:
        """The scores of each model for each "series", "step" or "cutoff"."""
        if breakdown not in BREAKDOWNS:
            raise unknown("breakdown", breakdown, BREAKDOWNS)
        return score_table(self._replay, self._levels, breakdown)

    @property
    def skipped(self) -> int:
        """How many windows were left out, for want of history before them or of values in them."""
        return self._replay.skipped

    @property
    def notes(self) -> list[str]:
        """What was decided, and warned of, in reading, fitting and scoring."""
        return [str(note) for note in self._replay.source.notes]

    def __repr__(self) -> str:
        return self.scores.to_string(index=False, float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        from morrow._report.page import notebook_card

        evidence = evidence_of(self)
        return notebook_card(f"{evidence.model}: {evidence.verdict}", self.scores, self._replay.source.notes)


def evidence_of(result: Backtest) -> Evidence:
    return Evidence(result._replay, result._levels)


@takes(ReadOptions, FitOptions)
def backtest(
    data: Any,
    horizon: Horizon,
    *,
    models: str | Model | Sequence[str | Model] | None = None,
    model: str | Model | None = None,
    windows: int | None = None,
    step: Horizon | None = None,
    cutoffs: Iterable[Any] | None = None,
    gap: Horizon = 0,
    refit: bool | int = False,
    future: Any = None,
    report: Location | None = None,
    **options: Any,
) -> Backtest:
    """Forecast from past cutoffs, and score the forecasts beside seasonal naive's.

    Args:
        models: Names or configured models. Default: "auto". `model` is the same for one.
        windows: How many cutoffs, 5 by default. The last window ends where each series does.
        step: From one cutoff to the next. Default: the horizon.
        cutoffs: The times of the cutoffs, in place of `windows` and `step`. Each is the last time seen.
        gap: Steps after each cutoff that are skipped before the horizon starts.
        refit: Fit again at every cutoff, or at every n-th. By default there is one fit, before the first.
        future: Known covariates as they were predicted, with a `cutoff` column. Default: the realised ones.
        report: An HTML file to write, with the verdict and the evidence for it.
        options: As for `fit`. Each fit has its own `time_limit`.
    """
    check_destinations([data, future], report=report, logs=options.get("logs"))
    if models is not None and model is not None:
        raise MorrowError("Give either model or models, not both.")
    listed = [models] if isinstance(models, str | Model) else [] if models is None else list(models)
    result = backtest_data(
        data, horizon, options, listed or [model or "auto"],
        windows=windows, step=step, cutoffs=cutoffs, gap=gap, refit=refit, future=future,
    )  # fmt: skip
    if report is not None:
        report_backtest(report, evidence_of(result))
    return result


def backtest_data(
    data: Any,
    horizon: Horizon,
    options: Mapping[str, Any],
    models: Sequence[str | Model],
    *,
    windows: int | None,
    step: Horizon | None,
    cutoffs: Iterable[Any] | None,
    gap: Horizon,
    refit: bool | int,
    future: Any,
    output: Location | None = None,
) -> Backtest:
    """Forecasts that the file `output` could not hold are refused before any fit."""
    reading, fitting = reading_and_fitting(options)
    chosen = [resolve(one) for one in models]
    refuse_model_file(data)
    at_least("refit", int(refit), 0)
    source = load(data, reading, fitting.holidays).without_absurd_values()
    tell(source.notes, fitting.progress)
    panel, notes, told = source.panel, list[Note](), len(source.notes)
    steps, skipped = steps_in(horizon, panel), steps_in(gap, panel, "gap", low=0)
    if cutoffs is None:
        at_least("windows", windows, 1)
        stride = steps if step is None else steps_in(step, panel, "step")
        origins = rolling_origins(
            panel, skipped + steps, windows or default_windows(panel, skipped + steps, stride), stride
        )
    elif windows is None and step is None:
        origins = _origins_at(panel, cutoffs)
    else:
        raise MorrowError("cutoffs replaces windows and step. Give one or the other.")
    if future is not None and not supplied(panel.schema):
        raise MorrowError("future holds known covariates, but none is named. Add known, or leave future out.")
    source = source.seasoned(fitting.season, panel.until(origins[0]))
    tell(source.notes[told:], fitting.progress)
    plan = None if future is None else read_plan(source, future, reading, notes)
    fits = fits_for(chosen, skipped + steps, fitting)
    if output is not None:
        check_holds(output, grid=False, rows=len(fits) * _window_count(panel, origins) * steps)
    replayed = replay(source, fits, origins, horizon=steps, gap=skipped, refit=int(refit), plan=plan)
    return concluded(replayed, fitting, notes, realised=plan is None)


def fits_for(models: Sequence[Model], horizon: int, options: FitOptions) -> dict[str, Fit]:
    """A way to fit each model, under a name of its own, and seasonal naive too."""

    def fit_of(model: Model, options: FitOptions) -> Fit:
        def fit(panel: Panel) -> Forecaster:
            budget = Budget.starting_now(options.seconds(), options.steps, World.launched())
            return fit_forecaster(model, new_task(panel, horizon, options, budget), options.quantiles)

        return fit

    plain = replace(options, context=None)  # `context` is for the models, and must not move the yardstick
    return {name: fit_of(x, plain if x == _YARDSTICK else options) for x, name in model_names(models).items()}


def model_names(models: Sequence[Model]) -> dict[Model, str]:
    """A name for each model and for the yardstick, which alone is called plain seasonal-naive."""
    names, seen = {}, Counter([_YARDSTICK.name])
    for model in dict.fromkeys([*models, _YARDSTICK]):
        seen[model.name] += model != _YARDSTICK
        first = model == _YARDSTICK or seen[model.name] == 1
        names[model] = model.name if first else f"{model.name} ({seen[model.name]})"
    return names


def concluded(replayed: Replay, options: FitOptions, notes: list[Note], realised: bool) -> Backtest:
    source: Source = replayed.source
    for name, forecaster in replayed.forecasters.items():
        notes += fit_notes(forecaster, source, options.context) if name != SeasonalNaive.name else []
    if realised:
        notes += realised_notes(source.panel)
    if replayed.skipped:
        notes.append(
            Note(f"{replayed.skipped} windows were left out: no history before them, or no value in them.")
        )
    tell(notes, options.progress)
    return Backtest(
        replace(replayed, source=replace(source, notes=[*source.notes, *notes])), options.quantiles
    )


def realised_notes(panel: Panel) -> list[Note]:
    names = ", ".join(supplied(panel.schema))
    text = f"The realised values of {names} were used, as if predicted without error."
    return [Note(text, "future")] if names else []


def default_windows(panel: Panel, steps: int, stride: int) -> int:
    """Fewer than usual where more would take over half of a typical series."""
    return int(np.clip((np.median(panel.lengths) / 2 - steps) // stride + 1, 1, DEFAULT_WINDOWS))


def _window_count(panel: Panel, origins: Sequence[np.ndarray]) -> int:
    """Over all cutoffs, the series that have begun and have not ended."""
    running = ((panel.first_observed < lengths[:, None])[lengths < panel.lengths] for lengths in origins)
    return sum(int(series.sum()) for series in running)


def _origins_at(panel: Panel, cutoffs: Iterable[Any]) -> list[np.ndarray]:
    given = [cutoffs] if isinstance(cutoffs, str) or not isinstance(cutoffs, Iterable) else list(cutoffs)
    sample = panel.calendar.times(panel.starts[:1])
    try:
        if isinstance(sample, pd.DatetimeIndex):
            stamps = [pd.to_datetime(one, format="ISO8601") for one in given]
            times = pd.DatetimeIndex(
                [t.tz_convert(sample.tz) if t.tz else t.tz_localize(sample.tz) for t in stamps]
            )
        else:
            times = pd.Index(given if panel.calendar.dated else [int(one) for one in given])
        ticks = np.unique(panel.calendar.floor(times))
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise MorrowError(
            f"cutoffs must be times like the data's, such as {sample[0]}; got {given!r}."
        ) from error
    return [tick + 1 - panel.starts for tick in ticks]
