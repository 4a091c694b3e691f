"""The commands that put Morrow behind an address."""

from typing import Annotated

from typer import Argument, Option

import morrow


def app(
    port: Annotated[int | None, Option(metavar="N", help="Default: any that is free.")] = None,
    browser: Annotated[bool, Option(help="Whether to open the page in your browser.")] = True,
) -> None:
    """Forecast on a page in your browser. Nothing leaves this computer."""
    morrow.app(port=port, browser=browser)


def serve(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Model files, each served under its stem.")
    ],
    host: Annotated[
        str, Option(metavar="H", help="Any but this computer's own needs MORROW_TOKEN in the environment.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes any that is free.")] = 8000,
) -> None:
    """Answer for saved models over HTTP: POST /models/NAME/forecast."""
    morrow.serve(models, host=host, port=port)
