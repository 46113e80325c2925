"""The seccomp filter that stops a traced process at the system calls to record, and denies those that evade tracing."""

import ctypes
import errno
import os
import struct

from . import linux

_ARCHITECTURES = ("x86_64", "aarch64")
_AUDIT_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_SYSCALL_NUMBERS = frozendict(
    # One column for each of `_ARCHITECTURES`.
    openat=(257, 56),
    open=(2, None),
    openat2=(437, 437),
    connect=(42, 203),
    kill=(62, 129),
    tkill=(200, 130),
    tgkill=(234, 131),
    rt_sigqueueinfo=(129, 138),
    rt_tgsigqueueinfo=(297, 240),
    pidfd_send_signal=(424, 424),
    clone=(56, 220),
    clone3=(435, 435),
    io_uring_setup=(425, 425),
    prctl=(157, 167),
    seccomp=(317, 277),
)

FOREIGN_SYSCALL = "foreign"
"""The name for any system call of another ABI, such as that of a 32-bit program."""
_FIRST_FILTER_DATA = 0x5E00  # Arbitrary. It distinguishes our stops from those of a filter that a program installs.
SYSCALL_NAMES_BY_FILTER_DATA = frozendict(enumerate([*_SYSCALL_NUMBERS, FOREIGN_SYSCALL], _FIRST_FILTER_DATA))

_O_PATH = 0o10000000
NON_READING_OPEN_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_DIRECTORY | _O_PATH
"""An `open` with any of these flags cannot read the existing content of a regular file."""

_CLONE_UNTRACED = 0x00800000
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_SECCOMP_MODE_FILTER = 2
_X32_SYSCALL_BIT = 0x40000000

_RETURN_ALLOW = 0x7FFF0000
_RETURN_TRACE = 0x7FF00000
_RETURN_ERRNO = 0x00050000

# The opcodes of classic BPF, and the offsets in `struct seccomp_data`.
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_ANY_BIT = 0x45
_RETURN = 0x06
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16

type _Instructions = list[bytes]


def build_filter(machine: str) -> bytes:
    """Return the BPF program for the architecture that `uname` calls `machine`. Raise OSError if it is unsupported."""
    if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
        raise OSError(f"tracing is not supported on {machine}")
    column_index = _ARCHITECTURES.index(machine)
    trace_foreign_syscall = _encode(_RETURN, _get_trace_action(FOREIGN_SYSCALL))
    instructions = [
        _encode(_LOAD, _ARCHITECTURE_OFFSET),
        _encode(_JUMP_IF_EQUAL, _AUDIT_ARCHITECTURES[column_index], true_offset=1),
        trace_foreign_syscall,
        _encode(_LOAD, _NUMBER_OFFSET),
        _encode(_JUMP_IF_ANY_BIT, _X32_SYSCALL_BIT, false_offset=1),
        trace_foreign_syscall,
    ]
    for name, numbers in _SYSCALL_NUMBERS.items():
        number = numbers[column_index]
        if number is not None:
            rule = _build_rule(name)
            instructions.append(_encode(_JUMP_IF_EQUAL, number, false_offset=len(rule)))
            instructions += rule
    instructions.append(_encode(_RETURN, _RETURN_ALLOW))
    return b"".join(instructions)


def install_filter(program: bytes) -> None:
    """Apply the BPF `program` to this process and its future descendants."""
    program_buffer = ctypes.create_string_buffer(program)
    instruction_count = len(program) // 8
    header = struct.pack("HP", instruction_count, ctypes.addressof(program_buffer))
    header_buffer = ctypes.create_string_buffer(header)
    linux.call_prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call_prctl(linux.PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header_buffer))


def _build_rule(name: str) -> _Instructions:
    """Return the instructions that decide the action for the system call `name`."""
    trace_action = _get_trace_action(name)
    match name:
        case "open":
            return _build_branch(1, _JUMP_IF_ANY_BIT, NON_READING_OPEN_FLAGS, _RETURN_ALLOW, trace_action)
        case "openat":
            return _build_branch(2, _JUMP_IF_ANY_BIT, NON_READING_OPEN_FLAGS, _RETURN_ALLOW, trace_action)
        case "clone":
            return _build_branch(0, _JUMP_IF_ANY_BIT, _CLONE_UNTRACED, _RETURN_ERRNO | errno.EPERM)
        case "clone3" | "io_uring_setup":
            # A filter cannot read their requests. Programs fall back to older calls, as they do in Docker.
            return [_encode(_RETURN, _RETURN_ERRNO | errno.ENOSYS)]
        case "prctl":
            # The tracer cannot read the memory of a non-dumpable process, so that request succeeds without effect.
            value_branch = _build_branch(1, _JUMP_IF_EQUAL, 0, _RETURN_ERRNO)
            return [
                _encode(_LOAD, _ARGUMENTS_OFFSET),
                _encode(_JUMP_IF_EQUAL, linux.PR_SET_DUMPABLE, true_offset=1),
                _encode(_RETURN, _RETURN_ALLOW),
                *value_branch,
            ]
        case "seccomp":
            # A user notification takes precedence over a ptrace stop.
            return _build_branch(1, _JUMP_IF_ANY_BIT, _SECCOMP_FILTER_FLAG_NEW_LISTENER, _RETURN_ERRNO | errno.EINVAL)
        case _:
            return [_encode(_RETURN, trace_action)]


def _build_branch(
    argument_index: int, jump_opcode: int, operand: int, true_action: int, false_action: int = _RETURN_ALLOW
) -> _Instructions:
    """Return instructions that compare the low 32 bits of an argument with `operand`, and return either action."""
    return [
        _encode(_LOAD, _ARGUMENTS_OFFSET + 8 * argument_index),
        _encode(jump_opcode, operand, false_offset=1),
        _encode(_RETURN, true_action),
        _encode(_RETURN, false_action),
    ]


def _get_trace_action(name: str) -> int:
    name_index = list(SYSCALL_NAMES_BY_FILTER_DATA.values()).index(name)
    return _RETURN_TRACE | (_FIRST_FILTER_DATA + name_index)


def _encode(opcode: int, operand: int, true_offset: int = 0, false_offset: int = 0) -> bytes:
    return struct.pack("HBBI", opcode, true_offset, false_offset, operand)
