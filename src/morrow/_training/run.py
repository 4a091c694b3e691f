"""How long to train, where, and with which settings."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from morrow._training import ranks


@dataclass(frozen=True)
class Budget:
    """A deadline on the monotonic clock, a fixed number of steps, both or neither.

    With neither, a model trains for as long as its recipe says.
    """

    deadline: float | None = None
    steps: int | None = None
    interrupt: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def starting_now(cls, seconds: float | None, steps: int | None = None) -> "Budget":
        return cls(None if seconds is None else time.monotonic() + seconds, steps)

    def remaining(self) -> float:
        """Seconds left, as all ranks agree: infinite with no deadline, and 0 after Ctrl-C."""
        left = float("inf") if self.deadline is None else self.deadline - time.monotonic()
        return -ranks.largest(0.0 if self.interrupt.is_set() else -max(left, 0.0))

    def share(self, fraction: float, reserve: float = 0.0) -> "Budget":
        """A fraction of the time that is left once `reserve` seconds are set aside."""
        if self.deadline is None:
            return self
        seconds = fraction * max(self.remaining() - reserve, 0.0)
        return replace(self, deadline=time.monotonic() + seconds)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Make a first Ctrl-C end the budget, which keeps the best model so far. A second one aborts."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def finish(*_: object) -> None:
            self.interrupt.set()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, finish)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One training run's circumstances. `name` labels its progress bar, its checkpoint and its logs."""

    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    device: str = "auto"
    progress: bool | None = None
    checkpoints: Path | None = None
    logs: Path | None = None
    name: str = "training"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a model likes to be trained.

    Attributes:
        steps: The schedule's length, unless the budget fixes the steps or its time runs out first.
        micro_batch: How many examples go through the network at once on a CPU, to stay in its cache.
        averaging: The weights that are validated and kept are a moving average over about this share of
            the steps so far; 0 keeps the raw weights.
        patience: Training stops after this many validation checks in a row without a gain.
    """

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01
    micro_batch: int | None = None
    warm_up: float = 0.05
    clip: float = 1.0
    averaging: float = 0.1
    checks: int = 12
    patience: int = 4
