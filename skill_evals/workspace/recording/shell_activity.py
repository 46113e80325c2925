"""What a traced shell did without `execve`: the scripts that it read, the signals that it sent, and what is unknown.

The trace shows that a shell opened a file, but not whether it read commands or data. The shell's text decides that.
"""

import posixpath
import re
from collections.abc import Sequence
from typing import Literal

from skill_evals.model.evidence import CommandGap, CommandRun
from skill_evals.text.formatting import format_single_line
from skill_evals.text.shell import iter_shell_commands
from skill_evals.workspace.recording.command_log import CommandLog, CommandNode
from skill_evals.workspace.recording.paths import TrialPaths
from skill_evals.workspace.recording.process_tree import ProcessRun, RunRole
from skill_evals.workspace.recording.shell_argv import ShellInvocation

_MAX_GAP_TEXT_CHARACTERS = 50_000
_PATH_WORD = re.compile(r"[\w./+-]+")
_SOURCE_BUILTINS = ("source", ".")
_SYSTEM_DIRECTORIES = ("/etc/", "/usr/", "/lib/")
_DESCRIPTOR_DIRECTORIES = ("/dev/fd/", "/proc/self/fd/")
_EVALUATOR = r"""(?:\beval|\b(?:ba|da|z|k)?sh(?: +-\w+)* +-\w*c) +(?:-- +)?["']?"""
_SOURCED_PIPE = r"(?:\bsource|(?<![^\s;&|('\"])\.) +(?:<\(|/dev/stdin|/dev/fd/)"
# `eval "set -e; $(cat x.sh)"`.
_EMBEDDED_FILE = rf"""{_EVALUATOR}(?<=")[^"]{{0,1000}}(?:\$\(|`)(?:cat |<)"""
# `eval "$(cat x.sh)"`, `sh -c "$script"` or `source <(cat x.sh)`.
_EVALUATED_EXPANSION = re.compile(rf"{_EVALUATOR}[$`]|{_SOURCED_PIPE}|{_EMBEDDED_FILE}")
# The same without `$(cat)` and variables, through which an agent that is a shell script receives its prompt.
_EVALUATED_COMMAND_OUTPUT = re.compile(rf"{_EVALUATOR}(?:\$\(|`)(?!cat[)`])|{_SOURCED_PIPE}|{_EMBEDDED_FILE}")


def append_named_scripts(text: str, working_directory: str, paths: TrialPaths) -> str:
    """Return the command `text`, followed by each workspace script that it names relative to `working_directory`.

    An unfinished command may be about to start such a script.
    """
    texts = [text]
    for word in dict.fromkeys(_PATH_WORD.findall(text)):
        path = posixpath.normpath(posixpath.join(working_directory, word))
        if not paths.is_in_workspace(path):
            continue
        script = paths.read_script(path) or ""
        if script.startswith("#!") or path.endswith(".sh"):
            texts.append(script)
    return "\n".join(texts)


