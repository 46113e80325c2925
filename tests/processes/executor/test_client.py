"""The executor runs commands as the supervisor does, and owns their descendants until it closes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import replace
from repo import has_process_exited, wait_until

from skill_evals.model import limits
from skill_evals.processes import process
from skill_evals.processes.process import ProcessResult, ProcessStopReason

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

DAEMON_CODE = """
import os, signal, time
ready_reader, ready_writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, 3)
    os.close(ready_writer)
    time.sleep(600)
os.close(ready_writer)
os.read(ready_reader, 1)
open("started", "w").close()
"""


@pytest.fixture(params=["traced", "untraced", "sandboxed"])
def executor(request, start_executor):
    if request.param == "sandboxed":
        return start_executor(wrap=request.getfixturevalue("wrap_in_bubblewrap"))
    return start_executor(is_traced=request.param == "traced")


def list_pids_in_directory(directory):
    candidates = psutil.process_iter(["cwd"])
    return [candidate.pid for candidate in candidates if candidate.info["cwd"] == str(directory)]


@pytest.mark.parametrize("needs_output_file", [False, True])
def test_executor_transfers_streams_and_exit_code(executor, build_spec, needs_output_file):
    text = "line\n" * 100_000
    spec = build_spec("sh", "-c", "cat; pwd >&2; exit 3", stdin=text.encode(), needs_output_file=needs_output_file)
    assert executor.run(spec) == ProcessResult(3, text, f"{spec.cwd}\n", None)
    assert executor.call_count == 1


def test_executor_restores_default_signal_handling(executor, build_spec):
    assert executor.run(build_spec("sh", "-c", "yes | head -1")) == ProcessResult(0, "y\n", "", None)
    assert executor.run(build_spec("sh", "-c", "kill -TERM $$")).exit_code == -signal.SIGTERM


@linux_only
def test_executor_passes_only_standard_streams(executor, build_spec):
    assert executor.run(build_spec("sh", "-c", "ls /proc/$$/fd; true")).stdout.split() == ["0", "1", "2"]


@pytest.mark.parametrize(
    "fields",
    [
        {"argv": ["no-such-program"]},
        {"argv": ["./not-executable"]},
        {"argv": ["true", "\0"]},
        {"cwd": "/no/such/directory"},
        {"env": {"A=B": "1"}},
    ],
)
def test_executor_raises_same_start_error_as_supervisor(executor, supervisor, build_spec, tmp_path, fields):
    (tmp_path / "not-executable").touch()
    spec = replace(build_spec("true"), **fields)
    with pytest.raises((OSError, ValueError)) as expected:
        supervisor.run(spec, "test")
    with pytest.raises(expected.type) as actual:
        executor.run(spec)
    assert str(actual.value) == str(expected.value)
    assert executor.run(build_spec("true")).exit_code == 0


def test_executor_keeps_service_that_writes_to_stdout(executor, build_spec, tmp_path):
    # The second output exceeds the capacity of a pipe, so the service blocks unless that is still read.
    service = "until [ -e trigger ]; do echo tick; sleep 0.02; done; head -c 500000 /dev/zero && touch finished"
    result = executor.run(build_spec("sh", "-c", f"({service}) &"))
    assert (result.exit_code, result.stop_reason) == (0, None)
    executor.run(build_spec("touch", "trigger"))
    wait_until((tmp_path / "finished").exists)


def test_executor_keeps_service_during_orphan_scan(executor, supervisor, build_spec, tmp_path):
    executor.run(build_spec(sys.executable, "-S", "-c", DAEMON_CODE))
    supervisor._kill_orphans()
    executor.run(build_spec("true"))
    assert len(list_pids_in_directory(tmp_path)) == 1


@linux_only
def test_executor_waits_for_slow_filter(executor, build_spec, monkeypatch):
    monkeypatch.setattr(process, "_IDLE_TIMEOUT_SECONDS", 0.1)
    result = executor.run(build_spec("bash", "-c", "exec > >(sleep 0.4; cat); echo reply"))
    assert result == ProcessResult(0, "reply\n", "", None)


def test_executor_kills_only_descendants_of_cancelled_call(
    executor, supervisor, cancellation_group, build_spec, tmp_path
):
    executor.run(build_spec(sys.executable, "-S", "-c", DAEMON_CODE))
    service_pids = list_pids_in_directory(tmp_path)
    (tmp_path / "started").unlink()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(executor.run, build_spec(sys.executable, "-S", "-c", DAEMON_CODE + "time.sleep(600)"))
        wait_until((tmp_path / "started").exists)
        supervisor.cancel(cancellation_group)
        assert future.result().stop_reason is ProcessStopReason.CANCELLED
    wait_until(lambda: list_pids_in_directory(tmp_path) == service_pids)


def test_executor_enforces_stop_conditions(executor, build_spec, monkeypatch):
    timeout_result = executor.run(build_spec("sleep", "600", timeout_seconds=0.1))
    assert timeout_result.stop_reason is ProcessStopReason.TIMEOUT
    stop_spec = build_spec("sh", "-c", "echo stop; sleep 600", should_stop=lambda lines: "stop" in lines)
    assert executor.run(stop_spec).stop_reason is ProcessStopReason.STOP_CONDITION
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 1000)
    assert executor.run(build_spec("yes")).stop_reason is ProcessStopReason.OUTPUT_LIMIT


@linux_only
def test_executor_leaves_no_process_or_descriptor_when_closed(request, supervisor, exit_stack, build_spec, tmp_path):
    initial_descriptor_count = len(os.listdir("/dev/fd"))
    for options in ({}, {"is_traced": False}, {"wrap": request.getfixturevalue("wrap_in_bubblewrap")}):
        executor = request.getfixturevalue("start_executor")(**options)
        executor.run(build_spec("env", "-i", sys.executable, "-S", "-c", DAEMON_CODE))
        assert list_pids_in_directory(tmp_path)
        exit_stack.close()
        assert not list_pids_in_directory(tmp_path)
    assert len(os.listdir("/dev/fd")) <= initial_descriptor_count


@pytest.mark.parametrize("is_traced", [False, True])
def test_executor_kills_descendants_when_client_is_killed(tmp_path, is_traced):
    client_code = f"""
