"""Writing reports. The page's code is loaded only when one is asked for."""

from typing import TYPE_CHECKING, Any

from morrow._core.files import Location, atomic
from morrow._io.source import Source
from morrow._training.run import World
from morrow.models._fitted import Fitted

if TYPE_CHECKING:
    from morrow._report.evidence import Evidence


def report_forecast(
    path: Location,
    fitted: Fitted,
    source: Source,
    result: Any,
    total: int | str | None,
    evidence: "Evidence | str",
) -> None:
    """`result` is a pandas frame or a Dataset. `evidence` is a backtest, or the reason that there is none."""
    from morrow._report.outlook import outlook
    from morrow._report.page import forecast_page

    _write(path, forecast_page(fitted, source, outlook(result, source, total), total, evidence))


def report_backtest(path: Location, evidence: "Evidence") -> None:
    from morrow._report.page import backtest_page

    _write(path, backtest_page(evidence))


def _write(path: Location, page: str) -> None:
    if World.launched().rank == 0:
        with atomic(path) as draft:
            draft.write_text(page, encoding="utf-8")
