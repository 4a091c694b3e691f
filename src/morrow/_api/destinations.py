"""Checking everywhere that a verb will write, before it spends any time."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from morrow._core.errors import MorrowError
from morrow._core.files import Location, check_folder, check_outputs, lies_in


def check_destinations(
    inputs: Iterable[object],
    *,
    output: Location | None = None,
    report: Location | None = None,
    plot: Location | None = None,
    logs: Location | None = None,
) -> None:
    """`inputs` are all that the verb reads, as they were given: paths, frames or None."""
    _check_ending("report", report, (".html", ".htm"))
    _check_ending("plot", plot, (".png", ".svg", ".pdf"))
    files = [path for path in (output, report, plot) if path is not None]
    check_outputs(files, inputs)
    if logs and isinstance(logs, str | os.PathLike):  # the options refuse any other kind of value
        check_folder(logs)
        for path in files:
            if lies_in(logs, path):
                raise MorrowError(f"The output {path} would replace the logs. Choose another name.")


def _check_ending(option: str, path: Location | None, endings: Sequence[str]) -> None:
    if path is not None and not (
        isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in endings
    ):
        raise MorrowError(f"{option} takes a file name that ends in {' or '.join(endings)}; got {path}.")
