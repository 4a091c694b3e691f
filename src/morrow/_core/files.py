"""Writes that either finish or leave the old file whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from morrow._core.errors import MorrowError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a hopeless destination before any work is spent on it."""
    target = Path(path)
    if not target.parent.is_dir():
        raise MorrowError(f"Cannot write {target}: the folder {target.parent} does not exist. Create it.")
    if target.is_dir() and target.suffix != ".zarr":
        raise MorrowError(f"Cannot write {target}: it is a folder. Give a file name.")


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name. What is written there replaces `path` on success."""
    check_writable(path)
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".morrow-") as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, draft)
            elif target.exists():  # a folder cannot be renamed over another
                target.rename(Path(folder, ".replaced"))
            draft.replace(target)
    except OSError as error:
        raise MorrowError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place; "
            "any earlier file there is unchanged."
        ) from error
