"""The typer application: the table of commands, and `run` as the default one."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, override

import typer

from skill_evals.cli.options import GroupedHelpCommand, flatten_command_signature
lazy from skill_evals.cli.commands.bench import execute_bench
lazy from skill_evals.cli.commands.check import execute_check
lazy from skill_evals.cli.commands.compare import execute_compare
lazy from skill_evals.cli.commands.doctor import execute_doctor
lazy from skill_evals.cli.commands.grade import execute_grade
lazy from skill_evals.cli.commands.improve import execute_improve
lazy from skill_evals.cli.commands.init import execute_init
lazy from skill_evals.cli.commands.list import execute_list
lazy from skill_evals.cli.commands.pin import execute_pin
lazy from skill_evals.cli.commands.report import execute_report
lazy from skill_evals.cli.commands.review import execute_review
lazy from skill_evals.cli.commands.run import execute_run
lazy from skill_evals.cli.commands.runs import execute_runs
lazy from skill_evals.cli.commands.view import execute_view

# A lambda defers the lazy import, so that an invocation loads only its own command.
_COMMAND_LOADERS: Mapping[str, Callable[[], Callable[..., int]]] = frozendict(
    run=lambda: execute_run,
    grade=lambda: execute_grade,
    list=lambda: execute_list,
    check=lambda: execute_check,
    init=lambda: execute_init,
    pin=lambda: execute_pin,
    review=lambda: execute_review,
    view=lambda: execute_view,
    bench=lambda: execute_bench,
    improve=lambda: execute_improve,
    compare=lambda: execute_compare,
    report=lambda: execute_report,
    runs=lambda: execute_runs,
    doctor=lambda: execute_doctor,
)
_GLOBAL_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")
_HELP = """Find out whether your agent skills work. With no command, `run` is meant.

\b
skill-eval --cli "claude -p" evals/      run the cases and grade the replies
skill-eval evals/                        print each prompt and expectation
skill-eval grade evals/ --outputs out/   grade replies captured earlier
skill-eval bench evals/ --cli "llm"      measure what the skill adds
skill-eval check .                       find weak and broken evals, for free
skill-eval init skills/my-skill          start a suite
skill-eval doctor --cli "claude -p"      verify the login and the sandbox
skill-eval run --help                    list the options of a command
"""


class _DefaultCommandGroup(typer.core.TyperGroup):
    """A command group that selects `run` when the arguments name no command."""

    @override
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        return super().parse_args(context, _insert_default_command(arguments))

    @override
    def shell_complete(self, context: Any, prefix: str) -> list[Any]:
        completions = super().shell_complete(context, prefix)
        if prefix.startswith("-"):
            run_command = self.commands["run"]
            completions += run_command.shell_complete(typer.Context(run_command), prefix)
        return completions


def select_commands(arguments: list[str]) -> Collection[str]:
    """Return the name of the command that `arguments` invoke, or all names for `--help` and completion."""
    name = _insert_default_command(arguments)[0] if arguments else ""
    return [name] if name in _COMMAND_LOADERS else _COMMAND_LOADERS.keys()


def build_app(command_names: Collection[str] = _COMMAND_LOADERS.keys()) -> typer.Typer:
    """Build an application that has the commands in `command_names`, and import no other command."""
    app = typer.Typer(
        cls=_DefaultCommandGroup,
        add_completion=len(command_names) > 1,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help=_HELP)(_register_global_options)
    for name in command_names:
        command = _COMMAND_LOADERS[name]()
        summary = _get_first_sentence(command.__doc__ or "")
        app.command(name, cls=GroupedHelpCommand, short_help=summary)(flatten_command_signature(command))
    return app


def _register_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """List `--version` in the help. `main` handles it before typer is imported."""


def _get_first_sentence(docstring: str) -> str:
    first_line = docstring.partition("\n")[0]
    return first_line.partition(". ")[0].rstrip(".") + "."


def _insert_default_command(arguments: list[str]) -> list[str]:
    if not arguments or arguments[0] in _COMMAND_LOADERS or arguments[0] in _GLOBAL_OPTIONS:
        return arguments
    return ["run", *arguments]
