"""Signals that end a run: clean up before they take effect, or postpone them."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Run the block's cleanup before SIGTERM or SIGHUP ends the process. A program's own handlers stay."""

    def stop(number: int) -> None:
        raise SystemExit(128 + number)

    with _intercept([x for x in _TERMINATING if signal.getsignal(x) == signal.SIG_DFL], stop):
        yield


@contextmanager
def postpone_signals() -> Iterator[None]:
    """Let the block finish before Ctrl-C, SIGTERM or SIGHUP takes effect."""
    restorable = [x for x in (signal.SIGINT, *_TERMINATING) if signal.getsignal(x) is not None]
    with _intercept(restorable, lambda number: None):
        yield


@contextmanager
def _intercept(numbers: Iterable[int], react: Callable[[int], None]) -> Iterator[None]:
    """Call `react` on the first of these signals, and send that signal again after the block."""
    received: list[int] = []

    def receive(number: int, _: object) -> None:
        if not received:
            received.append(number)
            react(number)

    can_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, receive) for number in numbers if can_handle}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
