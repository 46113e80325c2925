"""The script that replaces a fake program, a missing program or a fake MCP server, and reports each call to skill-eval.

A copy runs in an isolated interpreter, next to a `settings` file. It starts once per call, so it imports as little as
possible, and nothing from the package. It holds no rules and no log: those stay in the skill-eval process, where the
agent cannot access them.

    shim.py run PATH [ARGUMENT...]
    shim.py mcp SERVER
"""

import marshal
import os
import socket
import stat
import sys
lazy import ctypes
lazy import fcntl
lazy import select
lazy import signal
lazy import time

_SUPPORT_DIRECTORY = os.path.dirname(__file__)
_EXIT_CANNOT_EXECUTE = 126
_STDIN_TIMEOUT_SECONDS = 1
_MAX_STDIN_BYTES = 1024 * 1024
_PR_SET_PDEATHSIG = 1
_SPLICE_F_NONBLOCK = 2


class ShimConnection:
    """A connection to the recorder's server at `address`, which requires `token`.

    A request is its length in four bytes, followed by its fields joined by NUL. A response is one marshalled value.
    """

    def __init__(self, address: str | tuple[str, int], token: str) -> None:
        if isinstance(address, str):
            self._socket = socket.socket(socket.AF_UNIX)
            # A socket's path is limited to 108 bytes, so it is addressed through a descriptor.
            descriptor = os.open(address, os.O_PATH)
            self._socket.connect(f"/proc/self/fd/{descriptor}")
        else:
            self._socket = socket.socket(socket.AF_INET)
            self._socket.connect(address)
        self._response_stream = self._socket.makefile("rb")
        self._token = token

    def send_request(self, *fields: str | bytes) -> tuple[bytes, bytes, int] | None:
        """Send `fields`, and return the stdout, stderr and exit code of the response, or None if there is none."""
        request = b"\0".join(map(os.fsencode, (self._token, *fields)))
        self._socket.sendall(len(request).to_bytes(4) + request)
        response: tuple[bytes, bytes, int] | None = marshal.load(self._response_stream)
        return response


class _ProgramSettings:
    """How the shim finds and runs programs.

    `launcher_directories` are the directories on PATH that contain only launchers. `relocated_paths` maps the real path
    of a program that a launcher is mounted over to the path at which it can still be run.
    """

    def __init__(
        self, fake_names: list[str], launcher_directories: list[str], relocated_paths: dict[str, str], is_traced: bool
    ) -> None:
        self.fake_names = fake_names
        self.launcher_directories = launcher_directories
        self.relocated_paths = relocated_paths
        self.is_traced = is_traced


def main(mode: str, target: str, *arguments: str) -> int:
    """Serve the MCP server named `target` if `mode` is "mcp". Otherwise, run the program `target` with `arguments`."""
    # Reopen any closed standard stream, or the socket would be assigned its file descriptor.
    while os.open(os.devnull, os.O_RDWR) < 2:
        pass
    with open(os.path.join(_SUPPORT_DIRECTORY, "settings"), "rb") as settings_file:
        address, token, *program_settings = marshal.load(settings_file)
    try:
        connection = ShimConnection(address, token)
        if mode == "mcp":
            return _serve_mcp(connection, target)
        return _run_program(connection, _ProgramSettings(*program_settings), target, list(arguments))
    except (OSError, EOFError) as error:
        _write_error(f"{target}: skill-eval could not record this call: {error}")
        return _EXIT_CANNOT_EXECUTE


def _serve_mcp(connection: ShimConnection, server_name: str) -> int:
    """Forward each line of stdin to the fake MCP server `server_name`, and write its responses to stdout."""
    for line in sys.stdin.buffer:
        response = connection.send_request("mcp", server_name, line)
        if response:
            stdout, stderr, _ = response
            _write_output(stdout, stderr)
    return 0


def _run_program(
    connection: ShimConnection, settings: _ProgramSettings, invoked_path: str, arguments: list[str]
) -> int:
    """Report the run of `invoked_path` with `arguments`, then write the response or run the real program.

    Return the exit code. If a signal killed the real program, send the same signal to this process.
    """
    launcher_path = os.path.realpath(invoked_path)
    name = os.path.basename(invoked_path)
    if name not in settings.fake_names and os.path.basename(launcher_path) in settings.fake_names:
        name = os.path.basename(launcher_path)  # The invoked path is a symlink to a fake.
    program_path = invoked_path
    if os.path.dirname(launcher_path) in settings.launcher_directories:
        program_path = _find_real_program(name, settings.launcher_directories)
    context_fields = (str(os.getpid()), _get_working_directory(), " ".join(os.environ), program_path)
    response = connection.send_request("run", *context_fields, name, *arguments)
    if response:
        stdout, stderr, exit_code = response
        content, is_complete = _read_stdin(arguments)
        connection.send_request("stdin", "complete" if is_complete else "partial", content)
        _write_output(stdout, stderr)
        return exit_code
    executable_path = settings.relocated_paths.get(os.path.realpath(program_path), program_path)
    argv = [program_path, *arguments]
    if settings.is_traced:  # The tracer observes the exit status.
        return _execute_program(executable_path, argv)
    exit_code = _run_child_process(executable_path, argv)
    connection.send_request("exit", str(exit_code))
    if exit_code < 0:
        _exit_with_signal(-exit_code)
    return exit_code


