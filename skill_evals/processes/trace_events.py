"""The events that the tracer reports. Process ids and paths are those that the traced processes see."""

from msgspec import Struct


class ExecEvent(Struct, frozen=True, array_like=True, tag="exec"):
    """A successful `execve`, which starts a run. A process that executes twice has two runs with one exit status."""

    run_id: int
    parent_run_id: int | None
    """The run that the process was in before it executed. None for a process that the executor started."""
    call_id: int
    """The number of the `Executor.run` call from which the process descends, counted from 0."""
    pid: int
    argv: tuple[str, ...]
    executable: str
    working_directory: str
    variable_names: tuple[str, ...]
    """The names in the environment, among those that the executor was asked to report."""
    stdin_target: str
    """The path of the standard input, or a value such as `pipe:[7]`."""


class ExitEvent(Struct, frozen=True, array_like=True, tag="exit"):
    """The end of a run. `exit_code` is the negated signal number if a signal ended it."""

    run_id: int
    exit_code: int


class OpenEvent(Struct, frozen=True, array_like=True, tag="open"):
    """A run, or a subshell of it, opened the existing regular file at the absolute `path` for reading."""

    run_id: int
    path: str
    resolved_path: str | None = None
    """The path after resolving symbolic links, if it differs from `path`."""


class SignalEvent(Struct, frozen=True, array_like=True, tag="signal"):
    """A run sent `signal_number` to `target_pid`, which is negative for a process group."""

    run_id: int
    signal_number: int
    target_pid: int


class ConnectEvent(Struct, frozen=True, array_like=True, tag="connect"):
    """A run attempted to connect a socket, other than a UDP socket, to an IPv4 or IPv6 `address`."""

    run_id: int
    address: str
    port: int


class GapEvent(Struct, frozen=True, array_like=True, tag="gap"):
    """The tracer may have missed events, for `reason`."""

    reason: str
    call_id: int | None = None
    """The call whose events may be missing. None stands for any call."""


class RunningEvent(Struct, frozen=True, array_like=True, tag="running"):
    """A run had a live process when the events were read. A subshell can outlive the `ExitEvent` of its run."""

    run_id: int


TraceEvent = ExecEvent | ExitEvent | OpenEvent | SignalEvent | ConnectEvent | GapEvent | RunningEvent
