"""The translation of the stops of traced processes into trace events."""

import ctypes
import os
import socket
import stat
import sys
lazy from collections.abc import Sequence

from . import linux, seccomp
from .event_log import EventLog

_AT_FDCWD = -100
_SOCKADDR_IN_BYTES = 16
_SOCKADDR_IN6_BYTES = 24

_SYSTEM_PATH_PREFIXES = (
    "/dev/",
    "/etc/",
    "/lib/",
    "/lib64/",
    "/proc/",
    "/sys/",
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/include/",
    "/usr/local/lib/",
    "/usr/local/share/",
    "/usr/share/",
)
_INDIRECT_PATH_COMPONENTS = ("/../", "/cwd/", "/fd/", "/root/", "/shm/", "/stdin")
"""A path with one of these can start with a system directory and still name a file of the trial."""

_SHELL_NAMES = frozenset({"ash", "bash", "busybox", "dash", "fish", "ksh", "ksh93", "mksh", "sh", "zsh"})
_MAX_SHELL_OPENS_PER_FILE = 1000


class TracedRun:
    """The execution of one program, including its threads and the processes that it forks without an `execve`.

    `run_id` is None for the executor's own code, which precedes the first `execve` of a call.
    """

    def __init__(self, call_id: int, run_id: int | None = None, executable: str = "") -> None:
        self.call_id = call_id
        self.run_id = run_id
        self.open_counts: dict[tuple[str, str], int] = {}
        is_shell = os.path.basename(executable) in _SHELL_NAMES
        # A shell opens a script each time that it sources it, so its repetitions are significant.
        self.max_opens_per_file = _MAX_SHELL_OPENS_PER_FILE if is_shell else 1


