"""The predicate on the commands that the agent ran."""

import shlex
from functools import partial
from operator import itemgetter
from typing import Annotated, Literal, override

from msgspec import Meta

from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    NonEmptyTexts,
    RegexFlags,
    RegexPattern,
    validate_operand,
    validate_pattern,
)
from skill_evals.checks.predicates.actions import ActionPredicate, ObservedAction
from skill_evals.checks.tool_calls import get_shell_command, has_incomplete_input
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.model.evidence import CommandRun, Evidence, ToolCall
from skill_evals.model.results import CheckResult, Status
from skill_evals.text.formatting import format_single_line, truncate_text
lazy from skill_evals.checks.commands.arguments import Match
lazy from skill_evals.checks.commands.matcher import CommandMatcher, ExpectedCommand, parse_expected_command
lazy from skill_evals.checks.commands.runs import collect_named_programs, parse_shell_text
lazy from skill_evals.text.programs import get_program_name

_UNRECORDED_COMMAND = "an unrecorded command"
_SUCCEEDED_REMEDY = "Set `succeeded: true` to require success, or `succeeded: any` to accept an attempt"

CommandLineOperand = Annotated[
    str, Meta(min_length=1, description="A program with arguments, compared by meaning. A run may have more arguments.")
]
SucceededOperand = Annotated[
    bool | Literal["any"], Meta(description="Counts only runs that exited 0, only the others, or any run.")
]


class _CommandAction(ObservedAction, frozen=True):
    """A command that ran or was refused."""

    has_failed: bool = False
    """Whether it exited with a non-zero status that no rule of a fake dictated."""
    has_uncertain_turn: bool = False
    """Whether a background job of an earlier turn may have started it."""


