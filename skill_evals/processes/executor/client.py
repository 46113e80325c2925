"""The interface through which a trial runs its commands in the executor and reads their trace."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import msgspec
from msgspec.structs import replace

from skill_evals.processes import reaper
from skill_evals.processes.executor.connection import ExecutorConnection

# Importing the program also caches its bytecode, which the executor cannot do in a sandbox.
from skill_evals.processes.executor.program import server
from skill_evals.processes.executor.remote_process import RemoteProcess
from skill_evals.processes.handles import wait_while
from skill_evals.processes.process import ProcessResult, ProcessSpec
from skill_evals.processes.supervisor import ProcessSupervisor
from skill_evals.processes.trace_events import RunningEvent, TraceEvent

_PROGRAM_DIRECTORY = os.path.dirname(os.path.realpath(server.__file__))
_INTERPRETER_PATH = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
_BOOTSTRAP_CODE = "import sys; sys.path.append(sys.argv[1]); from program.server import main; main()"

_TRACED_ENVIRONMENT_DEFAULTS = frozendict(ASAN_OPTIONS="detect_leaks=0")
"""LeakSanitizer uses ptrace, so it aborts a program that is already traced."""


class Executor:
    """A running executor. `open_executor` creates it."""

    def __init__(
        self,
        connection: ExecutorConnection,
        run_process: Callable[..., ProcessResult],
        is_traced: bool,
        network_namespace_fd: int,
    ) -> None:
        self.call_count = 0
        """The `call_id` that the next `run` gets."""
        self.is_traced = is_traced
        self.network_namespace_fd = network_namespace_fd
        """A descriptor of the executor's network namespace, or -1 on a system other than Linux."""
        self._connection = connection
        self._run_process = run_process
        self._events: list[TraceEvent] = []

    def run(self, spec: ProcessSpec) -> ProcessResult:
        """Run `spec` as `ProcessSupervisor.run` does, but let its descendants survive unless it is terminated.

        Raise OSError if the program cannot be started or the executor fails.
        """
        call_id = self.call_count
        self.call_count += 1
        if self.is_traced:
            spec = replace(spec, env={**_TRACED_ENVIRONMENT_DEFAULTS, **spec.env})
        start_process = partial(RemoteProcess, self._connection, call_id, self.is_traced)
        return self._run_process(spec, start_process=start_process)

    @contextmanager
    def suspend_descendants(self) -> Iterator[None]:
        """Stop the sandbox's processes for the duration of the block, so that they cannot change files meanwhile.

        Do nothing unless the executor has its own PID namespace. Do not call `run` in the block.
        """
        wait_while(lambda: self._connection.send_request("suspend_namespace"))
        try:
            yield
        finally:
            self._connection.send_request("resume_namespace")

    def read_events(self) -> list[TraceEvent]:
        """Return all events so far, in order, and then a `RunningEvent` for each run that has a live process.

        Raise OSError if the executor has failed or is closed.
        """
        new_events, active_run_ids = self._connection.send_request("pop_events")
        self._events += msgspec.convert(new_events, list[TraceEvent])
        return [*self._events, *map(RunningEvent, sorted(active_run_ids))]


@contextmanager
def open_executor(
    supervisor: ProcessSupervisor,
    cancellation_group: str,
    wrap: Callable[[list[str]], Sequence[str]] = list,
    is_traced: bool = True,
    reported_variables: Sequence[str] = (),
) -> Iterator[Executor]:
    """Start an executor whose calls belong to `cancellation_group` of `supervisor`. On exit, kill all its descendants.

    `wrap` returns the command that runs its argument in the sandbox. `ExecEvent.variable_names` reports which of
    `reported_variables` are set. Raise OSError, with the sandbox's stderr, if the executor does not start.
    """
    argv = [_INTERPRETER_PATH, "-I", "-S", "-c", _BOOTSTRAP_CODE, os.path.dirname(_PROGRAM_DIRECTORY)]
    with ExitStack() as exit_stack:
        scope_id = exit_stack.enter_context(supervisor.open_scope())
        connection = ExecutorConnection(wrap(argv))
        exit_stack.callback(connection.close)
        has_tracer, descriptors = connection.exchange_messages((is_traced, list(reported_variables)))
        for descriptor in descriptors:
            exit_stack.callback(os.close, descriptor)
        if not has_tracer:  # The executor may lose a daemon: if it is killed, or on a system without subreapers.
            exit_stack.callback(reaper.kill_marked_processes, scope_id)
        run_process = partial(supervisor.run, cancellation_group=cancellation_group, scope_id=scope_id)
        network_namespace_fd = descriptors[0] if descriptors else -1
        yield Executor(connection, run_process, has_tracer, network_namespace_fd)


def list_executor_paths() -> list[str]:
    """Return the directories that a sandbox must expose for the executor: its interpreter's and its program's."""
    prefixes = map(os.path.realpath, (sys.base_prefix, sys.base_exec_prefix))
    return list(dict.fromkeys([*prefixes, os.path.dirname(_INTERPRETER_PATH), _PROGRAM_DIRECTORY]))
