"""What each column means."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The roles of a table's columns, or of a grid's variables, by name.

    A covariate named in `categories` is held in a Panel as its index there; others are numbers.
    With `holidays`, a region's code, the last name in `known` is the flag that Morrow computes.
    """

    time: str
    targets: tuple[str, ...]
    ids: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    holidays: str | None = None

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.known + self.past + self.static
