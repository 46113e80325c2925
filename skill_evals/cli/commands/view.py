"""The `view` command."""

import os
import sys
import threading
from contextlib import suppress
from typing import Annotated
lazy import webbrowser

import typer

from skill_evals.errors import UsageError
from skill_evals.model.runs import ExitStatus
from skill_evals.reports.terminal.console import Console
lazy from skill_evals.reports.html.server import ViewerServer
lazy from skill_evals.reports.html.viewer import RunViewer


def execute_view(
    *,
    run: Annotated[str, typer.Argument(metavar="RUN", help="last, last~1, a run's id, or a --json report.")] = "last",
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", help="Listen on this port, not on any free one.", show_default=False
        ),
    ] = 0,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in your browser.")] = True,
) -> int:
    """Browse the stored runs, and mark MANUAL and PARTIAL cases. Starts no agent.

    The page is served to this machine only, until you press Ctrl-C.

    \b
    skill-eval view
    skill-eval view main.json --no-open --port 8123
    """
    viewer = RunViewer(run)
    console = Console()
    try:
        server = ViewerServer(viewer, port)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    with server, suppress(KeyboardInterrupt):
        console.print_line(server.url)
        console.print_line(("Whoever has this address can read the runs and mark them. Ctrl-C stops.", "dim"))
        console.stream.flush()
        if browser and console.is_terminal and _has_desktop():
            # With some browsers, `webbrowser.open` blocks until the browser exits.
            threading.Thread(target=webbrowser.open, args=[server.create_one_time_url()], daemon=True).start()
        server.serve_forever()
    return ExitStatus.OK


def _has_desktop() -> bool:
    """Return whether a graphical browser can start. Otherwise `webbrowser` would run a text browser here."""
    if sys.platform in ("win32", "darwin"):
        return True
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
