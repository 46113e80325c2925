"""The platform's sandbox program, and the remedies for when it is missing or cannot start."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from skill_evals.errors import UsageError

NO_SANDBOX_HINT = "On a machine that is already disposable, pass --no-sandbox"
APPARMOR_SYSCTL_PATH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

_SEATBELT_REMEDY = "sandbox-exec comes with macOS, and cannot start inside another sandbox."
_NAMESPACE_REMEDY = (
    "bubblewrap needs user namespaces: the sysctl user.max_user_namespaces must be above 0, and a container's seccomp "
    "and AppArmor profiles must permit them."
)
_APPARMOR_REMEDY = """\
AppArmor restricts user namespaces on this system. Permit them for bubblewrap:
  echo 'abi <abi/4.0>, profile bwrap {program_path} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap
Or permit them for all programs until the next boot, as on a CI runner:
  sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"""


def find_sandbox_program() -> str:
    """Return the absolute path of this platform's sandbox program. Raise UsageError, with the remedy, if missing."""
    if sys.platform == "linux":
        name, remedy = "bwrap", "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap)."
    elif sys.platform == "darwin":
        name, remedy = "sandbox-exec", _SEATBELT_REMEDY
    else:
        raise UsageError(
            f"--allow-exec needs a sandbox, and this system has none. Use WSL with bubblewrap. {NO_SANDBOX_HINT}"
        )
    program_path = shutil.which(name)
    if not program_path:
        raise UsageError(f"--allow-exec needs a sandbox, and {name} was not found. {remedy} {NO_SANDBOX_HINT}")
    return os.path.abspath(program_path)


def describe_start_remedy() -> str:
    """Return the remedy for a sandbox program that is installed and cannot start."""
    if sys.platform == "darwin":
        return _SEATBELT_REMEDY
    with suppress(OSError):
        if Path(APPARMOR_SYSCTL_PATH).read_bytes().strip() == b"1":
            return _APPARMOR_REMEDY.format(program_path=os.path.realpath(find_sandbox_program()))
    return _NAMESPACE_REMEDY