class ShellRecorder:
    """Adds the activity of the shell `run`, which was started as `invocation`, to `log` below `node`.

    `tool_commands` are the command lines that the CLI reported for the turn, if `run` is the CLI's tool shell.
    """

    def __init__(
        self,
        run: ProcessRun,
        invocation: ShellInvocation,
        node: CommandNode | None,
        tool_commands: Sequence[str],
        paths: TrialPaths,
        log: CommandLog,
    ) -> None:
        self._run = run
        self._invocation = invocation
        self._node = node
        self._tool_commands = tool_commands
        self._paths = paths
        self._log = log
        self._is_agent_program = run.role is RunRole.AGENT_PROGRAM
        self._script_path = self._find_script_path()
        self._texts: list[str] = []
        self._has_all_texts = True
        self._pending_arguments: dict[str, list[tuple[str, ...]]] = {}
        """For each opened path, the arguments of the commands that run it and have no recorded run yet."""

    def record_activity(self, *, was_interrupted: bool) -> None:
        """Record the scripts, signals and gaps. `was_interrupted` says that the end of the turn killed the shell."""
        self._load_commands()
        for event_index, open_event in self._run.opens:
            if posixpath.basename(open_event.path) != posixpath.basename(self._script_path):
                self._record_open(open_event.path, event_index)
        for event_index, signal_event in self._run.signals:
            if signal_event.target_pid != self._run.event.pid:  # A shell re-raises a fatal signal on itself.
                argv = ("kill", f"-{signal_event.signal_number}", str(signal_event.target_pid))
                self._add_command(argv, "signal", event_index)
        if self._run.is_running or was_interrupted:
            self._record_unfinished_shell()

    def _find_script_path(self) -> str:
        """Return the absolute path of the file that contains the shell's commands, or an empty string."""
        event = self._run.event
        if self._invocation.source == "file" and not self._invocation.operand.startswith(_DESCRIPTOR_DIRECTORIES):
            return posixpath.normpath(posixpath.join(event.working_directory, self._invocation.operand))
        if self._invocation.source != "stdin" or self._run.has_inherited_stdin:
            return ""
        if event.stdin_target.startswith("/dev/") or event.stdin_target.endswith(" (deleted)"):
            return ""
        return event.stdin_target if posixpath.isabs(event.stdin_target) else ""

    def _load_commands(self) -> None:
        """Collect the text that the shell was started with. Record a script on stdin, or a gap for a pipe."""
        invocation = self._invocation
        if self._is_agent_program:
            # An agent that is a shell script may execute its prompt.
            for text in (self._run.turn.stdin_text, *invocation.arguments):
                self._add_text(text, _EVALUATED_EXPANSION)
        pattern = _EVALUATED_COMMAND_OUTPUT if self._is_agent_program else _EVALUATED_EXPANSION
        if invocation.source == "argument":
            self._add_text(invocation.operand, pattern)
        elif self._script_path:
            self._add_script_text(self._script_path, pattern)
            if invocation.source == "stdin" and not self._is_agent_program:
                self._add_script_run(self._script_path, invocation.arguments, self._run.event_index)
        elif self._tool_commands:  # The CLI sends all of its commands to one shell.
            self._add_text("\n".join(self._tool_commands), pattern)
        elif invocation.source == "stdin" and self._run.has_inherited_stdin:
            self._add_text(self._run.turn.stdin_text, pattern)
        elif not self._is_agent_program:
            self._has_all_texts = False
            self._add_gap("a shell read commands from a pipe", "scripts and builtins")

    def _add_text(self, text: str, evaluation_pattern: re.Pattern[str]) -> None:
        """Add `text` to the shell's commands, with a gap if `evaluation_pattern` finds that it executes other text."""
        self._texts.append(text)
        if evaluation_pattern.search(text):
            self._add_gap("a shell evaluated the output of a command or a variable", "scripts and builtins")

    def _add_script_text(self, path: str, evaluation_pattern: re.Pattern[str]) -> None:
        text = self._paths.read_script(path)
        if text is None:
            self._has_all_texts = False
        elif self._is_agent_program or self._paths.is_in_trial(path):
            self._add_text(text, evaluation_pattern)
        else:  # An installed program, such as a version manager, may evaluate its own output.
            self._texts.append(text)

    def _record_open(self, path: str, event_index: int) -> None:
        """Record the file `path` as a script if the shell's text runs it, or as a gap if its use is unknown."""
        if not self._paths.is_in_workspace(path) and self._is_startup_file(path):
            return
        if path not in self._pending_arguments:
            self._pending_arguments[path] = self._find_script_arguments(path)
        pending_arguments = self._pending_arguments[path]
        if pending_arguments:
            self._add_script_run(path, pending_arguments.pop(0), event_index)
            self._add_script_text(path, _EVALUATED_EXPANSION)
        elif self._paths.is_in_trial(path) and not self._is_redirected(path):
            relative_path = self._paths.make_relative(path)
            self._add_gap(f"a shell opened {relative_path}, and may have run it", "named programs", relative_path)

    def _is_startup_file(self, path: str) -> bool:
        """Return whether `path` is a library or a profile, or a file that the CLI makes its tool shell source."""
        name = posixpath.basename(path)
        if self._tool_commands:
            return not any(name in command for command in self._tool_commands)
        return path.startswith(_SYSTEM_DIRECTORIES) and not any(path in text for text in self._texts)

    def _find_script_arguments(self, path: str) -> list[tuple[str, ...]]:
        """Return the arguments of each command in the shell's text that runs the script at `path`.

        Such a command sources the script, or starts it without a shebang, so that the shell interprets it itself.
        """
        name = posixpath.basename(path)
        argument_lists = []
        for text in self._texts:
            if name not in text:
                continue
            for program, *arguments in iter_shell_commands(text, (name, *_SOURCE_BUILTINS)):
                if program in _SOURCE_BUILTINS and arguments and posixpath.basename(arguments[0]) == name:
                    argument_lists.append(tuple(arguments[1:]))
                elif program == name and self._lacks_shebang(path):
                    argument_lists.append(tuple(arguments))
        return argument_lists

    def _lacks_shebang(self, path: str) -> bool:
        text = self._paths.read_script(path)
        return text is not None and not text.startswith("#!")

    def _is_redirected(self, path: str) -> bool:
        """Return whether the shell opened `path` for an input redirection."""
        if any(child.event.stdin_target == path for child in self._run.children):
            return True
        redirection = re.compile(rf"""<\s*["']?(?:[^\s<;&|]*/)?{re.escape(posixpath.basename(path))}(?![\w.-])""")
        return any(redirection.search(text) for text in self._texts)

    def _add_script_run(self, path: str, arguments: Sequence[str], event_index: int) -> None:
        is_in_workspace = self._paths.is_in_workspace(path)
        written_path = posixpath.relpath(path, self._run.event.working_directory) if is_in_workspace else path
        self._add_command((written_path, *arguments), "script", event_index)
        if any("$" in argument or "`" in argument for argument in arguments):
            self._add_gap(f"the arguments of the sourced {written_path} are unknown", "named programs", written_path)

    def _record_unfinished_shell(self) -> None:
        text = append_named_scripts("\n".join(self._texts), self._run.event.working_directory, self._paths)
        command_line = format_single_line(self._script_path or self._invocation.operand)
        reason = f"a shell was still running when the agent ended: {command_line}".removesuffix(": ")
        if self._has_all_texts and len(text) <= _MAX_GAP_TEXT_CHARACTERS:
            self._add_gap(reason, "named programs", text)
        else:
            self._add_gap(reason, "all")

    def _add_command(self, argv: tuple[str, ...], kind: Literal["script", "signal"], event_index: int) -> None:
        working_directory = self._paths.make_relative(self._run.event.working_directory)
        command = CommandRun(argv, turn=self._run.turn.number, kind=kind, working_directory=working_directory)
        self._log.add_command(command, event_index, self._node)

    def _add_gap(
        self, reason: str, scope: Literal["all", "named programs", "scripts and builtins"], command_text: str = ""
    ) -> None:
        self._log.add_gap(CommandGap(reason, scope, command_text, self._run.turn.number))
