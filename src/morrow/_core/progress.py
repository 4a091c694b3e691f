"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, shown: bool | None) -> Iterator[Callable[[float, str], None]]:
    """Yield a function of the fraction done and a remark. With `shown=None` only a terminal gets a bar."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield lambda fraction, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, note = TextColumn("{task.description}"), TextColumn("{task.fields[remark]}", markup=False)
    console = Console(stderr=True)
    with Progress(
        name, BarColumn(), TimeElapsedColumn(), note, console=console, transient=console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=1, remark="")
        yield lambda fraction, remark: bar.update(task, completed=fraction, remark=remark)
