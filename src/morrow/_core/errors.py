"""The one error and the one warning that users meet."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class MorrowError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class MorrowWarning(UserWarning):
    """Something that the user should know before trusting a result."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> MorrowError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    near = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    mend = f"Choose from: {listed}." if names else "There are none to choose from."
    return MorrowError(f"There is no {kind} {name!r}.{hint} {mend}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MorrowError(
            f"{purpose} needs the {extra!r} extra. In Morrow's folder, run: pip install '.[{extra}]'"
        ) from error
