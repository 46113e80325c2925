"""The entry point: run the selected command, and convert its outcome to an exit status."""

import gc
import sys
lazy from typing import NoReturn

from skill_evals import __version__
lazy from skill_evals.cli import signals
lazy from skill_evals.cli.app import build_app, select_commands
lazy from skill_evals.errors import SkillEvalError
lazy from skill_evals.model.runs import ExitStatus
lazy from skill_evals.text.formatting import escape_unprintable


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if arguments[:1] == ["--version"]:
        print(f"skill-eval {__version__}")
        sys.exit(0)
    try:
        with signals.handle_termination_signals():
            signals.configure_standard_streams()
            _run_command(arguments)
    except KeyboardInterrupt:
        sys.exit(signals.INTERRUPTED_EXIT_STATUS)


def _run_command(arguments: list[str]) -> NoReturn:
    gc.disable()  # Imports allocate many objects and free almost none.
    gc.set_threshold(50_000)
    try:
        app = build_app(select_commands(arguments))
        gc.freeze()
        gc.enable()
        app(arguments or ["--help"], prog_name="skill-eval")
    except (SkillEvalError, OSError) as error:
        print(f"skill-eval: {escape_unprintable(str(error))}", file=sys.stderr)
    finally:
        gc.freeze()  # Otherwise the interpreter scans all results of the run for garbage at exit.
    sys.exit(ExitStatus.USAGE)
