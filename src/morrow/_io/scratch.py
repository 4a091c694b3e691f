"""Arrays that live in a temporary file when they are too large for memory."""

import errno
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from morrow._core.errors import MorrowError

IN_MEMORY_BYTES = 256 << 20


def missing_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array full of NaN. A large one maps a file that has no name, and so goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= IN_MEMORY_BYTES:
        return np.full(shape, np.nan, dtype)
    page = np.full(1 << 18, np.nan, dtype)
    with scratch_file() as file:
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise OSError(errno.ENOSPC, f"there is less than {size / 1e9:.1f} GB")
        for _ in range(0, size, page.nbytes):  # a full disk fails a write, but kills a mapped store
            file.write(page.data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A temporary file with no name."""
    try:
        with tempfile.TemporaryFile(prefix="morrow-") as file:
            yield file
    except OSError as error:
        raise MorrowError(
            f"These data need room in {tempfile.gettempdir()} ({error.strerror}). "
            "Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from error
