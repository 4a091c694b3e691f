"""`impute`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from morrow._api.data import refuse_model_file
from morrow._api.options import RunOptions, split, takes
from morrow._api.rereading import check_reading
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._core.files import Location
from morrow._io.completing import completed, read_whole
from morrow._io.options import ReadOptions
from morrow._io.output import check_holds
from morrow._tasks.impute import imputed
from morrow._training.run import Budget, Run, World, interruptible
from morrow.models._fitted import Fitted


@takes(ReadOptions, RunOptions)
def impute(data: Any, **options: Any) -> Any:
    """Fill the gaps of a table or a grid, with a small network that learns to rebuild hidden values.

    Returns:
        The data with a row or frame for every step. Observed values are untouched, and `<name>_imputed`
        marks the others. A series with no value at all stays empty.
    """
    if data is None:
        raise MorrowError("There is nothing to fill. Give a table or a grid.")
    return impute_with(None, data, options)


def impute_with(
    fitted: Fitted | None, data: Any, options: Mapping[str, Any], output: Location | None = None
) -> Any:
    """`fitted` lends its roles and its calendar and, with no `data`, its history.

    A result that the file `output` could not hold is refused before any training.
    """
    reading, running = split(options, ReadOptions, RunOptions)
    if running.context:
        raise MorrowError("impute chooses how far to look from the length of each gap. Leave context out.")
    refuse_model_file(data)
    if fitted:
        check_reading(fitted, reading, data is not None)
    budget = Budget.starting_now(running.seconds(), running.steps, World.launched())
    if fitted and data is None:
        source, clean = replace(fitted.source, notes=[]), fitted.source.layout.history(fitted.source.panel)
    elif fitted and not fitted.general:
        source, clean = read_whole(data, fitted.reading_with(reading), fitted.source)
    else:
        source, clean = read_whole(data, reading, None)
    panel = source.panel
    rows = int(panel.lengths.sum()) * panel.channels // panel.variables
    check_holds(output, grid=bool(panel.grid), rows=rows, columns=1 + 2 * panel.variables)
    tell(
        (replace(x, text=x.text.replace("Forecasting ", "Filling ", 1)) for x in source.notes),
        running.progress,
    )
    run = Run(
        budget=budget, seed=running.seed, device=running.device, progress=running.progress, name="impute"
    )
    with interruptible(budget.interrupt):
        return completed(clean, source.layout, imputed(panel, run))
