"""Where a command's result goes."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from morrow._core.errors import MorrowError
from morrow._core.files import check_writable
from morrow._io.grids import NETCDF_ENDINGS, is_grid
from morrow._training import ranks

_GRID_OUTPUTS = (*NETCDF_ENDINGS, ".zarr")


def check_output(path: Path | None, *inputs: str | Path | None) -> None:
    """Refuse before any work: a place that cannot be written, or one of the command's own inputs."""
    if path is None:
        return
    check_writable(path)
    if path.exists() and any(given and Path(given).exists() and path.samefile(given) for given in inputs):
        raise MorrowError(f"{path} is also an input, and would be lost. Choose another name for the output.")


def check_result_output(path: Path | None, *inputs: str | Path | None) -> None:
    from morrow._io.output import check_table_path

    check_output(path, *inputs)
    if path is None or path.suffix.lower() not in _GRID_OUTPUTS:
        check_table_path(path)


def write_result(pieces: Iterable[Any], path: Path | None) -> None:
    """Pieces of a table, or a grid's one Dataset. Under `torchrun`, only the first process writes."""
    from morrow._io.output import write_table

    if ranks.rank():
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
