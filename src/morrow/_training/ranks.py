"""Processes launched together by `torchrun`. Alone, every function here is trivial."""

import atexit
import os
from functools import cache
from typing import Any


def size() -> int:
    return _from_torchrun("WORLD_SIZE", 1)


def rank() -> int:
    return _from_torchrun("RANK", 0)


def local_rank() -> int:
    return _from_torchrun("LOCAL_RANK", 0)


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
        distributed.init_process_group(_backends())
        atexit.register(distributed.destroy_process_group)
    return distributed.new_group(backend="gloo")


def _from_torchrun(name: str, alone: int) -> int:
    """Job schedulers set the same variables for processes that have nothing to do with each other."""
    return int(os.environ.get(name, alone)) if "TORCHELASTIC_RUN_ID" in os.environ else alone


def _backends() -> str:
    """Left to choose, torch serves only the accelerator, although the fit may run on CPUs."""
    import torch

    if not torch.cuda.is_available():
        return "cpu:gloo"
    return "cpu:gloo,cuda:nccl" if torch.distributed.is_nccl_available() else "cpu:gloo,cuda:gloo"
