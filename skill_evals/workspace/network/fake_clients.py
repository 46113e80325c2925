"""Identification of the processes that connected to fake hosts."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from skill_evals.processes.trace_events import ConnectEvent, ExecEvent, GapEvent, RunningEvent, TraceEvent


class FakeClients(Struct):
    """The fake hosts to which processes may have sent requests during one call."""

    agent_hosts: set[str] = set()
    """Those of the processes that descend from a turn."""
    script_hosts: set[str] = set()
    """Those of the processes that descend from the setup or a check."""
    has_agent_gap: bool = False
    """Whether the trace may lack connections of the agent."""


class FakeClientTracker:
    """Follows a trace call by call. `find_fake_host` returns the fake host that a connection addresses, if any."""

    def __init__(self, find_fake_host: Callable[[ConnectEvent], str | None]) -> None:
        self._find_fake_host = find_fake_host
        self._event_count = 0
        self._live_run_ids: set[int] = set()

    def find_clients(self, events: Sequence[TraceEvent], turn_call_ids: Collection[int]) -> FakeClients:
        """Return the clients since the previous call, from all `events` so far. `turn_call_ids` are the agent's calls.

        An earlier connection counts if its run was still alive, because it may have been kept open.
        """
        clients = FakeClients()
        agent_run_ids = set()
        live_run_ids = set()
        for index, event in enumerate(events):
            match event:
                case ExecEvent() if event.call_id in turn_call_ids:
                    agent_run_ids.add(event.run_id)
                case GapEvent() if event.call_id is None or event.call_id in turn_call_ids:
                    clients.has_agent_gap = True
                case RunningEvent():
                    live_run_ids.add(event.run_id)
                case ConnectEvent() if index >= self._event_count or event.run_id in self._live_run_ids:
                    host = self._find_fake_host(event)
                    hosts = clients.agent_hosts if event.run_id in agent_run_ids else clients.script_hosts
                    if host is not None:
                        hosts.add(host)
        self._event_count = sum(not isinstance(event, RunningEvent) for event in events)
        self._live_run_ids = live_run_ids
        return clients
