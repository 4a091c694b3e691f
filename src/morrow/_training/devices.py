"""Where a network runs, and in which precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch

from morrow._core.arrays import Array
from morrow._core.errors import MorrowError
from morrow._core.panel import Panel
from morrow._training import ranks

_BF16_CPU_WIDTH = 128  # narrower matrix products gain less than the casts cost


def resolve(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        index = ranks.local_rank() if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise MorrowError(f"PyTorch sees no GPU called {name!r} here. Use device 'cpu' or 'auto'.")
        return torch.device("cuda", index)
    return device


def resident(panel: Panel, device: torch.device) -> Panel:
    """The panel with its arrays on a GPU that has room for them, so that batches are gathered there."""
    arrays = {name: getattr(panel, name) for name in ("targets", "known", "past", "static")}
    size = sum(array.nbytes for array in arrays.values())
    if device.type != "cuda" or size > torch.cuda.mem_get_info(device)[0] / 4:
        return panel
    moved: dict[str, Array] = {name: torch.tensor(np.asarray(a), device=device) for name, a in arrays.items()}
    return replace(panel, **moved)


def mixed_precision(network: torch.nn.Module, device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware computes in it, and does not merely emulate it."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        widest = max((min(p.shape) for p in network.parameters() if p.ndim == 2), default=0)
        native = widest >= _BF16_CPU_WIDTH and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16) if native else nullcontext()


@contextmanager
def private_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and give the caller's random state back afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
