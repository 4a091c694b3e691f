"""Telling the user what was decided and what to beware of."""

import sys
import warnings
from collections.abc import Iterable

from morrow._core.errors import MorrowWarning
from morrow._core.notes import Note
from morrow._training.run import World


def tell(notes: Iterable[Note], progress: bool | None = None) -> None:
    """Warnings are MorrowWarnings. Decisions go to standard error, unless `progress` is False."""
    for note in notes if World.launched().rank == 0 else ():
        if note.warning:
            warnings.warn(str(note), MorrowWarning, stacklevel=_caller_depth())
        elif progress is not False:
            print(note, file=sys.stderr)


def _caller_depth() -> int:
    """How far up the stack the user's own code is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("morrow."):
        frame, depth = frame.f_back, depth + 1
    return depth
