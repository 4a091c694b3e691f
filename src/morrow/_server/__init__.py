"""Morrow behind an address. Wiring only: it calls the public functions, and loads FastAPI when it starts."""

import os
import signal
import socket
import sys
import threading
import webbrowser

from morrow._core.messages import MorrowError, require
from morrow._core.options import at_least, at_most

_LOOPBACK = "127.0.0.1"


def app(*, port: int | None = None, browser: bool = True) -> None:
    """Serve a page to forecast on, to this computer alone, until Ctrl-C. It needs the `app` extra.

    Args:
        port: By default any that is free.
        browser: Whether to open the page in the usual browser.
    """
    require("fastapi", "app", "The app")
    uvicorn = require("uvicorn", "app", "The app")
    from morrow._server.page.routes import application

    with _listener(_LOOPBACK, port or 0) as listener:
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        server = uvicorn.Server(
            uvicorn.Config(
                application(listener.getsockname()[1]), log_level="warning", timeout_graceful_shutdown=2
            )
        )
        if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGHUP, server.handle_exit)  # closing the terminal removes the uploads too
        print(f"Morrow is at {address} Keep this window open; Ctrl-C stops it.", file=sys.stderr, flush=True)
        if browser:  # a text browser would not return
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        try:
            server.run([listener])
        except KeyboardInterrupt:  # raised again once the server has stopped
            return


def _listener(host: str, port: int) -> socket.socket:
    at_least("port", port, 0)
    at_most("port", port, 65_535)
    try:
        return socket.create_server((host, port))
    except OSError as error:
        raise MorrowError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.",
            mend="Stop the program that has it, or choose another with --port.",
            options=["port"],
        ) from error
