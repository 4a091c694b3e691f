"""`forecast`: fit and forecast in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

from morrow._api.destinations import check_destinations
from morrow._api.fitted_model import FittedModel
from morrow._api.fitting import Horizon, fit_data
from morrow._api.forecasting import Request, gathered, history, pieces, ready
from morrow._api.options import FitOptions, takes
from morrow._api.reporting import report_forecast
from morrow._api.retesting import refitted
from morrow._core.files import Location
from morrow._io.options import ReadOptions
from morrow._io.source import Source, with_future
from morrow.models import Model
from morrow.models._fitted import Fitted


@takes(ReadOptions, FitOptions)
def forecast(
    data: Any,
    horizon: Horizon,
    *,
    model: str | Model | None = None,
    init: FittedModel | Location | None = None,
    freeze: str | Sequence[str] = (),
    future: Any = None,
    total: int | str | None = None,
    level: float | Sequence[float] | None = None,
    report: Location | None = None,
    **options: Any,
) -> Any:
    """Fit a model and forecast past the end of the data. See `fit` and `FittedModel.forecast`.

    A `report` holds a backtest with the same options, and so costs a second fit.
    """
    check_destinations([data, future, init], report=report, logs=options.get("logs"))
    request = Request(total, level)
    fitted, source = fit_for_forecast(data, horizon, options, model, init, freeze, future, request)
    result = gathered(pieces(fitted, source, request))
    if report is not None:
        evidence = refitted(fitted, source, total, options, init, freeze)
        report_forecast(report, fitted, source, result, total, evidence)
    return source.layout.native(result)


def fit_for_forecast(
    data: Any,
    horizon: Horizon,
    options: Mapping[str, Any],
    model: str | Model | None,
    init: FittedModel | Location | None,
    freeze: str | Sequence[str],
    future: Any,
    request: Request,
    output: Location | None = None,
) -> tuple[Fitted, Source]:
    """A request that cannot be met, or that the file `output` cannot hold, is refused before the fit."""

    def check(source: Source, reading: ReadOptions, steps: int) -> None:
        request.check(source, steps, output)
        with_future(source, future, steps + source.panel.calendar.slack, steps, reading)

    fitted = fit_data(data, horizon, options, model, init, freeze, check=check)
    return fitted, ready(fitted, history(fitted, None, fitted.reading), future)
