"""Selection of the sandbox for a trial."""

import sys

from skill_evals.workspace.sandbox.interface import TrialSandbox
from skill_evals.workspace.specs import TrialDirectories, WorkspaceConfig
lazy from skill_evals.workspace.sandbox.bubblewrap import BubblewrapSandbox
lazy from skill_evals.workspace.sandbox.file_policy import FilePolicy, get_file_policy
lazy from skill_evals.workspace.sandbox.seatbelt import SeatbeltSandbox

__all__ = ["TrialSandbox", "create_confined_sandbox", "create_sandbox"]


def create_sandbox(directories: TrialDirectories, config: WorkspaceConfig) -> TrialSandbox:
    """Return the sandbox for the trial in `directories`, which must exist. It confines only if `config` requires it."""
    if not config.permissions.is_sandboxed:
        return TrialSandbox(directories, config)
    return create_confined_sandbox(directories, config, get_file_policy(config))


def create_confined_sandbox(directories: TrialDirectories, config: WorkspaceConfig, policy: FilePolicy) -> TrialSandbox:
    """Return this platform's sandbox for `config`, which enforces `policy` on the trial in `directories`."""
    sandbox_class = SeatbeltSandbox if sys.platform == "darwin" else BubblewrapSandbox
    return sandbox_class(directories, config, policy)
