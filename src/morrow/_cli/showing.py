"""What a command shows beside its result: a plot in a file, and a summary on a terminal."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from morrow._core.files import atomic
from morrow._training.run import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from morrow import Backtest
    from morrow._io.layout import Source

Report = Annotated[Path | None, Option(metavar="R.html", help="Write a report, with a backtest as evidence.")]
Plot = Annotated[Path | None, Option(metavar="FILE.png", help="Draw the result: .png, .svg or .pdf.")]


def plot_forecast(result: Any, source: "Source", total: str | None, path: Path) -> None:
    from morrow._report.figures import figure
    from morrow._report.outlook import outlook

    save_plot(figure(outlook(result, source, total)), path)


def save_plot(figure: "Figure", path: Path) -> None:
    if World.launched().rank == 0:
        with atomic(path) as draft:
            figure.savefig(draft)


def summarise_forecast(piece: Any, source: "Source", total: str | None, progress: bool | None) -> None:
    """`piece` is the first of the result, so that a large one need not be held."""
    if _watched(progress):
        from morrow._report.outlook import outlook
        from morrow._report.terminal import show_forecast

        show_forecast(outlook(piece, source, total), source.panel.items * source.panel.channels)


def summarise_backtest(result: "Backtest", progress: bool | None) -> None:
    if _watched(progress):
        from morrow._api.backtesting import evidence_of
        from morrow._report.terminal import show_backtest

        show_backtest(evidence_of(result))


def _watched(progress: bool | None) -> bool:
    return sys.stderr.isatty() and progress is not False and World.launched().rank == 0
