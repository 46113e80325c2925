"""Attribution of blocked connections to the commands that attempted them."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from skill_evals.model.evidence import BlockedConnection
from skill_evals.processes.trace_events import ConnectEvent, ExecEvent, ExitEvent, TraceEvent
from skill_evals.text.formatting import truncate_text
from skill_evals.text.programs import is_shell
from skill_evals.workspace.network.hosts import Endpoint

_MAX_COMMAND_LENGTH = 200
_MAX_CONNECTION_COUNT = 100


def assign_connections(
    events: Sequence[TraceEvent],
    runs_by_id: Mapping[int, ExecEvent],
    find_blocked_endpoint: Callable[[ConnectEvent], Endpoint | None],
    turn: int,
) -> list[BlockedConnection]:
    """Return the distinct connections of `runs_by_id` in `events` for which `find_blocked_endpoint` has a result.

    Those of failed commands come first, so that the limit on their number drops the others.
    """
    failed_run_ids = {event.run_id for event in events if isinstance(event, ExitEvent) and event.exit_code != 0}
    connect_events = [event for event in events if isinstance(event, ConnectEvent) and event.run_id in runs_by_id]
    connections: dict[BlockedConnection, None] = {}
    for event in dict.fromkeys(connect_events):
        endpoint = find_blocked_endpoint(event)
        if endpoint is None:
            continue
        run = runs_by_id[event.run_id]
        failed_run = _find_failed_run(run, runs_by_id, failed_run_ids)
        command = truncate_text(shlex.join((failed_run or run).argv), _MAX_COMMAND_LENGTH)
        connections[BlockedConnection(endpoint.host, endpoint.port, command, failed_run is not None, turn)] = None
    return sorted(connections, key=lambda connection: not connection.has_command_failed)[:_MAX_CONNECTION_COUNT]


def _find_failed_run(
    run: ExecEvent, runs_by_id: Mapping[int, ExecEvent], failed_run_ids: Collection[int]
) -> ExecEvent | None:
    """Return the outermost run that failed, among `run` and the programs on whose behalf it ran."""
    failed_runs = [owner for owner in _iter_owners(run, runs_by_id) if owner.run_id in failed_run_ids]
    return failed_runs[-1] if failed_runs else None


def _iter_owners(run: ExecEvent, runs_by_id: Mapping[int, ExecEvent]) -> Iterator[ExecEvent]:
    """Yield `run` and its ancestors below the nearest shell, whose exit status may be that of another command."""
    yield run
    while run.parent_run_id is not None and run.parent_run_id in runs_by_id:
        run = runs_by_id[run.parent_run_id]
        if is_shell(run.executable):
            return
        yield run
