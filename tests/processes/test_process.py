"""The streams of a process are read completely, without waiting for the daemons that it leaves running."""

import os
import sys
import tempfile

import pytest
from repo import posix_only

from skill_evals.processes import process, streams
from skill_evals.processes.process import ProcessResult, ProcessSpec, ProcessStopReason
from skill_evals.processes.supervisor import get_supervisor


def run_process(*argv, **spec_fields):
    base_directory = os.path.realpath(tempfile.gettempdir())
    spec = ProcessSpec(argv, base_directory, os.environ, timeout_seconds=60, **spec_fields)
    return get_supervisor(base_directory).run(spec, "test")


@pytest.fixture(params=dict.fromkeys([streams.Pipes, streams.ThreadedPipes]))
def _pipes_implementation(request, monkeypatch):
    monkeypatch.setattr(streams, "Pipes", request.param)


@pytest.mark.usefixtures("_pipes_implementation")
@pytest.mark.parametrize("needs_output_file", [False, True])
def test_process_transfers_large_input_and_output_concurrently(needs_output_file):
    echo_code = "import sys\nfor line in sys.stdin: sys.stdout.write(line); sys.stderr.write(line)"
    text = "".join(f"{number} " * 20 + "\n" for number in range(9000))
    result = run_process(
        sys.executable, "-S", "-c", echo_code, stdin=text.encode(), needs_output_file=needs_output_file
    )
    assert result.stdout.splitlines() == text.splitlines()
    assert result.stderr.split()[-1] == "8999"


@posix_only
@pytest.mark.usefixtures("_pipes_implementation")
@pytest.mark.parametrize(
    "script",
    [
        "echo one; echo two > /dev/stdout",
        "(sleep 0.2; echo two) & echo one",
        "sleep 99 & echo one; echo two",
        "exec <&-; echo one; echo two",
    ],
)
def test_process_returns_complete_stdout(script):
    result = run_process("sh", "-c", script, stdin=b"unread" * 50_000)
    assert result.exit_code == 0
    assert result.stdout == "one\ntwo\n"
    assert result.stderr == ""
    assert result.stop_reason is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("script", "expected_stdout", "has_orphaned_writer"),
    [
        ("exec > >(sleep 0.4; cat); echo one", "one\n", False),
        ("sleep 99 | cat & echo one", "one\n", True),
        ("sleep 99 <&0 & echo one", "one\n", True),
    ],
)
def test_process_waits_for_slow_filter_and_reports_daemon(monkeypatch, script, expected_stdout, has_orphaned_writer):
    monkeypatch.setattr(process, "_IDLE_TIMEOUT_SECONDS", 0.1)
    assert run_process("bash", "-c", script) == ProcessResult(0, expected_stdout, "", None, has_orphaned_writer)


@posix_only
def test_process_reports_drain_timeout_when_descendant_keeps_writing(monkeypatch):
    monkeypatch.setattr(process, "DRAIN_TIMEOUT_SECONDS", 0.1)
    result = run_process("sh", "-c", "while :; do echo tick; sleep 0.01; done &")
    assert result.stop_reason is ProcessStopReason.DRAIN_TIMEOUT


@posix_only
def test_process_leaks_no_descriptor_when_start_fails():
    run_process("true")
    initial_descriptor_count = len(os.listdir("/dev/fd"))
    with pytest.raises(FileNotFoundError):
        run_process("/no/such/program")
    assert len(os.listdir("/dev/fd")) <= initial_descriptor_count


def test_supervisor_keeps_monitoring_when_stop_condition_raises():
    errors = [KeyError("type")]

    def should_stop(_lines):
        if errors:
            raise errors.pop()
        return True

    code = "import time\nfor _ in range(500): print('line', flush=True); time.sleep(0.02)"
    result = run_process(sys.executable, "-S", "-c", code, should_stop=should_stop)
    assert result.stop_reason is ProcessStopReason.STOP_CONDITION
