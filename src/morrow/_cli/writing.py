"""Where a command's result goes."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from morrow._io.grids import is_grid
from morrow._training.run import World


def check_result(
    output: Path | None,
    *inputs: str | Path | None,
    report: Path | None = None,
    plot: Path | None = None,
    logs: str | None = None,
) -> None:
    """Refuse, before any work, a place that cannot take the result or what is written beside it."""
    from morrow._api.destinations import check_destinations
    from morrow._io.output import check_result_path

    check_destinations(inputs, output=output, report=report, plot=plot, logs=logs)
    check_result_path(output)


def write_result(pieces: Iterable[Any], path: Path | None) -> None:
    """Pieces of a table, or a grid's one Dataset. Under `torchrun`, only the first process writes."""
    from morrow._io.output import write_table

    if World.launched().rank:
        return
    rest = iter(pieces)
    first = next(rest)
    if not is_grid(first):
        write_table(itertools.chain([first], rest), path)
        return
    from morrow._io.grids.files import flattened, write_grid

    if path is None:
        write_table([flattened(first)], None)
    else:
        write_grid(first, path)
