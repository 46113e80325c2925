"""The tracer reports what processes do, without changing how they behave."""

import errno
import os
import platform
import shutil
import signal
import socket
import sys

import pytest
from msgspec.structs import replace

from skill_evals.processes.trace_events import (
    ConnectEvent,
    ExecEvent,
    ExitEvent,
    GapEvent,
    OpenEvent,
    RunningEvent,
    SignalEvent,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ptrace")
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="uses the system call numbers of x86-64")


@pytest.fixture(params=["direct", "sandboxed"])
def executor(request, start_executor):
    wrap = request.getfixturevalue("wrap_in_bubblewrap") if request.param == "sandboxed" else list
    return start_executor(wrap=wrap, reported_variables=["MARKER", "UNSET"])


@pytest.fixture
def run_shell(executor, build_spec):
    return lambda script: require_success(executor.run(build_spec("bash", "-c", script)))


@pytest.fixture
def run_python(executor, build_spec):
    return lambda code: require_success(executor.run(build_spec(sys.executable, "-I", "-S", "-c", code)))


def require_success(result):
    assert (result.exit_code, result.stop_reason) == (0, None), result.stderr
    return result.stdout


def list_events(executor, event_type):
    return [event for event in executor.read_events() if isinstance(event, event_type)]


def list_opened_paths(executor, directory):
    paths = [event.path for event in list_events(executor, OpenEvent)]
    return [os.path.relpath(path, directory) for path in paths if path.startswith(str(directory))]


def test_tracer_reports_runs_with_parent_and_exit_code(executor, run_shell, tmp_path):
    script_path = tmp_path / "deploy.sh"
    script_path.write_text("#!/bin/sh\nexit 4\n")
    script_path.chmod(0o755)
    run_shell("true")
    run_shell("(MARKER= env ./deploy.sh '' $'\\xff' < deploy.sh); true")
    _, shell, env, script = list_events(executor, ExecEvent)
    assert [run.parent_run_id for run in (shell, env, script)] == [None, shell.run_id, env.run_id]
    assert script.argv == ("/bin/sh", "./deploy.sh", "", "\ufffd")
    assert script.executable == os.path.realpath("/bin/sh")
    assert (script.call_id, script.pid) == (1, env.pid)
    assert (script.working_directory, script.stdin_target) == (str(tmp_path), str(script_path))
    assert (shell.variable_names, script.variable_names) == ((), ("MARKER",))
    expected_exits = [ExitEvent(env.run_id, 4), ExitEvent(script.run_id, 4), ExitEvent(shell.run_id, 0)]
    assert list_events(executor, ExitEvent)[1:] == expected_exits


def test_tracer_reports_exec_by_thread(executor, run_python):
    run_python(
        "import os, threading, time\n"
        "threading.Thread(target=os.execv, args=('/bin/echo', ['echo', 'thread'])).start()\n"
        "time.sleep(600)"
    )
    assert list_events(executor, ExecEvent)[-1].argv == ("echo", "thread")
    assert list_events(executor, ExitEvent) == [ExitEvent(0, 0), ExitEvent(1, 0)]
    assert not list_events(executor, RunningEvent)


def test_tracer_reports_every_parallel_run(executor, run_shell):
    run_shell("for index in {1..200}; do (/bin/true $index; true) & done; wait")
    shell, *children = list_events(executor, ExecEvent)
    assert sorted(int(child.argv[1]) for child in children) == list(range(1, 201))
    assert {child.parent_run_id for child in children} == {shell.run_id}
    assert len(list_events(executor, ExitEvent)) == 201


def test_tracer_reports_subshell_that_outlives_its_shell(executor, run_shell):
    run_shell("mkfifo fifo; (read line < fifo) >&- 2>&- &")
    assert ExitEvent(0, 0) in executor.read_events()
    assert list_events(executor, RunningEvent) == [RunningEvent(0)]


def test_tracer_repeats_opens_only_for_shell(executor, run_shell, tmp_path):
    (tmp_path / "script.sh").write_text("true")
    (tmp_path / "data").touch()
    run_shell(". ./script.sh; (source script.sh); cat data data ./data /etc/passwd; true")
    assert list_opened_paths(executor, tmp_path) == ["script.sh", "script.sh", "data"]
    assert list_opened_paths(executor, "/etc") == []


def test_tracer_reports_only_successful_reads_of_regular_files(executor, run_shell, run_python, tmp_path):
    (tmp_path / "directory").mkdir()
    (tmp_path / "directory/nested").touch()
    run_shell("echo > written; echo >> written; ls directory; cat missing directory; true")
    run_python("import os; os.open('nested', os.O_RDWR, dir_fd=os.open('directory', os.O_RDONLY))")
    assert list_opened_paths(executor, tmp_path) == ["directory/nested"]


@pytest.mark.parametrize("path", ["link", "/proc/self/cwd/target", "/etc/..$PWD/link"])
def test_tracer_resolves_indirect_path(executor, run_shell, tmp_path, path):
    (tmp_path / "target").touch()
    (tmp_path / "link").symlink_to("target")
    run_shell(f"cat {path}")
    assert list_events(executor, OpenEvent)[-1].resolved_path == str(tmp_path / "target")


@x86_only
@pytest.mark.parametrize("arguments", ["2, b'data', 0", "437, -100, b'data', bytes(24), 24"], ids=["open", "openat2"])
def test_tracer_reports_other_open_syscalls(executor, run_python, tmp_path, arguments):
    (tmp_path / "data").touch()
    run_python(f"import ctypes; ctypes.CDLL(None).syscall({arguments})")
    assert list_opened_paths(executor, tmp_path) == ["data"]


