"""The verbs that read and prepare data."""

from collections.abc import Sequence
from typing import Any

from morrow._api.options import plain, split, takes
from morrow._api.telling import tell
from morrow._core.errors import MorrowError
from morrow._io import source
from morrow._io.options import ReadOptions
from morrow._storage.archive import is_archive


@takes(ReadOptions)
def read(path: Any, **options: Any) -> Any:
    """A file as people save it, as a clean pandas frame or, for a grid, an xarray Dataset.

    Each guess is printed with the option that overrides it. docs/files.md says what is accepted.
    """
    refuse_model_file(path)
    data, notes = source.read(path, *split(options, ReadOptions))
    tell(notes)
    return data


@takes(ReadOptions)
def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """What was understood of the data: roles, step, span, gaps, and each guess and warning."""
    refuse_model_file(data)
    return source.summary(source.load(data, *split(options, ReadOptions)))


@takes(ReadOptions)
def grid(
    events: Any,
    *,
    cell: str | float = "500m",
    freq: str = "30min",
    latitude: str | None = None,
    longitude: str | None = None,
    value: str | None = None,
    box: Sequence[float] | str | None = None,
    **options: Any,
) -> Any:
    """Count events, or sum their `value`, into an xarray Dataset of time, latitude and longitude.

    Args:
        events: A table with a time, a latitude and a longitude in each row.
        cell: The side of a cell: a length such as "500m" or "2km", or a number of degrees.
        freq: The step between frames.
        latitude, longitude: The columns, where their names do not tell.
        value: A column to sum. By default events are counted.
        box: South, west, north, east. By default a box that far outliers do not stretch.
    """
    from morrow._io.grids.events import grid_events

    (reading,) = split(options, ReadOptions)
    where = {"latitude": latitude, "longitude": longitude, "box": plain(box)}
    dataset, notes = grid_events(events, reading, cell=plain(cell), freq=freq, value=value, **where)
    tell(notes)
    return dataset


def refuse_model_file(data: object) -> None:
    """The readers would take it for a zip of tables."""
    if is_archive(data):
        raise MorrowError(
            f"{data} is a model file, and data are needed here. Use it with `morrow forecast --from`, or "
            "open it with morrow.load."
        )
