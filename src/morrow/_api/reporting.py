"""Writing reports. The page's code is loaded only when one is asked for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from morrow._core.errors import MorrowError
from morrow._core.files import atomic, check_writable
from morrow._io.source import Source
from morrow._training import ranks
from morrow.models._fitted import Fitted

if TYPE_CHECKING:
    from morrow._report.evidence import Evidence

Destination = str | os.PathLike[str]


def check_report(path: Destination | None) -> None:
    check_destination("report", path, (".html", ".htm"))


def check_destination(option: str, path: Destination | None, endings: Sequence[str]) -> None:
    """Refuse, before any fit, a place where the file could not go."""
    if path is None:
        return
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in endings:
        raise MorrowError(f"{option} takes a file name that ends in {' or '.join(endings)}; got {path}.")
    check_writable(path)
    if not os.access(Path(path).resolve().parent, os.W_OK | os.X_OK):
        raise MorrowError(f"Cannot write {path}: its folder is read-only. Choose another place.")


def report_forecast(
    path: Destination,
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


def report_backtest(path: Destination, evidence: "Evidence") -> None:
    from morrow._report.page import backtest_page

    _write(path, backtest_page(evidence))


def _write(path: Destination, page: str) -> None:
    if ranks.rank() == 0:
        with atomic(path) as draft:
            draft.write_text(page, encoding="utf-8")
