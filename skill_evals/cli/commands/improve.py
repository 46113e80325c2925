"""The `improve` command."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec import Struct

from skill_evals.agents.command_line import split_command_line
from skill_evals.agents.secrets import format_masked_command
from skill_evals.cli.option_groups import SingleAgentOptions
from skill_evals.cli.options import include_only_fields
from skill_evals.cli.output import print_json
from skill_evals.errors import UsageError
from skill_evals.improvement.rounds import run_improvement_rounds
from skill_evals.improvement.session import ImprovementSession, load_source_run, merge_run_settings
from skill_evals.improvement.validation import EDIT_SCOPES, apply_improvement_plan, build_improvement_plan
from skill_evals.model.improvement import EditScope, ImprovementPlan
from skill_evals.model.options import OptionMetadata
from skill_evals.model.runs import ExitStatus
from skill_evals.pipeline.job import parse_agent_options
from skill_evals.pipeline.settings import Settings, StringTuple
from skill_evals.project.files import open_project
from skill_evals.reports.terminal.console import Console
from skill_evals.reports.terminal.improvement import (
    print_improvement_attempt,
    print_improvement_outcome,
    print_improvement_plan,
    print_improvement_round,
)
from skill_evals.reports.terminal.run import NoticeListener
from skill_evals.store import edits
from skill_evals.store.store import RunStore
from skill_evals.text.formatting import format_count

ScopeChoice = Literal["target", "evals", "both"]
_SCOPES_BY_CHOICE: dict[str, tuple[EditScope, ...]] = {"target": ("target",), "evals": ("evals",), "both": EDIT_SCOPES}
_SETTINGS_FIELDS = (
    "agent",
    "cli_cwd",
    "timeout",
    "jobs",
    "allow_exec",
    "sandbox",
    "pass_env",
    "allow_read",
    "allow_host",
    "repeat",
    "price",
    "max_cost",
)
_improve_option = partial(OptionMetadata, group="Improving", in_config=False)


class ImproveOptions(Struct, frozen=True):
    """The options that only `improve` has."""

    bench_cli: Annotated[
        StringTuple, _improve_option("The agent to test the edits on, if it is not --cli.", "[NAME=]CMD")
    ] = ()
    apply: Annotated[ScopeChoice | None, _improve_option("Apply these edits without asking, and test them.")] = None
    rounds: Annotated[
        int | None, _improve_option("Edit the target up to N times, and keep the edits that win.", "N")
    ] = None
    plan: Annotated[str | None, _improve_option("Use this saved plan.", "FILE")] = None
    limit: Annotated[int, _improve_option("The maximum number of items in a plan.", "N")] = 10
    undo: Annotated[bool, _improve_option("Revert the edits that were last applied.")] = False
    root: Annotated[str | None, _improve_option("With --undo: the project that was edited.", "DIR")] = None
    json: Annotated[bool, _improve_option("Print the plan as JSON, and stop.")] = False

    def validate(self, editor: str | None) -> None:
        """Raise UsageError if the options are inconsistent with each other or with the `editor` command."""
        if self.limit < 1:
            raise UsageError(f"--limit must be 1 or more, not {self.limit}")
        if self.rounds is not None and self.rounds < 1:
            raise UsageError(f"--rounds must be 1 or more, not {self.rounds}")
        if self.apply and self.json:
            raise UsageError("--apply and --json are mutually exclusive")
        if self.apply and not (editor or self.plan):
            raise UsageError("--apply needs edits: pass --cli or --plan")
        if self.rounds:
            self._validate_rounds(editor)

    def _validate_rounds(self, editor: str | None) -> None:
        if self.json or self.plan:
            raise UsageError("--rounds is mutually exclusive with --plan and --json")
        if not editor:
            raise UsageError("--rounds needs an editor: pass --cli")
        if self.apply not in (None, "target"):
            raise UsageError(f"--rounds edits only the target, so --apply {self.apply} is not valid")


def execute_improve(
    *,
    reference: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A stored run; by default the last benchmark.")
    ] = None,
    commands: SingleAgentOptions,
    options: ImproveOptions,
    settings: Annotated[Settings, include_only_fields(Settings, *_SETTINGS_FIELDS)],
) -> int:
    """Convert a benchmark into a ranked plan. With --cli, get edits, and test them on cases that the editor never saw.

    \b
    skill-eval improve
    skill-eval improve --cli "claude -p"
    skill-eval improve --cli "claude -p" --rounds 3 --max-cost 5
    skill-eval improve --undo
    """
    store = RunStore()
    console = Console()
    if options.undo:
        _undo_edits(console, store, options.root)
        return ExitStatus.OK
    options.validate(commands.cli)

    saved_plan = edits.read_improvement_plan(Path(options.plan)) if options.plan else None
    if saved_plan and not reference:
        reference = saved_plan.run_id
    source_run = load_source_run(store, reference or None)
    agents = parse_agent_options(options.bench_cli) or commands.cli
    judge = commands.grader_cli if source_run.plan.judge else None
    run_settings = merge_run_settings(source_run, settings)
    listener = NoticeListener(Console(sys.stderr) if options.json else console, 0)
    session = ImprovementSession(source_run, commands.cli, agents, judge, run_settings, listener, store)
    if options.apply or options.rounds:
        _validate_commands(session, options)  # Fail before the editor's calls are paid for.
    if not options.rounds:
        return _plan_and_apply(console, session, options, saved_plan)

    outcome = run_improvement_rounds(session, options.rounds, options.limit, partial(print_improvement_round, console))
    print_improvement_outcome(console, outcome)
    return outcome.exit_status


def _undo_edits(console: Console, store: RunStore, root: str | None) -> None:
    project = open_project(["."] if root is None else [], root)
    for path in edits.undo_file_edits(store, project.root):
        console.print_line(f"restored {os.path.relpath(path)}")


def _plan_and_apply(
    console: Console, session: ImprovementSession, options: ImproveOptions, saved_plan: ImprovementPlan | None
) -> ExitStatus:
    """Print `saved_plan` or a new plan, and apply the edits that `--apply` or the user chooses."""
    plan_file = options.plan
    if saved_plan:
        plan = saved_plan
    else:
        plan = build_improvement_plan(session, options.limit, _SCOPES_BY_CHOICE[options.apply or "both"])
        if plan.get_edits(*EDIT_SCOPES):  # A plan without edits must not replace one that was paid for.
            plan_file = str(edits.save_improvement_plan(session.store, plan))
    if options.json:
        print_json(plan)
        return ExitStatus.OK

    print_improvement_plan(console, plan)
    choice = options.apply or _read_scope_choice(plan)
    if choice is None:
        _print_next_step(console, plan, plan_file, has_editor=session.editor is not None)
        return ExitStatus.OK
    _validate_commands(session, options)
    attempt = apply_improvement_plan(session, plan, _SCOPES_BY_CHOICE[choice])
    print_improvement_attempt(console, attempt)
    return attempt.exit_status


def _validate_commands(session: ImprovementSession, options: ImproveOptions) -> None:
    """Raise UsageError unless `session` has the agent and the judge that are needed to test the edits.

    Without `--bench-cli`, the editor is also the agent under test, so it must be an agent of the source run.
    """
    run_plan = session.source_run.plan
    agent_commands = run_plan.commands_by_agent.values()
    editor_command = None
    if isinstance(session.editor, str):
        editor_command = format_masked_command(split_command_line(session.editor))
    if not options.bench_cli and editor_command not in agent_commands:
        flags = [f"--bench-cli {shlex.quote(command or 'CMD')}" for command in agent_commands]
        raise UsageError(f"the edits are tested on the run's own agent: pass {' '.join(flags)}")
    if run_plan.judge and not session.judge:
        raise UsageError(f"the run had a judge: pass --grader-cli {shlex.quote(run_plan.judge)}")


def _print_next_step(console: Console, plan: ImprovementPlan, plan_file: str | None, *, has_editor: bool) -> None:
    proposed_edits = plan.get_edits(*EDIT_SCOPES)
    if proposed_edits:
        apply_command = f"skill-eval improve --plan {plan_file} --apply {proposed_edits[0].scope}"
        console.print_line(f"Nothing was changed. To apply it later: {apply_command}")
    elif plan.items and not has_editor:
        console.print_line('For a concrete edit to each item, add: --cli "claude -p"')


def _read_scope_choice(plan: ImprovementPlan) -> str | None:
    """Read from the terminal which edits of `plan` to apply. Return None for no choice, or with no terminal."""
    descriptions = _describe_scope_choices(plan)
    if not descriptions or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return None
    for choice, description in descriptions.items():
        print(f"  [{choice[0]}] {description}")
    print("  [s] save the plan and stop")
    try:
        answer = input("Which? ").strip().lower()
    except EOFError:
        return None
    for choice in descriptions:
        if answer in (choice, choice[0]):
            return choice
    return None


def _describe_scope_choices(plan: ImprovementPlan) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    for scope in EDIT_SCOPES:
        edit_count = len(plan.get_edits(scope))
        if edit_count:
            descriptions[scope] = f"apply {format_count(edit_count, 'edit')} to the {scope}, and test"
    if len(descriptions) > 1:
        descriptions["both"] = "apply both, and test (a case whose evals change can show no gain)"
    return descriptions