def _get_working_directory() -> str:
    """Return the working directory, or an empty string if it was deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _find_real_program(name: str, launcher_directories: list[str]) -> str:
    """Return the first program called `name` on PATH outside `launcher_directories`, or an empty string."""
    for directory in os.get_exec_path():
        path = os.path.join(directory or ".", name)
        is_executable = os.access(path, os.X_OK) and os.path.isfile(path)
        if is_executable and os.path.dirname(os.path.realpath(path)) not in launcher_directories:
            return path
    return ""


def _read_stdin(arguments: list[str]) -> tuple[bytes, bool]:
    """Return the content of stdin, and whether that is all of it.

    The content is consumed only if `arguments` refer to stdin, so that an enclosing `while read` loop keeps its input.
    """
    mode = os.fstat(0).st_mode
    refers_to_stdin = any(argument == "-" or argument.endswith(("=-", "@-", "/dev/stdin")) for argument in arguments)
    try:
        if stat.S_ISREG(mode):
            content, has_ended = os.pread(0, _MAX_STDIN_BYTES, os.lseek(0, 0, os.SEEK_CUR)), True
        elif not stat.S_ISFIFO(mode) and not stat.S_ISSOCK(mode):
            content, has_ended = b"", True
        elif refers_to_stdin:
            content, has_ended = _consume_stdin()
        elif sys.platform == "linux":
            content, has_ended = _peek_stdin(is_pipe=stat.S_ISFIFO(mode))
        else:
            content, has_ended = b"", False
    except OSError, ImportError:  # Python can be built without ctypes.
        return b"", False
    return content, has_ended and len(content) < _MAX_STDIN_BYTES


def _consume_stdin() -> tuple[bytes, bool]:
    """Read stdin until its end or the timeout. Return the start of the content, and whether the end was reached."""
    content = b""
    deadline = time.monotonic() + _STDIN_TIMEOUT_SECONDS
    while True:
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0 or not select.select([0], [], [], remaining_seconds)[0]:
            return content, False
        chunk = os.read(0, _MAX_STDIN_BYTES)
        if not chunk:
            return content, True
        content += chunk[: _MAX_STDIN_BYTES - len(content)]


def _peek_stdin(*, is_pipe: bool) -> tuple[bytes, bool]:
    """Wait until the writer closes stdin or the timeout expires. Return the content, and whether it was closed.

    Stdin is a pipe if `is_pipe`, and otherwise a socket. Its content stays unread.
    """
    if is_pipe:
        _enlarge_pipe(0)
    poller = select.poll()
    poller.register(0, select.POLLRDHUP)
    has_ended = bool(poller.poll(_STDIN_TIMEOUT_SECONDS * 1000))
    poller.modify(0, select.POLLIN)
    if not any(events & select.POLLIN for _, events in poller.poll(0)):
        return b"", has_ended
    if not is_pipe:
        with socket.socket(fileno=os.dup(0)) as stdin_socket:
            return stdin_socket.recv(_MAX_STDIN_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT), has_ended
    read_descriptor, write_descriptor = os.pipe()
    _enlarge_pipe(write_descriptor)
    copied_count = ctypes.CDLL(None).tee(0, write_descriptor, _MAX_STDIN_BYTES, _SPLICE_F_NONBLOCK)
    os.close(write_descriptor)
    return os.read(read_descriptor, _MAX_STDIN_BYTES), has_ended and copied_count >= 0


def _enlarge_pipe(descriptor: int) -> None:
    """Let the pipe at `descriptor` buffer `_MAX_STDIN_BYTES`, if the user's quota permits it."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _MAX_STDIN_BYTES)
    except OSError:
        return


def _execute_program(executable_path: str, argv: list[str]) -> int:
    """Replace this process with `executable_path` and `argv`. If that fails, return the exit code for the failure."""
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these by default.
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        os.execv(executable_path, argv)
    except OSError as error:
        _write_error(f"{argv[0]}: {error.strerror}")
    return _EXIT_CANNOT_EXECUTE


def _run_child_process(executable_path: str, argv: list[str]) -> int:
    """Run `executable_path` with `argv`, forward signals to it, and return its exit code, negative for a signal."""
    forwarded_signals = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    # The signals stay blocked until there is a child to forward them to.
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, forwarded_signals)
    child_pid = os.fork()
    if child_pid == 0:
        if sys.platform == "linux":  # SIGKILL cannot be forwarded.
            _set_parent_death_signal(signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)
        os._exit(_execute_program(executable_path, argv))
    for signal_number in forwarded_signals:
        signal.signal(signal_number, lambda received_signal, _: os.kill(child_pid, received_signal))
    signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)
    # Close stdin and stdout, so that the other end of a pipe sees it closed as soon as the child closes it.
    os.closerange(0, 2)
    _, wait_status = os.waitpid(child_pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def _set_parent_death_signal(signal_number: int) -> None:
    """Make Linux send `signal_number` to this process when its parent exits."""
    try:
        libc = ctypes.CDLL(None)
    except ImportError:  # Python can be built without ctypes.
        return
    libc.prctl(_PR_SET_PDEATHSIG, int(signal_number))


def _exit_with_signal(signal_number: int) -> None:
    if signal_number != signal.SIGKILL:
        signal.signal(signal_number, signal.SIG_DFL)
    os.kill(os.getpid(), signal_number)


def _write_output(stdout: bytes, stderr: bytes) -> None:
    for descriptor, pending_bytes in ((1, stdout), (2, stderr)):
        try:
            while pending_bytes:
                written_count = os.write(descriptor, pending_bytes)
                pending_bytes = pending_bytes[written_count:]
        except OSError:  # The pipe may be closed, as after `| head -1`.
            continue


def _write_error(message: str) -> None:
    _write_output(b"", os.fsencode(f"{message}\n"))


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
