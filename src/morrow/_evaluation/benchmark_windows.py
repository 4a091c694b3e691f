"""A benchmark's test windows, forecast a few at a time, and saved as Time-Series-Library saves them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from morrow._core.files import atomic
from morrow._core.progress import progress_bar
from morrow._core.windows import Frames, Windows
from morrow._scoring.streaming import batches
from morrow.models._contract import Predictor

_BATCH_VALUES = 1 << 17


def forecasts(
    predictor: Predictor, tests: Frames, channels: Sequence[int], progress: bool | None
) -> Iterator[tuple[Frames, np.ndarray, np.ndarray]]:
    """Runs of `tests`, each with its means and its actual values, both [windows, horizon, channels]."""
    size = max(1, _BATCH_VALUES // (predictor.horizon * tests.panel.channels))
    with progress_bar("scoring", progress) as show:
        for start in range(0, len(tests), size):
            frames = tests[start : start + size]
            windows = Windows.at(frames.panel, frames.item, frames.origin)
            windows = windows[np.isin(windows.channel, channels)]
            means = np.concatenate([predictor.mean(batch) for batch in batches(predictor, windows)])
            shape, done = (len(frames), len(channels), -1), start + len(frames)
            yield frames, means.reshape(shape).mT, windows.labels(predictor.horizon).reshape(shape).mT
            show(done / len(tests), f"{done} of {len(tests)} windows")


@contextmanager
def saving(
    folder: Path | None, shape: tuple[int, int, int]
) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
    """A function that adds windows to pred.npy and true.npy."""
    if folder is None:
        yield lambda forecast, actual: None
        return
    with ExitStack() as stack:
        drafts = [stack.enter_context(atomic(folder / name)) for name in ("pred.npy", "true.npy")]
        files = [stack.enter_context(draft.open("wb")) for draft in drafts]
        for file in files:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )

        def add(forecast: np.ndarray, actual: np.ndarray) -> None:
            for file, values in zip(files, (forecast, actual), strict=True):
                file.write(values.astype("<f4").tobytes())

        yield add
