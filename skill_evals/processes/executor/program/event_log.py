"""The bounded buffer of trace events. An event is a tuple: the tag and the fields of a class in `trace_events`."""

import marshal
lazy from typing import Any

MAX_BYTES_PER_CALL = 32 * 1024 * 1024
"""The limit for each call and each type of event, so that a flood of opens cannot displace the commands."""

_OVERHEAD_BYTES_PER_EVENT = 200

type Event = tuple[Any, ...]


class EventLog:
    """The events that the client has not read yet."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._sizes_by_call_and_tag: dict[tuple[int, str], int] = {}
        self._gaps: set[Event] = set()

    def add_event(self, call_id: int, tag: str, *fields: object) -> bool:
        """Add the event `tag` with `fields`. If the call `call_id` is over its limit, add a gap and return False."""
        event: Event = (tag, *fields)
        size_bytes = self._sizes_by_call_and_tag.get((call_id, tag), 0)
        size_bytes += len(marshal.dumps(event)) + _OVERHEAD_BYTES_PER_EVENT
        self._sizes_by_call_and_tag[call_id, tag] = size_bytes
        if size_bytes > MAX_BYTES_PER_CALL:
            self.add_gap(call_id, f"the {tag} events of the trace exceed {MAX_BYTES_PER_CALL >> 20} MB")
            return False
        self._events.append(event)
        return True

    def add_gap(self, call_id: int, reason: str) -> None:
        """Record, once for each `reason`, that events of the call `call_id` may be missing."""
        event = ("gap", reason, call_id)
        if event not in self._gaps:
            self._gaps.add(event)
            self._events.append(event)

    def pop_events(self) -> list[Event]:
        """Remove and return the buffered events."""
        events = self._events
        self._events = []
        return events
