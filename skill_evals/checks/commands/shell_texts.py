"""The command texts that the agent's shells received."""

from skill_evals.checks.commands.invocations import list_invocations
from skill_evals.checks.tool_calls import get_shell_command
from skill_evals.model.evidence import SETUP_TURN, Evidence
from skill_evals.text.programs import is_shell


def list_shell_texts(evidence: Evidence, turn: int | None) -> list[str]:
    """Return the command text of each executed shell call and `sh -c` in `evidence`, in `turn` if that is set."""
    texts = []
    for call in evidence.tool_calls:
        if turn in (None, call.turn) and call.outcome != "refused":
            texts.append(get_shell_command(call) or "")
    for run in evidence.commands:
        if run.turn == SETUP_TURN or turn not in (None, run.turn) or not run.argv:
            continue
        if is_shell(run.argv[0]):
            shell_command = list_invocations(run.argv)[0].command
            texts += shell_command.operands[:1] if shell_command.has_option("-c") else ()
    return texts
