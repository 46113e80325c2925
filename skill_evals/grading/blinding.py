"""Removal of the evidence that would tell a judge which variant it grades: the skill's use, text and paths."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from skill_evals.checks.tool_calls import get_shell_command, get_tool_call_kind, list_tool_argument_texts
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun, ConversationStep, ToolCall
from skill_evals.model.targets import Target
lazy from skill_evals.checks.shell_effects import READ_ONLY_PROGRAMS, list_written_paths
lazy from skill_evals.text.shell import iter_shell_commands

_SKILL_DIRECTORY = re.compile(r"""(?<![\w.~/-])(?:[\w.~/-]*/)?\.[\w-]+/skills\b(?:/[\w.-]+)?/?""")
"""Matches the directory of an installed skill, or the directory of all of them, with its parent directories."""
_LINE_PREFIX = re.compile(r"^(?:[\w./-]+:(?:\d+:)?|\s*\d+(?:[\t→|]|[:.] ?))")
"""Matches the file name or the line number that a read or search tool prints before a line."""
_MIN_DISTINCTIVE_LINE_LENGTH = 20
_NON_PATH_ARGUMENT = re.compile(r"-.*|[\d,$]+p?")
"""Matches an option, a count, or a line range of `sed`."""


class CaptureBlinder:
    """Removes the traces of `targets` from a capture. The agent's messages and its changes to files are retained."""

    def __init__(self, targets: Sequence[Target]) -> None:
        lines = {*map(str.strip, target.text.splitlines()) for target in targets}
        self._instruction_lines = lines
        self._distinctive_lines = {line for line in lines if len(line) >= _MIN_DISTINCTIVE_LINE_LENGTH}
        self._targets = targets

    def blind_capture(self, capture: Capture) -> Capture:
        """Return a copy of `capture` without skill uses, reads of a skill's files, and notes about a skill."""
        steps = [self._blind_step(step) for step in capture.steps if not is_skill_access(step)]
        notes = [note for note in capture.notes if not re.search(r"\bskills?\b(?!-eval)", note)]
        commands = self._blind_commands(capture.commands)
        return replace(capture, steps=tuple(steps), commands=commands, skills=None, notes=tuple(notes))

    def _blind_step(self, step: ConversationStep) -> ConversationStep:
        if not isinstance(step, ToolCall):
            return step
        names_skill = _has_skill_path(step.command or step.input)
        return replace(
            step,
            input=_remove_skill_directories(step.input),
            command=_remove_skill_directories(step.command),
            output=self._blind_output(step.output, names_skill),
        )

    def _blind_commands(self, runs: Sequence[CommandRun]) -> tuple[CommandRun, ...]:
        """Return `runs` without those that only read a skill's files, with each `parent_index` renumbered."""
        new_indexes: dict[int | None, int | None] = {}
        blinded_runs: list[CommandRun] = []
        for index, run in enumerate(runs):
            parent_index = new_indexes.get(run.parent_index)
            if _is_skill_read_run(run):
                new_indexes[index] = parent_index
                continue
            new_indexes[index] = len(blinded_runs)
            argv = tuple(map(_remove_skill_directories, run.argv))
            directory = _remove_skill_directories(run.working_directory)
            blinded_runs.append(replace(run, argv=argv, working_directory=directory, parent_index=parent_index))
        return tuple(blinded_runs)

    def _blind_output(self, output: str, names_skill: bool) -> str:
        """Return `output` without the lines of the instructions. If `names_skill`, remove those of any skill file."""
        hidden_lines = self._collect_all_lines() if names_skill else self._distinctive_lines
        retained_lines = []
        for line in output.splitlines(keepends=True):
            variants = {line.strip(), _LINE_PREFIX.sub("", line).strip()}
            is_listing_entry = _SKILL_DIRECTORY.match(line) is not None
            if hidden_lines.isdisjoint(variants) and not is_listing_entry:
                retained_lines.append(_remove_skill_directories(line))
        return "".join(retained_lines)

    def _collect_all_lines(self) -> set[str]:
        lines = set(self._instruction_lines)
        for target in self._targets:
            for content in target.references.values():
                lines.update(map(str.strip, content.decode(errors="replace").splitlines()))
        return lines


def is_skill_access(step: ConversationStep) -> bool:
    """Return whether `step` is a tool call that only invokes a skill or reads its files."""
    if not isinstance(step, ToolCall) or step.is_truncated:
        return False
    command = get_shell_command(step)
    if command is not None:
        return _is_skill_read_script(command)
    kind = get_tool_call_kind(step)
    if kind == "search":
        return any(map(_has_skill_path, list_tool_argument_texts(step, "path")))
    return kind == "skill" or (kind == "read" and _has_skill_path(step.input))


def _is_skill_read_run(run: CommandRun) -> bool:
    if run.kind == "tool shell":
        return bool(run.argv) and _is_skill_read_script(run.argv[-1])
    return _is_skill_read_command(run.argv)


def _is_skill_read_script(script: str) -> bool:
    if not _has_skill_path(script) or (">" in script and list_written_paths(script) != []):
        return False
    return all(map(_is_skill_read_command, iter_shell_commands(script, ())))


def _is_skill_read_command(argv: Sequence[str]) -> bool:
    """Return whether `argv` prints or lists only files of a skill."""
    operands = [argument for argument in argv[1:] if not _NON_PATH_ARGUMENT.fullmatch(argument)]
    if not operands or not all(map(_has_skill_path, operands)):
        return False
    program = argv[0].rpartition("/")[2]
    return program in READ_ONLY_PROGRAMS or (program == "sed" and "-n" in argv)


def _has_skill_path(text: str) -> bool:
    return "/skills" in text and _SKILL_DIRECTORY.search(text) is not None


def _remove_skill_directories(text: str) -> str:
    """Return `text` with each path in an installed skill made relative to that skill."""
    return _SKILL_DIRECTORY.sub("./", text) if "/skills" in text else text
