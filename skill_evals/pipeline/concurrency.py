"""The number of concurrent calls that this machine's memory and open-file limit allow."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
lazy import resource

lazy import psutil

from skill_evals.model.limits import MB
from skill_evals.processes.supervisor import FILE_DESCRIPTORS_PER_CALL

_DEFAULT_CONCURRENCY = 8

_USABLE_MEMORY_FRACTION = 0.8
_RESERVED_FILE_DESCRIPTORS = 32
_FILE_DESCRIPTORS_PER_EXEC_TRIAL = 40
"""An allowance for the executor, the sockets of the network gateway and the fakes, and their connections."""
_CGROUP_MEMORY_LIMIT_PATH = "/sys/fs/cgroup/memory.max"


def compute_default_concurrency(memory_per_call_mb: Sequence[int]) -> int:
    """Return the default number of concurrent calls to each agent.

    `memory_per_call_mb` has one element for each of the agents, which all run at the same time.
    """
    if not any(memory_per_call_mb):
        return _DEFAULT_CONCURRENCY
    usable_bytes = int(get_available_memory_bytes() * _USABLE_MEMORY_FRACTION)
    calls_per_agent = usable_bytes // (sum(memory_per_call_mb) * MB)
    return max(1, min(_DEFAULT_CONCURRENCY, calls_per_agent))


def get_available_memory_bytes() -> int:
    """Return the host's available memory, or the container's memory limit if that is lower."""
    available_bytes: int = psutil.virtual_memory().available
    # If the container has no limit, the file contains "max", which raises ValueError.
    with suppress(OSError, ValueError):
        container_limit_bytes = int(Path(_CGROUP_MEMORY_LIMIT_PATH).read_text())
        available_bytes = min(available_bytes, container_limit_bytes)
    return available_bytes


def get_max_concurrent_calls(*, allow_exec: bool) -> int:
    """Return the total number of concurrent calls that the limit on open files allows, with or without `allow_exec`."""
    if sys.platform == "win32":
        return sys.maxsize
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY:
        return sys.maxsize
    descriptors_per_call = _FILE_DESCRIPTORS_PER_EXEC_TRIAL if allow_exec else FILE_DESCRIPTORS_PER_CALL
    return max(1, (soft_limit - _RESERVED_FILE_DESCRIPTORS) // descriptors_per_call)
