"""The commands that look at data and prepare it."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import morrow
from morrow._cli.flags import AsJson, File, TableOutput, shared_flags, value_of
from morrow._cli.writing import check_result, write_result
from morrow._core.notes import Note
from morrow._io.options import ReadOptions

_LISTED = 12


@shared_flags(ReadOptions)
def inspect(options: dict[str, Any], file: File, as_json: AsJson = False) -> None:
    """Show what was understood of a file, and the flag that overrides each guess."""
    found = morrow.inspect(file, **options)
    if as_json:
        print(json.dumps(found, indent=2, ensure_ascii=False))
        return
    lengths = " to ".join(f"{length:,}" for length in dict.fromkeys([found["shortest"], found["longest"]]))
    lines = {
        "kind": "grid of {} × {}".format(*found["grid"]) if found["grid"] else "table",
        "time": found["time"],
        **{role: _listed(found[role]) for role in ("id", "target", "known", "past", "static")},
        "step": f"{found['step']} ({found['freq']})",
        "span": f"{found['start']} to {found['end']}",
        "series": f"{found['series']:,}, of {lengths} steps",
        "values": f"{found['observed']:,} observed, {found['gaps']:,} missing",
        "future": found["future_rows"] and f"{found['future_rows']:,} rows of known covariates",
    }
    for label, text in lines.items():
        if text:
            print(f"{label:8}{text}")
    for note in (Note(**entry) for entry in found["notes"]):
        print(f"{'warning' if note.warning else 'note':8}{note}")


@shared_flags(ReadOptions)
def grid(
    options: dict[str, Any],
    events: Annotated[str, Argument(help="A table with a time, a latitude and a longitude in each row.")],
    output: Annotated[Path, Option("-o", "--output", help="The grid to write: .nc or .zarr.")],
    cell: Annotated[str, Option(help="The side of a cell: 500m, 2km, or a number of degrees.")] = "500m",
    freq: Annotated[str, Option(help="The step between frames.")] = "30min",
    latitude: Annotated[str | None, Option(help="Its column, if the name does not tell.")] = None,
    longitude: Annotated[str | None, Option(help="Its column, if the name does not tell.")] = None,
    value: Annotated[str | None, Option(help="A column to sum. Default: count the events.")] = None,
    box: Annotated[str | None, Option(metavar="S,W,N,E", help="Default: all but far outliers.")] = None,
) -> None:
    """Count or sum events into the cells of a grid."""
    check_result(output, events)
    where = {"latitude": latitude, "longitude": longitude, "box": box}
    write_result(
        [morrow.grid(events, cell=value_of(cell), freq=freq, value=value, **where, **options)], output
    )


def example(
    name: Annotated[str, Argument(help="sales, its plan of promotions, or the grid city.")] = "sales",
    output: TableOutput = None,
) -> None:
    """Write a small simulated data set."""
    check_result(output)
    write_result([morrow.example(name)], output)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
