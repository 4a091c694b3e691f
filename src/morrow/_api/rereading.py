"""Which reading options a fitted model leaves open."""

from dataclasses import asdict

from morrow._core.errors import MorrowError
from morrow._io.future import supplied
from morrow._io.options import ReadOptions
from morrow.models._fitted import Fitted


def check_reading(fitted: Fitted, reading: ReadOptions, has_data: bool) -> None:
    """Refuse an option that would have no effect. One that repeats what the fit had is harmless."""
    schema = fitted.source.panel.schema
    roles = {
        "id": schema.ids,
        "time": schema.time,
        "target": schema.targets,
        "known": supplied(schema),
        "past": schema.past,
        "static": schema.static,
    }
    for name, given in asdict(reading).items():
        if given in (None, getattr(fitted.reading, name), roles.get(name)):
            continue
        if not has_data:
            raise MorrowError(
                f"{name} says how to read data, but none are given. Give data, or leave it out."
            )
        if name in roles and not fitted.general:
            raise MorrowError(
                f"The model keeps the {name} that it was fitted with, {roles[name]!r}. "
                f"Leave {name} out, and name the columns as they were in the fit."
            )
