"""The Linux interfaces that the standard library lacks: ptrace, prctl and the files of /proc."""

import ctypes
import errno
import os
import struct
import sys

PTRACE_CONT = 7
PTRACE_SYSCALL = 24
PTRACE_SEIZE = 0x4206
PTRACE_LISTEN = 0x4208
_PTRACE_GETEVENTMSG = 0x4201
_PTRACE_GET_SYSCALL_INFO = 0x420E

PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

PATH_MAX = 4096
WAIT_ALL = 0x40000000
"""`__WALL`: the option of `waitpid` that includes threads."""

# The members of `struct ptrace_syscall_info` that follow its 24-byte header.
_SECCOMP_INFO = struct.Struct("=24x8x6QI")
_EXIT_INFO = struct.Struct("=24xq")
_IO_VECTOR = struct.Struct("PN")

_libc = ctypes.CDLL(None, use_errno=True)
_result_buffer = ctypes.create_string_buffer(PATH_MAX)
_RESULT_ADDRESS = ctypes.addressof(_result_buffer)
_LOCAL_VECTOR = _IO_VECTOR.pack(_RESULT_ADDRESS, PATH_MAX)
_VECTOR_COUNT = ctypes.c_ulong(1)


def call_ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> None:
    """Apply `request` to the thread `pid`. Raise ProcessLookupError if it is not stopped, as after SIGKILL."""
    _check_result(_libc.ptrace(request, pid, ctypes.c_void_p(address), ctypes.c_void_p(data)))


def call_prctl(option: int, value: int, address: int = 0) -> None:
    """Set `option` of this process to `value`, with the structure at `address` if the option takes one."""
    _check_result(_libc.prctl(option, ctypes.c_ulong(value), ctypes.c_void_p(address), None, None))


def read_event_pid(pid: int) -> int:
    """Return the new thread's id if `pid` is stopped at a fork, or its own former id if it is stopped at an exec."""
    call_ptrace(_PTRACE_GETEVENTMSG, pid, data=_RESULT_ADDRESS)
    return ctypes.c_ulong.from_buffer(_result_buffer).value


def read_syscall_entry(pid: int) -> tuple[int, list[int]]:
    """Return the seccomp filter's return data and the system call's arguments, for `pid` in a seccomp stop."""
    call_ptrace(_PTRACE_GET_SYSCALL_INFO, pid, _SECCOMP_INFO.size, _RESULT_ADDRESS)
    *arguments, filter_data = _SECCOMP_INFO.unpack_from(_result_buffer)
    return filter_data, arguments


def read_syscall_result(pid: int) -> int:
    """Return the result of the system call, or the negated errno, for `pid` in a syscall-exit stop."""
    call_ptrace(_PTRACE_GET_SYSCALL_INFO, pid, _EXIT_INFO.size, _RESULT_ADDRESS)
    return int(_EXIT_INFO.unpack_from(_result_buffer)[0])


def read_memory(pid: int, address: int, size_bytes: int) -> bytes:
    """Return up to `size_bytes`, at most `PATH_MAX`, of the memory of `pid` at `address`. Stop at an unmapped page."""
    remote_vector = _IO_VECTOR.pack(address, size_bytes)
    byte_count = _libc.process_vm_readv(pid, _LOCAL_VECTOR, _VECTOR_COUNT, remote_vector, _VECTOR_COUNT, None)
    if byte_count == -1 and ctypes.get_errno() == errno.EFAULT:
        return b""
    _check_result(byte_count)
    return _result_buffer.raw[:byte_count]


def read_proc_file(pid: int, name: str) -> bytes:
    """Return the content of the file `name` in the /proc directory of `pid`."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()


def read_proc_field(pid: int, name: str, key: bytes) -> int | None:
    """Return the last integer on the line `key` of the /proc file `name` of `pid`, or None if it has no such line."""
    for line in read_proc_file(pid, name).split(b"\n"):
        line_key, _, value = line.partition(b":")
        if line_key == key:
            return int(value.split()[-1])
    return None


def read_proc_link(pid: int, name: str) -> str:
    """Return the target of the link `name` in the /proc directory of `pid`. Replace bytes that are not UTF-8."""
    return os.readlink(f"/proc/{pid}/{name}".encode()).decode(errors="replace")


def read_socket_protocol(pid: int, descriptor: int) -> bytes:
    """Return the protocol name, such as `TCPv6`, of the socket `descriptor` of `pid`. It is empty if unknown."""
    if sys.platform != "linux":
        return b""
    try:
        return os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname")
    except OSError:
        return b""


def list_child_pids() -> list[int]:
    """Return the ids of the children of this process."""
    child_pids = []
    for pid in _list_pids():
        try:
            parent_pid = read_proc_field(pid, "status", b"PPid")
        except OSError:
            continue
        if parent_pid == os.getpid():
            child_pids.append(pid)
    return child_pids


def has_running_thread() -> bool:
    """Return whether any other process in /proc has a thread that is neither stopped nor a zombie."""
    for pid in _list_pids():
        try:
            thread_ids = os.listdir(f"/proc/{pid}/task")
            stat_lines = [read_proc_file(pid, f"task/{thread_id}/stat") for thread_id in thread_ids]
        except OSError:
            return True  # A thread has just exited, so the others have to be checked again.
        for stat_line in stat_lines:
            _, _, fields = stat_line.rpartition(b") ")
            if not fields.startswith((b"T", b"t", b"Z")):
                return True
    return False


def _list_pids() -> list[int]:
    """Return the ids of the processes in /proc, except this one."""
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [pid for pid in pids if pid != os.getpid()]


def _check_result(result: int) -> None:
    if result == -1:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