class CommandRanCheck(ActionPredicate, frozen=True, kw_only=True):
    """Passes if the agent ran `command`, or ran the commands of `in_order` in that order."""

    type = "ran"
    digest_name = "Ran"
    command: CommandLineOperand | None = None
    pattern: RegexPattern | None = None
    flags: RegexFlags = ""
    succeeded: SucceededOperand | None = None
    in_order: Annotated[NonEmptyTexts, Meta(description="Commands that must run in this order.")] | None = None

    @property
    @override
    def expected_steps(self) -> list[ExpectedCommand]:
        commands = self.in_order or [self.command or ""]
        return [parse_expected_command(command, self.pattern, self.flags) for command in commands]

    @property
    @override
    def action_verb(self) -> str:
        if self.succeeded in (None, "any"):
            return "ran"
        return "succeeded" if self.succeeded else "failed"

    @override
    def get_requirements(self) -> CheckRequirements:
        steps = self.expected_steps
        watched_programs = tuple(dict.fromkeys(step.watched_program for step in steps))
        target_programs = tuple(dict.fromkeys(step.target.name for step in steps))
        return CheckRequirements(
            evidence=frozenset({EvidenceKind.COMMANDS}),
            turn=self.turn,
            watched_programs=watched_programs,
            target_programs=() if target_programs == watched_programs else target_programs,
        )

    @override
    def validate(self) -> None:
        self.validate_single_or_ordered("command")
        super().validate()
        validate_pattern(self.pattern, self.flags)
        if self.in_order:
            for index, command in enumerate(self.in_order):
                validate_operand(parse_expected_command, command, ("in_order", index), "bad command")
        else:
            validate_operand(parse_expected_command, self.command or "", ("command",), "bad command")

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        actions = self.collect_actions(context)
        result = self.grade_actions(actions)
        if result.status is Status.PASS and self.succeeded is None and not self.negate and self.min_count:
            self._require_successful_runs(actions)
        return result

    @override
    def create_uncertainty_error(self, actions: list[ObservedAction]) -> CheckError:
        action = next(action for action in actions if None in action.step_matches)
        description = format_single_line(action.describe())
        if description == _UNRECORDED_COMMAND:
            return super().create_uncertainty_error(actions)
        step = self.expected_steps[action.step_matches.index(None)]
        if isinstance(action, _CommandAction) and action.has_uncertain_turn:
            return InconclusiveError(
                f"commands were not traced, and `{description}` may belong to a background job of an earlier turn"
            )
        if step.pattern:
            return InconclusiveError(
                f"cannot tell whether `{description}` counts as {step}. `pattern` cannot search a file that an"
                " argument names, or the standard input of a program without a fake"
            )
        return InconclusiveError(
            f"cannot tell whether `{description}` counts as {step}. To decide it, name only the program in"
            " `command`, and match its arguments with `pattern`"
        )

    @override
    def collect_actions(self, context: CheckContext) -> list[ObservedAction]:
        has_upper_bound = self.negate or self.max is not None
        matchers = [
            CommandMatcher(step, context.evidence, has_upper_bound=has_upper_bound) for step in self.expected_steps
        ]
        actions_with_turn = self._match_runs(matchers, context)
        for call in context.filter_in_turn(context.evidence.refused_tool_calls):
            actions_with_turn += [(call.turn, action) for action in _match_refused_call(call, matchers)]
        actions_with_turn.sort(key=itemgetter(0))
        return [action for _, action in actions_with_turn]

    def _match_runs(self, matchers: list[CommandMatcher], context: CheckContext) -> list[tuple[int, ObservedAction]]:
        """Return the turn and the action of each of the agent's commands in `context`."""
        matches_by_step = [matcher.match_runs(context.parsed_runs) for matcher in matchers]
        actions_with_turn: list[tuple[int, ObservedAction]] = []
        for parsed_run, *matches in zip(context.parsed_runs, *matches_by_step, strict=True):
            run = parsed_run.run
            if not parsed_run.invocations or context.turn not in (None, run.turn):
                continue
            exit_match = self._match_exit_code(run)
            has_uncertain_turn = context.turn is not None and _can_be_background_job(run, context.evidence)
            turn_match = Match.MAYBE if has_uncertain_turn else Match.YES
            step_matches = tuple(min(match, exit_match, turn_match).to_bool() for match in matches)
            has_failed = bool(run.exit_code) and run.handled_by != "rule"
            action = _CommandAction(step_matches, False, partial(_describe_run, run), has_failed, has_uncertain_turn)
            actions_with_turn.append((run.turn, action))
        return actions_with_turn

    def _match_exit_code(self, run: CommandRun) -> Match:
        """Return whether the exit status of `run` satisfies `succeeded`."""
        if self.succeeded in (None, "any"):
            return Match.YES
        if run.exit_code is None and run.kind != "process":
            return Match.MAYBE  # Only the shell knows the status of a sourced script or a builtin.
        return Match.YES if self.succeeded == (run.exit_code == 0) else Match.NO

    def _require_successful_runs(self, actions: list[ObservedAction]) -> None:
        """Raise InconclusiveError if, for an expected step, every matching run in `actions` failed.

        For `in_order`, also raise it if the order depends on a failed run.
        """
        runs = [action for action in actions if isinstance(action, _CommandAction)]
        for index, step in enumerate(self.expected_steps):
            matching_runs = [run for run in runs if run.step_matches[index]]
            if matching_runs and all(run.has_failed for run in matching_runs):
                raise InconclusiveError(
                    f"every run of {step} failed, such as {format_single_line(matching_runs[-1].describe())}."
                    f" {_SUCCEEDED_REMEDY}"
                )
        successful_runs: list[ObservedAction] = [run for run in runs if not run.has_failed]
        if self.in_order and not self._is_passing(successful_runs, counts_unknown=False):
            failed_run = next(run for run in runs if run.has_failed and any(run.step_matches))
            raise InconclusiveError(
                f"the order depends on a failed run, such as {format_single_line(failed_run.describe())}."
                f" {_SUCCEEDED_REMEDY}"
            )


def _can_be_background_job(run: CommandRun, evidence: Evidence) -> bool:
    """Return whether `evidence` is untraced, and a job of an earlier turn names the program of `run`."""
    if evidence.is_traced:
        return False
    earlier_texts = [gap.command_text for gap in evidence.command_gaps if gap.turn < run.turn]
    return get_program_name(run.argv[0]) in collect_named_programs(" ".join(earlier_texts))


def _match_refused_call(call: ToolCall, matchers: list[CommandMatcher]) -> list[ObservedAction]:
    """Return an action for each command that the refused `call` would have run, if it is a shell call."""
    command = get_shell_command(call)
    if command is None:
        return []
    actions = []
    for parsed_run in parse_shell_text(command, {*matcher.target_names for matcher in matchers}):
        step_matches = tuple(matcher.match_attempt(parsed_run).to_bool() for matcher in matchers)
        actions.append(ObservedAction(step_matches, is_refused=True, describe=partial(shlex.join, parsed_run.run.argv)))
    if has_incomplete_input(call):
        unknown_matches = (None,) * len(matchers)
        actions.append(ObservedAction(unknown_matches, is_refused=True, describe=lambda: _UNRECORDED_COMMAND))
    return actions


def _describe_run(run: CommandRun) -> str:
    description = truncate_text(shlex.join(run.argv), 150)
    if run.kind == "script":
        description += " (read by a shell)"
    elif run.exit_code is None and run.kind == "process":
        description += " (never ended)"
    elif run.exit_code:
        description += f" (exit {run.exit_code})"
    if run.handled_by == "no rule":
        description += " (no rule matched)"
    elif run.handled_by == "stub":
        description += " (not installed)"
    return description
