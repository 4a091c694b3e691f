"""Time and memory of a training pass through one attention module: ProbSparse beside full attention.

    python benchmarks/attention.py

"Fused" is what the Transformer runs here: torch's kernel, which never stores the scores. "Plain" stores
them, as the code that Informer was measured against did. Times are the best of alternating runs. Memory is
the peak of torch's own allocations, beyond the input and the weights.
"""

import time
from collections.abc import Callable
from itertools import accumulate

import torch

from morrow import nn

LENGTHS = (96, 256, 512, 1024, 2048, 4096)
BATCH, WIDTH, HEADS = 2, 64, 4
RUNS = 3


def passes(length: int) -> dict[str, Callable[[], None]]:
    x = torch.randn(BATCH, length, WIDTH, requires_grad=True)
    full, sparse = nn.Attention(WIDTH, HEADS), nn.ProbSparseAttention(WIDTH, HEADS)
    return {
        "plain": lambda: full(x, carry=nn.ScoreCarry()).sum().backward(),
        "fused": lambda: full(x).sum().backward(),
        "ProbSparse": lambda: sparse(x).sum().backward(),
    }


def seconds(run: Callable[[], None]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def peak_bytes(run: Callable[[], None]) -> int:
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def main() -> None:
    print("| Length | Plain | Fused | ProbSparse | Speed-up on fused |\n|---|---|---|---|---|")
    for length in LENGTHS:
        runs = passes(length)
        memory = {name: peak_bytes(run) for name, run in runs.items()}
        rounds = [{name: seconds(run) for name, run in runs.items()} for _ in range(RUNS)]
        best = {name: min(times[name] for times in rounds) for name in runs}
        cells = [f"{1e3 * best[name]:.1f} ms, {memory[name] / 1e6:.1f} MB" for name in runs]
        print(f"| {length} | {' | '.join(cells)} | {best['fused'] / best['ProbSparse']:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
