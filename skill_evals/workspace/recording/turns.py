"""The description of an agent's turn that is needed to attribute commands to it."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from skill_evals.workspace.files import INTERPRETERS_BY_EXTENSION

_INTERPRETER_NAME = re.compile(r"env|(ba|da|z|k)?sh|(python|pypy|node|deno|bun|tsx|ruby|perl|php|lua)[\d.]*")


class TracedTurn(Struct, frozen=True):
    """One invocation of the agent's program as `agent_argv`, in the executor's call `call_id`."""

    number: int
    call_id: int
    agent_argv: Sequence[str]
    tool_shell_variable: str | None = None
    """A variable that is set only in the shell of the agent's tools. If it is None, all commands are the agent's."""
    stdin: bytes = b""

    @property
    def marker_variable(self) -> str:
        """The variable that the processes of this turn inherit. Shims report only names, so its name has the number."""
        return f"SKILL_EVAL_TURN_{self.number}"

    @property
    def stdin_text(self) -> str:
        return self.stdin.decode(errors="replace")

    def is_agent_program(self, argv: Sequence[str]) -> bool:
        """Return whether `argv` is the agent itself, as one of its wrappers or interpreters starts it."""
        names = _list_base_names(argv)
        agent_names = _list_base_names(self.agent_argv)
        # `timeout 60 python3 agent.py` starts `python3 agent.py`. A single bare word may be the prompt.
        if names == agent_names[-len(names) :] and (len(argv) > 1 or "/" in self.agent_argv[-1]):
            return True
        if not names or not _INTERPRETER_NAME.fullmatch(names[0]):
            return False
        # `uv run agent.py` starts `python3 agent.py`, and a shebang turns `./agent.py` into `env python3 ./agent.py`.
        for index, argument in enumerate(self.agent_argv):
            is_program = index == 0 or "/" in argument or argument.endswith(tuple(INTERPRETERS_BY_EXTENSION))
            if is_program and _ends_with(names[1:], agent_names[index:]):
                return True
        return False

    def is_relaunch(self, argv: Sequence[str]) -> bool:
        """Return whether `argv` ends with the agent's whole command, as when a version manager forwards it."""
        return _ends_with(_list_base_names(argv), _list_base_names(self.agent_argv))


def _list_base_names(argv: Sequence[str]) -> list[str]:
    return [os.path.basename(argument) for argument in argv]


def _ends_with(names: list[str], suffix: list[str]) -> bool:
    return names[-len(suffix) :] == suffix
