"""Refusing a fit that could not end, before its memory is allocated or its time is spent."""

import math
import os

from morrow._core.errors import MorrowError
from morrow.models._base import Task

_MEMORY_SHARE = 0.5
_GRACE_SECONDS = 1.5


def check_affordable(name: str, task: Task, memory: float, seconds: float = 0.0) -> None:
    """`memory` is the bytes that the model needs, and `seconds` the least that it can be trained in."""
    sizes = f"a horizon of {task.horizon:,}" + (f" and a context of {task.context:,}" if task.context else "")
    if memory > _MEMORY_SHARE * installed_memory():
        raise MorrowError(
            f"{name} would need about {memory / 1e9:,.0f} GB for {sizes}, more than half of this machine's "
            "memory. Shorten context or horizon, or choose a smaller model or batch_size."
        )
    if seconds > task.run.budget.remaining() + _GRACE_SECONDS:
        raise MorrowError(
            f"{name} needs at least {seconds:,.0f} s for {sizes}. "
            "Raise time_limit, or shorten context or horizon."
        )


def installed_memory() -> float:
    """In bytes; infinite on Windows, which does not say."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
