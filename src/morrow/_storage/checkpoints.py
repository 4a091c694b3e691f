"""The folder in which a long fit keeps its progress, beside the model file that it will become."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.files import atomic, check_writable
from morrow._training import ranks
from morrow.models._base import Model, Task

_LABEL = "fit.sha256"
_SAMPLED_VALUES = 1 << 20


@contextmanager
def checkpoint_folder(
    output: str | os.PathLike[str] | None, resume: bool, model: Model, tasks: Sequence[Task]
) -> Iterator[Path | None]:
    """Yield `<output>.checkpoints`, which is removed once there is nothing in it to carry on from."""
    if output is None:
        if resume:
            raise MorrowError("resume needs output: checkpoints are kept beside the model file.")
        yield None
        return
    check_writable(output)
    folder, fingerprint = Path(f"{os.fspath(output)}.checkpoints"), _fingerprint(model, tasks)
    label = folder / _LABEL
    if folder.is_file() or any(not _is_ours(entry) for entry in folder.glob("*")):
        raise MorrowError(
            f"{folder} would be replaced by this fit's checkpoints. Move it, or choose another output."
        )
    carries_on = resume and label.exists()
    if carries_on and label.read_text() != fingerprint:
        raise MorrowError(
            f"The checkpoints in {folder} come from other data or other options. Repeat the first command "
            "exactly, or leave resume out to start again."
        )
    ranks.largest(0)  # every rank has looked before one of them writes
    if ranks.rank() == 0 and not carries_on:
        _remove(folder)
        with atomic(folder) as draft:
            draft.mkdir()
            (draft / label.name).write_text(fingerprint)
    ranks.largest(0)
    finished = False
    try:
        yield folder
        finished = not tasks[0].run.budget.interrupt.is_set()
    finally:
        if ranks.rank() == 0 and (finished or not any(folder.glob("*.safetensors"))):
            _remove(folder)


def _is_ours(entry: Path) -> bool:
    """A hidden entry may be the draft of a write that was killed."""
    return entry.name == _LABEL or entry.suffix == ".safetensors" or entry.name.startswith(".")


def _remove(folder: Path) -> None:
    """The label goes first, so that a folder that is only half removed is never resumed from."""
    (folder / _LABEL).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _fingerprint(model: Model, tasks: Sequence[Task]) -> str:
    digest = hashlib.sha256(repr(model).encode())
    for task in tasks:
        panel, run = task.train, task.run
        digest.update(repr((task.horizon, task.context, task.freeze, run.seed, run.budget.steps)).encode())
        digest.update(repr((panel.schema, task.init and task.init.model)).encode())
        for array in (panel.targets, panel.known, panel.past, panel.starts, panel.lengths):
            digest.update(np.ascontiguousarray(array[:: 1 + array.size // _SAMPLED_VALUES]).tobytes())
    return digest.hexdigest()