import os, sys
from skill_evals.processes.executor import open_executor
from skill_evals.processes.process import ProcessSpec
from skill_evals.processes.supervisor import get_supervisor
with open_executor(get_supervisor(sys.argv[1]), "test", is_traced={is_traced}) as executor:
    spec = ProcessSpec(["sh", "-c", "env -i sleep 600 >&- 2>&- & echo $!"], sys.argv[1], os.environ, 60)
    print(executor.run(spec).stdout, flush=True)
    os.kill(os.getpid(), 9)
"""
    client = subprocess.run([sys.executable, "-c", client_code, tmp_path], stdout=subprocess.PIPE, check=False)
    assert client.returncode == -signal.SIGKILL
    wait_until(lambda: has_process_exited(int(client.stdout)))


def test_open_executor_raises_with_stderr_when_sandbox_fails(start_executor):
    with pytest.raises(OSError, match="status 1: no user namespaces"):
        start_executor(wrap=lambda _: ["sh", "-c", "echo no user namespaces >&2; exit 1"])


@pytest.mark.parametrize("is_traced", [False, True])
def test_executor_raises_when_it_is_killed(start_executor, exit_stack, build_spec, tmp_path, is_traced):
    executor = start_executor(is_traced=is_traced)
    with pytest.raises(OSError, match="status -9"):
        executor.run(build_spec("sh", "-c", "kill -9 $PPID; sleep 600"))
    with pytest.raises(OSError, match="status -9"):
        executor.read_events()
    exit_stack.close()
    wait_until(lambda: not list_pids_in_directory(tmp_path))


def test_executor_is_protected_from_commands_when_sandboxed(start_executor, wrap_in_bubblewrap, build_spec):
    executor = start_executor(wrap=wrap_in_bubblewrap)
    script = "for name in INT TERM STOP KILL; do kill -$name 1; done; readlink -v /proc/1/fd/0; cat /proc/1/mem"
    result = executor.run(build_spec("sh", "-c", script))
    assert result.stderr.count("Permission denied") == 2
    assert executor.run(build_spec("true")).exit_code == 0


def test_executor_exposes_network_namespace_of_sandbox(start_executor, wrap_in_bubblewrap, build_spec):
    executor = start_executor(wrap=wrap_in_bubblewrap)
    namespace_name = executor.run(build_spec("readlink", "/proc/self/ns/net")).stdout.strip()
    assert os.readlink(f"/proc/self/fd/{executor.network_namespace_fd}") == namespace_name
    assert os.readlink("/proc/self/ns/net") != namespace_name


def test_executor_starts_no_call_when_cancelled_earlier(executor, supervisor, cancellation_group, build_spec, tmp_path):
    supervisor.cancel(cancellation_group)
    spec = build_spec("touch", "started")
    assert executor.run(spec).stop_reason is ProcessStopReason.CANCELLED
    assert supervisor.run(spec, cancellation_group).stop_reason is ProcessStopReason.CANCELLED
    assert not (tmp_path / "started").exists()


def test_executor_ignores_filter_when_spec_does_not_wait_for_filters(executor, build_spec):
    spec = build_spec("sh", "-c", "echo input | (sleep 5; cat) &", waits_for_filters=False)
    assert executor.run(spec) == ProcessResult(0, "", "", None, has_orphaned_writer=True)


@pytest.mark.parametrize("is_traced", [False, True])
def test_executor_suspends_and_resumes_descendants(start_executor, wrap_in_bubblewrap, build_spec, tmp_path, is_traced):
    executor = start_executor(wrap=wrap_in_bubblewrap, is_traced=is_traced)
    executor.run(build_spec("sh", "-c", "(until [ -e trigger ]; do :; done; touch finished) >&- 2>&- &"))
    (service_pid,) = list_pids_in_directory(tmp_path)
    with executor.suspend_descendants():
        (tmp_path / "trigger").touch()
        assert psutil.Process(service_pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        assert not (tmp_path / "finished").exists()
    wait_until((tmp_path / "finished").exists)
