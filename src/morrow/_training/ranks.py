"""Processes launched together by `torchrun`. Alone, every function here is trivial."""

import atexit
import os
from functools import cache
from typing import Any


def size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if size() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def largest(value: float) -> float:
    """The largest of the ranks' values. Every rank must ask at the same point of the program."""
    if size() == 1:
        return value
    import torch
    import torch.distributed as distributed

    shared = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX, group=join())
    return float(shared)


@cache
def join() -> Any:
    """Join the other ranks. The group returned talks through the CPU, so it never waits for a GPU."""
    import torch.distributed as distributed

    if not distributed.is_initialized():
        distributed.init_process_group()
        atexit.register(distributed.destroy_process_group)
    return distributed.new_group(backend="gloo")
