"""`forecast`: fit and forecast in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

from morrow._api.fitted_model import FittedModel
from morrow._api.fitting import Horizon, Location, fit_data
from morrow._api.forecasting import Request, gathered, history, pieces, ready
from morrow._api.options import FitOptions, takes
from morrow._api.reporting import check_report, report_forecast
from morrow._api.retesting import refitted
from morrow._api.totals import check_total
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
    check_report(report)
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
) -> tuple[Fitted, Source]:
    """A request that cannot be met is refused before the fit, not after it."""

    def check(source: Source, reading: ReadOptions, steps: int) -> None:
        request.intervals()
        with_future(source, future, steps + source.panel.calendar.slack, steps, reading)
        if request.total is not None:
            check_total(source, steps, request.total)

    fitted = fit_data(data, horizon, options, model, init, freeze, check=check)
    return fitted, ready(fitted, history(fitted, None, fitted.reading), future)
