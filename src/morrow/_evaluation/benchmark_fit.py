"""A fit on the rows that a protocol allows."""

from dataclasses import replace

import numpy as np

from morrow._core.panel import Panel
from morrow._core.sampling import hold_out
from morrow._scoring.splits import validation_after
from morrow._scoring.validation import Validation
from morrow.models._contract import Model, Predictor, Task

_BEFORE_UPDATE = 0.75


def fit_split(model: Model, task: Task, train_rows: np.ndarray) -> Predictor:
    """Learn from each item's first `train_rows` of `task.train`, and only validate on the rest.

    Where the protocol leaves no rest, the newest rows are held out and then learned from, as in any fit.
    """
    seen: Panel = task.train
    if np.any(train_rows < seen.lengths):
        validation = validation_after(seen, train_rows, task.horizon)
        return model.fit(replace(task, train=seen.until(train_rows), validation=validation))
    train, held = hold_out(seen, task.horizon)
    run = replace(task.run, budget=task.run.budget.share(_BEFORE_UPDATE))
    first = replace(task, train=train, validation=Validation.of(held, task.horizon), run=run)
    return model.fit(first).updated(task)
