"""The `morrow` command. Wiring only; each command imports what it needs when it runs."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

import morrow
from morrow._cli import data, deploying, forecasting, research
from morrow._core.errors import MorrowError, MorrowWarning

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _command in (forecasting.forecast, forecasting.fit, forecasting.backtest, forecasting.pretrain):
    app.command()(_command)
for _command in (data.inspect, data.grid, data.example, research.benchmark):
    app.command()(_command)
for _command in (deploying.impute, deploying.export):
    app.command()(_command)
app.command("import")(research.import_checkpoint)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"morrow {morrow.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Dated forecasts with honest intervals, from the table or grid you already have.

    Try it on simulated data: morrow example | morrow forecast - --horizon 14 --target sales
    """


def main(arguments: list[str] | None = None) -> None:
    """A mistake that the user can mend is one message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", MorrowWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            _run(arguments)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            sys.exit(1)
        except (MorrowError, OSError) as error:
            print(f"Error: {_message(error)}", file=sys.stderr)
            sys.exit(2)


def _run(arguments: list[str] | None) -> None:
    """Flush standard output here, since a failure on the way out of Python cannot be caught."""
    try:
        app(arguments, prog_name="morrow")
    finally:
        try:
            print(end="", flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again
            raise


def _message(error: Exception) -> str:
    """The system names the file that failed it, unless that is a stream."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if error.filename:
        return f"Cannot open {error.filename}: {error.strerror}. Check its name and folder."
    return f"Cannot write the output: {error.strerror}. Free some space, or send it elsewhere."