class Recorder:
    """Inspects stopped threads, and adds events to `log`. Its methods raise OSError if /proc is unreadable."""

    def __init__(self, log: EventLog, reported_variables: Sequence[str]) -> None:
        self._log = log
        self._reported_variables = reported_variables
        self._run_count = 0

    def record_exec(self, pid: int, parent_run: TracedRun) -> TracedRun | None:
        """Record that `pid` left `parent_run` through `execve`. Return the new run, or None if the log is full."""
        command_line = linux.read_proc_file(pid, "cmdline").decode(errors="replace")
        argv = command_line.removesuffix("\0").split("\0")
        executable = linux.read_proc_link(pid, "exe")
        working_directory = linux.read_proc_link(pid, "cwd")
        environment = b"\0" + linux.read_proc_file(pid, "environ")
        variable_names = [name for name in self._reported_variables if f"\0{name}=".encode() in environment]
        try:
            stdin_target = linux.read_proc_link(pid, "fd/0")
        except FileNotFoundError:
            stdin_target = ""
        run = TracedRun(parent_run.call_id, self._run_count, executable)
        identifiers = (run.run_id, parent_run.run_id, run.call_id, pid)
        details = (argv, executable, working_directory, variable_names, stdin_target)
        if not self._log.add_event(run.call_id, "exec", *identifiers, *details):
            return None
        self._run_count += 1
        return run

    def record_syscall_entry(self, pid: int, run: TracedRun) -> str | None:
        """Record the system call at which the thread `pid` of `run` is stopped.

        For an open that may have to be recorded, return its absolute path, to be passed to `record_open_result`.
        """
        filter_data, arguments = linux.read_syscall_entry(pid)
        match seccomp.SYSCALL_NAMES_BY_FILTER_DATA.get(filter_data):
            case "openat":
                return _read_open_path(pid, _to_int32(arguments[0]), arguments[1])
            case "open":
                return _read_open_path(pid, _AT_FDCWD, arguments[0])
            case "openat2":
                flags = int.from_bytes(linux.read_memory(pid, arguments[2], 8), sys.byteorder)
                if not flags & seccomp.NON_READING_OPEN_FLAGS:
                    return _read_open_path(pid, _to_int32(arguments[0]), arguments[1])
            case "connect":
                self._record_connect(pid, run, _to_int32(arguments[0]), arguments[1])
            case seccomp.FOREIGN_SYSCALL:
                self._log.add_gap(run.call_id, "a program made system calls of another architecture, such as 32-bit")
            case str(name):
                self._record_signal(pid, run, name, arguments)
        return None

    def record_open_result(self, pid: int, run: TracedRun, path: str) -> None:
        """Record the open of `path` from which the thread `pid` of `run` is returning, if it opened a regular file."""
        descriptor = linux.read_syscall_result(pid)
        if descriptor < 0 or not stat.S_ISREG(os.stat(f"/proc/{pid}/fd/{descriptor}").st_mode):
            return
        resolved_path = linux.read_proc_link(pid, f"fd/{descriptor}")
        path = os.path.normpath(path)
        if _is_system_path(path) and _is_system_path(resolved_path):
            return
        open_count = run.open_counts.get((path, resolved_path), 0)
        if open_count >= run.max_opens_per_file:
            return
        link_target = None if resolved_path == path else resolved_path
        if self._log.add_event(run.call_id, "open", run.run_id, path, link_target):
            run.open_counts[path, resolved_path] = open_count + 1

    def _record_connect(self, pid: int, run: TracedRun, descriptor: int, sockaddr_address: int) -> None:
        sockaddr = linux.read_memory(pid, sockaddr_address, _SOCKADDR_IN6_BYTES)
        family = int.from_bytes(sockaddr[:2], sys.byteorder)
        if family == socket.AF_INET and len(sockaddr) >= _SOCKADDR_IN_BYTES:
            packed_address = sockaddr[4:8]
        elif family == socket.AF_INET6 and len(sockaddr) == _SOCKADDR_IN6_BYTES:
            packed_address = sockaddr[8:]
        else:
            return
        if linux.read_socket_protocol(pid, descriptor).startswith(b"UDP"):
            return  # Resolvers connect UDP sockets to reach the name server, and to sort addresses.
        address = socket.inet_ntop(family, packed_address)
        port = int.from_bytes(sockaddr[2:4], "big")
        self._log.add_event(run.call_id, "connect", run.run_id, address, port)

    def _record_signal(self, pid: int, run: TracedRun, syscall_name: str, arguments: Sequence[int]) -> None:
        """Record the signal that the thread `pid` sends, unless it addresses a thread of its own process."""
        target_pid: int | None = _to_int32(arguments[0])
        has_thread_argument = syscall_name in ("tgkill", "rt_tgsigqueueinfo")
        signal_number = _to_int32(arguments[2 if has_thread_argument else 1])
        is_thread_directed = has_thread_argument or syscall_name == "tkill"
        if is_thread_directed and target_pid == linux.read_proc_field(pid, "status", b"NStgid"):
            return
        if syscall_name == "pidfd_send_signal":
            target_pid = linux.read_proc_field(pid, f"fdinfo/{target_pid}", b"Pid")
        if target_pid is not None:
            self._log.add_event(run.call_id, "signal", run.run_id, signal_number, target_pid)


def _read_open_path(pid: int, directory_descriptor: int, path_address: int) -> str | None:
    """Return the absolute form of the path at `path_address` in `pid`, or None if it is in a system directory."""
    encoded_path, _, _ = linux.read_memory(pid, path_address, linux.PATH_MAX).partition(b"\0")
    path = encoded_path.decode(errors="replace")
    if not path.startswith("/"):
        link_name = "cwd" if directory_descriptor == _AT_FDCWD else f"fd/{directory_descriptor}"
        path = os.path.join(linux.read_proc_link(pid, link_name), path)
    return None if _is_system_path(path) else path


def _is_system_path(path: str) -> bool:
    if not path.startswith(_SYSTEM_PATH_PREFIXES):
        return False
    for component in _INDIRECT_PATH_COMPONENTS:
        if component in path:
            return False
    return True


def _to_int32(register_value: int) -> int:
    return ctypes.c_int32(register_value).value
