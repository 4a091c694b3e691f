"""Decisions and warnings, kept as data so that the terminal, `inspect` and reports show the same ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """One sentence on something that Morrow decided or noticed.

    `option` is the argument that overrides the decision. A `warning` may make the result wrong.
    """

    text: str
    option: str | None = None
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.text} (--{self.option.replace('_', '-')})" if self.option else self.text
