"""The creation of the executor's child processes."""

import errno
import os
import signal
import socket
import sys
lazy from collections.abc import Callable, Mapping, Sequence

from . import linux, seccomp
from .tracer import Tracer

_START_FAILURE_EXIT_CODE = 127
_PROBE_CALL_ID = -1


class Command:
    """A program to execute: the first of `executable_paths` that exists."""

    def __init__(
        self, executable_paths: Sequence[bytes], argv: Sequence[bytes], cwd: bytes, env: Mapping[bytes, bytes]
    ) -> None:
        self.executable_paths = executable_paths
        self.argv = list(argv)
        self.cwd = cwd
        self.env = env


def start_command(command: Command, descriptors: Sequence[int], call_id: int, tracer: Tracer | None) -> int:
    """Start `command` in a new session, as the call `call_id` of `tracer`, and return its process id.

    `descriptors` are its three standard streams and an error socket. That socket closes on a successful `execve`, and
    otherwise receives the failed step (`chdir` or `exec`) and the errno.
    """
    *standard_streams, error_descriptor = descriptors

    def prepare_child() -> None:
        os.setsid()
        for target, descriptor in enumerate(standard_streams):
            os.dup2(descriptor, target)
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(signal_number, signal.SIG_DFL)

    def execute_command() -> int:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        step = "chdir"
        try:
            os.chdir(command.cwd)
            step = "exec"
            _execute_program(command)
        except OSError as error:
            os.write(error_descriptor, f"{step} {error.errno}".encode())
        return _START_FAILURE_EXIT_CODE

    return _fork_child(prepare_child, execute_command, [error_descriptor], call_id, tracer)


def is_tracing_available(tracer: Tracer) -> bool:
    """Return whether `tracer` can attach to a child, stop it through seccomp, and read its arguments and memory."""

    def make_traced_syscall() -> int:
        os.kill(os.getpid(), 0)
        return 0

    try:
        pid = _fork_child(lambda: None, make_traced_syscall, [], _PROBE_CALL_ID, tracer)
    except OSError:
        return False
    _, status = os.waitpid(pid, 0)
    is_available = os.WIFSTOPPED(status) and _is_inspectable(pid)
    while os.WIFSTOPPED(status):
        os.kill(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
    tracer.handle_wait_status(pid, status)
    return is_available


def _is_inspectable(pid: int) -> bool:
    try:
        filter_data, _ = linux.read_syscall_entry(pid)
        linux.read_memory(pid, id(None), 1)  # A forked child has the same address space layout.
        linux.read_proc_link(pid, "cwd")
    except OSError:
        return False
    return filter_data in seccomp.SYSCALL_NAMES_BY_FILTER_DATA


def _fork_child(
    prepare: Callable[[], None],
    run: Callable[[], int],
    kept_descriptors: Sequence[int],
    call_id: int,
    tracer: Tracer | None,
) -> int:
    """Fork a child that calls `prepare`, waits for `tracer` to attach, and exits with the result of `run`."""
    parent_socket, child_socket = socket.socketpair()
    with parent_socket:
        with child_socket:
            pid = os.fork()
            if pid == 0:
                exit_code = _START_FAILURE_EXIT_CODE
                try:
                    signal.set_wakeup_fd(-1)
                    prepare()
                    _close_descriptors([child_socket.fileno(), *kept_descriptors])
                    if tracer:
                        _wait_for_tracer(child_socket, tracer)
                    exit_code = run()
                except Exception as error:
                    _report_failure(kept_descriptors, error)
                finally:
                    os._exit(exit_code)
        if tracer:
            parent_socket.recv(1)
            tracer.attach_process(pid, call_id)
            parent_socket.send(b"\0")
    return pid


def _report_failure(descriptors: Sequence[int], error: Exception) -> None:
    error_number = getattr(error, "errno", None) or errno.EINVAL
    for descriptor in descriptors:
        os.write(descriptor, f"exec {error_number}".encode())


def _wait_for_tracer(child_socket: socket.socket, tracer: Tracer) -> None:
    """Let `tracer` attach to this process, which has closed the executor's descriptors, and install its filter."""
    linux.call_prctl(linux.PR_SET_DUMPABLE, 1)
    child_socket.send(b"\0")
    if not child_socket.recv(1):
        raise PermissionError(errno.EPERM, "the tracer did not attach")
    seccomp.install_filter(tracer.filter_program)


def _close_descriptors(kept_descriptors: Sequence[int]) -> None:
    """Close all descriptors but the standard streams and `kept_descriptors`."""
    directory = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
    for descriptor in map(int, os.listdir(directory)):
        if descriptor > 2 and descriptor not in kept_descriptors:
            os.closerange(descriptor, descriptor + 1)  # Unlike `close`, it accepts the closed descriptor of `listdir`.


def _execute_program(command: Command) -> None:
    """Replace this process with `command`. Raise the error that `subprocess` would."""
    errors = []
    for path in command.executable_paths:
        try:
            os.execve(path, command.argv, command.env)
        except OSError as error:
            errors.append(error)
    significant_errors = [error for error in errors if error.errno not in (errno.ENOENT, errno.ENOTDIR)]
    raise significant_errors[0] if significant_errors else errors[-1]