def test_tracer_reports_opens_when_program_disables_dumps(executor, run_python, tmp_path):
    (tmp_path / "data").touch()
    run_python("import ctypes; assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0; open('data')")
    assert list_opened_paths(executor, tmp_path) == ["data"]


def test_tracer_reports_builtin_kill(executor, run_shell):
    target_pid = int(run_shell("sleep 600 & echo $!; kill -9 $!; wait"))
    assert list_events(executor, SignalEvent) == [SignalEvent(0, signal.SIGKILL, target_pid)]


def test_tracer_reports_pidfd_signal_and_omits_signal_to_own_thread(executor, run_python):
    output = run_python(
        "import ctypes, os, signal\n"
        "syscall = ctypes.CDLL(None).syscall\n"
        "signal.raise_signal(signal.SIGURG)\n"
        "syscall(424, syscall(434, os.getpid(), 0), signal.SIGWINCH, None, 0)\n"
        "print(os.getpid())"
    )
    assert list_events(executor, SignalEvent) == [SignalEvent(0, signal.SIGWINCH, int(output))]


def test_tracer_reports_tcp_connect_only(executor, run_python):
    output = run_python(
        "import socket\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(server.getsockname())\n"
        f"socket.socket(type={socket.SOCK_DGRAM}).connect(server.getsockname())\n"
        "print(server.getsockname()[1])"
    )
    assert list_events(executor, ConnectEvent) == [ConnectEvent(0, "127.0.0.1", int(output))]


def test_tracer_preserves_job_control(run_shell):
    script = """
        set -m
        sh -c 'kill -STOP $$; echo resumed' &
        wait $!
        echo stopped
        kill -CONT $!
        wait -f $!
        timeout 0.1 sleep 600 || echo $?
    """
    assert run_shell(script).split() == ["stopped", "resumed", "124"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_tracer_follows_nested_bubblewrap(start_executor, build_spec, tmp_path):
    (tmp_path / "data").touch()
    executor = start_executor()
    require_success(executor.run(build_spec("bwrap", "--unshare-all", "--ro-bind", "/", "/", "cat", "data")))
    assert list_events(executor, ExecEvent)[-1].argv == ("cat", "data")
    assert list_opened_paths(executor, tmp_path) == ["data"]


@x86_only
@pytest.mark.parametrize(
    ("arguments", "expected_errno"),
    [
        pytest.param("56, 0x800011, None, None, None, None", errno.EPERM, id="untraced clone"),
        pytest.param("435, None, 0", errno.ENOSYS, id="clone3"),
        pytest.param("425, 1, None", errno.ENOSYS, id="io_uring"),
        pytest.param("317, 1, 8, None", errno.EINVAL, id="seccomp listener"),
    ],
)
def test_tracer_denies_syscall_that_it_cannot_follow(run_python, arguments, expected_errno):
    code = f"import ctypes; print(ctypes.CDLL(None, use_errno=True).syscall({arguments}), ctypes.get_errno())"
    assert run_python(code) == f"-1 {expected_errno}\n"


@x86_only
def test_tracer_reports_gap_for_foreign_syscall(executor, run_python):
    run_python("import ctypes; ctypes.CDLL(None).syscall(0x40000000 + 39)")  # `getpid` of the x32 ABI.
    (gap,) = list_events(executor, GapEvent)
    assert "another architecture" in gap.reason


def test_tracer_reports_gap_for_call_that_exceeds_event_limit(executor, run_shell):
    run_shell("argument=$(printf %100000s); for index in {1..60}; do /bin/true " + '"$argument" ' * 6 + "; done")
    run_shell("true")
    assert [gap.call_id for gap in list_events(executor, GapEvent)] == [0]
    assert list_events(executor, ExecEvent)[-1].call_id == 1


def test_tracer_disables_leak_detection_unless_configured(executor, build_spec):
    spec = build_spec("printenv", "ASAN_OPTIONS")
    assert executor.run(spec).stdout == "detect_leaks=0\n"
    assert executor.run(replace(spec, env={**spec.env, "ASAN_OPTIONS": "verbosity=0"})).stdout == "verbosity=0\n"


def test_open_executor_falls_back_when_ptrace_is_unavailable(start_executor, build_spec):
    # A process that is already traced cannot get a second tracer.
    client_code = (
        "import os\n"
        "from skill_evals.processes.executor import open_executor\n"
        "from skill_evals.processes.process import ProcessSpec\n"
        "from skill_evals.processes.supervisor import get_supervisor\n"
        "with open_executor(get_supervisor(os.getcwd()), 'test') as executor:\n"
        "    result = executor.run(ProcessSpec(['sh', '-c', 'exit 5'], os.getcwd(), os.environ, 60))\n"
        "    print(executor.is_traced, result.exit_code, executor.read_events())"
    )
    result = start_executor().run(build_spec(sys.executable, "-c", client_code))
    assert require_success(result) == "False 5 []\n"


def test_tracer_reads_path_that_ends_before_unmapped_page(executor, run_python, tmp_path):
    (tmp_path / "data").touch()
    run_python(
        "import ctypes, mmap\n"
        "libc = ctypes.CDLL(None)\n"
        "pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)\n"
        "pages[mmap.PAGESIZE - 5 : mmap.PAGESIZE] = b'data\\0'\n"
        "boundary = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE\n"
        "libc.munmap(ctypes.c_void_p(boundary), mmap.PAGESIZE)\n"
        "assert libc.open(ctypes.c_void_p(boundary), 0) == -1\n"
        "assert libc.open(ctypes.c_void_p(boundary - 5), 0) >= 0"
    )
    assert list_opened_paths(executor, tmp_path) == ["data"]
    assert not list_events(executor, GapEvent)
