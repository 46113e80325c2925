"""A scheduler that runs many trials concurrently.

A task is a generator. It yields a `CallRequest` and receives the `Capture`, or yields a `GatherRequest` and receives
the return values of those tasks. Trials are therefore written as sequential code, while caching, retries and
concurrency limits are handled here, on one thread.
"""

import heapq
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol
lazy import random
lazy from concurrent.futures import Future

from msgspec import Struct

from skill_evals.agents.base import Agent
from skill_evals.model.episodes import Capture, Episode, FailureKind

_MAX_BACKOFF_SECONDS = 60.0
_MAX_BACKOFF_EXPONENT = 10
_MAX_WAIT_SECONDS = 0.5
"""Every wait has a timeout, because on Windows a wait without one cannot be interrupted."""
_DROPPED = sentinel("_DROPPED")
"""The result of a task that was closed before it returned."""

type Task[T] = Generator[CallRequest | GatherRequest, Any, T]


class CallRequest(Struct, frozen=True):
    """A task's request to run `episode` on `agent`."""

    agent: Agent
    episode: Episode
    case_id: str
    attempt_key: tuple[int, ...]
    """Distinguishes the calls that send the same episode."""
    is_reusable: Callable[[Capture], bool]
    """Returns whether a later run may reuse a reply."""
    resolve_suspected_error: Callable[[Capture], Capture]
    """Decides whether a suspected error is a valid reply, before it can count as a failure."""


class GatherRequest(Struct, frozen=True):
    """A task's request to run `tasks` concurrently. `tasks` is consumed lazily, as capacity becomes available.

    The results are in order of completion. A task that was dropped because the run stopped has no result.
    """

    tasks: Iterable[Task[Any]]


class CallTracker(Protocol):
    """The scheduler's interface to the reply cache, the record of calls and the stop conditions."""

    def find_cached_capture(self, call: CallRequest) -> Capture | None:
        """Return a stored reply that makes `call` unnecessary, or None."""

    def record_attempt(self, call: CallRequest, capture: Capture) -> Capture:
        """Record `capture`, an attempt of `call`, and return the capture to use instead.

        This runs on a worker thread, as soon as the attempt ends.
        """

    def finalize_call(self, call: CallRequest, capture: Capture) -> None:
        """Record `capture` as the last attempt of `call`. This does not run for a cached reply."""

    def get_stop_reason(self, agent_name: str) -> str | None:
        """Return why no more calls may start in the queue of `agent_name`, or None if they may."""


class _GatherState(Struct):
    """The progress of the `GatherRequest` that `parent` is waiting for."""

    parent: _RunningTask
    tasks: Iterator[Task[Any]]
    next_task: Task[Any] | None
    """The next task to start, or None if no more will start."""
    unfinished_count: int = 0
    results: list[Any] = []


class _RunningTask(Struct):
    """A task that has started. `gather_state` receives its result, and is None for a root task."""

    task: Task[Any]
    queue: AgentQueue
    gather_state: _GatherState | None


class _PendingCall(Struct):
    """A call that `caller` is waiting for. It is submitted no earlier than `due_time`."""

    due_time: float
    caller: _RunningTask
    call: CallRequest
    rate_limited_capture: Capture | None = None
    """The previous attempt, if this is a retry."""
    retry_count: int = 0

    def __lt__(self, other: _PendingCall) -> bool:
        return self.due_time < other.due_time


class AgentQueue(Struct):
    """The calls made for one agent, including the judge's. Each queue is limited, backs off and stops on its own."""

    agent_name: str
    max_concurrency: int
    window_size: int
    """The current limit on calls in flight. A rate limit halves it, and each successful call adds one."""
    in_flight_count: int = 0
    pending_calls: list[_PendingCall] = []
    """A heap of the calls that are waiting to be submitted, ordered by due time."""
    gather_stack: list[_GatherState] = []
    """The gather requests that still have tasks to start, with the newest last."""
    abort_reason: str | None = None
    """Why some of its tasks were dropped."""


class TaskScheduler:
    """Runs tasks on the calling thread, and their calls on an executor."""

    def __init__(
        self,
        submit: Callable[[Agent, Episode], Future[Capture]],
        tracker: CallTracker,
        concurrency_by_agent: Mapping[str, int],
        max_retries: int,
        *,
        check_executor: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Create a queue for each entry of `concurrency_by_agent`.

        `submit` starts a call, and a rate-limited call is retried up to `max_retries` times. `check_executor` is
        called when the executor loses a call, and when a wait for the next completed call times out.
        """
        self.queues = {name: AgentQueue(name, limit, limit) for name, limit in concurrency_by_agent.items()}
        self.futures: set[Future[Capture]] = set()
        """The futures of the calls in flight."""
        self._submit = submit
        self._tracker = tracker
        self._max_retries = max_retries
        self._check_executor = check_executor
        self._clock = clock
        self._completed_calls: SimpleQueue[tuple[Future[Capture], _PendingCall, Capture | Exception]] = SimpleQueue()

    def run(self, root_tasks: Mapping[str, Task[Any]]) -> Iterator[None]:
        """Run each of `root_tasks` in the queue of the agent whose name is its key.

        Yield after every step, so that the caller can process the results so far.
        """
        queues = [self.queues[agent_name] for agent_name in root_tasks]
        for queue in queues:
            root_task = _RunningTask(root_tasks[queue.agent_name], queue, None)
            self._advance_task(root_task, None)
        while True:
            for queue in queues:
                yield from self._fill_window(queue)
            yield
            if not any(queue.in_flight_count or queue.pending_calls for queue in queues):
                return
            self._process_next_completion(queues)

    def _fill_window(self, queue: AgentQueue) -> Iterator[None]:
        """Submit due calls and start new tasks until the window of `queue` is full. Yield after each new task."""
        while queue.in_flight_count < queue.window_size:
            stop_reason = self._tracker.get_stop_reason(queue.agent_name)
            if stop_reason:
                # A slow call that is still in flight may succeed, which would show that the agent is healthy.
                if not queue.in_flight_count:
                    self._abort_queue(queue, stop_reason)
                return
            if queue.pending_calls and queue.pending_calls[0].due_time <= self._clock():
                self._submit_call(heapq.heappop(queue.pending_calls))
            elif queue.gather_stack and queue.in_flight_count + len(queue.pending_calls) < queue.window_size:
                self._start_next_task(queue)
                yield
            else:
                return

    def _start_next_task(self, queue: AgentQueue) -> None:
        """Start a task of the newest gather request in `queue`, so that a started case precedes any new case."""
        gather_state = queue.gather_stack[-1]
        task = gather_state.next_task
        assert task is not None
        gather_state.next_task = next(gather_state.tasks, None)
        if gather_state.next_task is None:
            queue.gather_stack.pop()
        gather_state.unfinished_count += 1
        self._advance_task(_RunningTask(task, queue, gather_state), None)

    def _advance_task(self, running_task: _RunningTask, response: Any) -> None:
        """Send `response` to `running_task`, and run it until it returns or has to wait.

        A cached call and an empty gather request are answered immediately.
        """
        while True:
            try:
                request = running_task.task.send(response)
            except StopIteration as stop:
                self._finish_task(running_task, stop.value)
                return
            if isinstance(request, GatherRequest):
                tasks = iter(request.tasks)
                first_task = next(tasks, None)
                if first_task is not None:
                    running_task.queue.gather_stack.append(_GatherState(running_task, tasks, first_task))
                    return
                response = []
            else:
                response = self._tracker.find_cached_capture(request)
                if response is None:
                    heapq.heappush(running_task.queue.pending_calls, _PendingCall(0.0, running_task, request))
                    return

    def _finish_task(self, running_task: _RunningTask, result: Any) -> None:
        """Deliver `result` to the gather request that started `running_task`, if there is one."""
        gather_state = running_task.gather_state
        if gather_state is None:
            return
        gather_state.unfinished_count -= 1
        if result is not _DROPPED:
            gather_state.results.append(result)
        self._resume_parent_if_complete(gather_state)

    def _resume_parent_if_complete(self, gather_state: _GatherState) -> None:
        if not gather_state.unfinished_count and gather_state.next_task is None:
            self._advance_task(gather_state.parent, gather_state.results)

    def _abort_queue(self, queue: AgentQueue, reason: str) -> None:
        """Drop the tasks in `queue` that need a call, and complete each gather request with its partial results.

        A task that is waiting for a retry is not dropped: it receives its rate-limited attempt.
        """
        while queue.pending_calls or queue.gather_stack:
            queue.abort_reason = reason
            if not queue.pending_calls:
                gather_state = queue.gather_stack.pop()
                gather_state.next_task = None
                self._resume_parent_if_complete(gather_state)
                continue
            pending_call = heapq.heappop(queue.pending_calls)
            if pending_call.rate_limited_capture:
                self._advance_task(pending_call.caller, pending_call.rate_limited_capture)
            else:
                pending_call.caller.task.close()
                self._finish_task(pending_call.caller, _DROPPED)

    def _submit_call(self, pending_call: _PendingCall) -> None:
        future = self._submit(pending_call.call.agent, pending_call.call.episode)
        self.futures.add(future)
        pending_call.caller.queue.in_flight_count += 1
        future.add_done_callback(partial(self._on_future_done, pending_call))

    def _on_future_done(self, pending_call: _PendingCall, future: Future[Capture]) -> None:
        """Record the result of `future`, and pass it from the worker thread to the scheduler's thread."""
        try:
            capture = future.result()
        except (Exception, SystemExit) as error:
            # An agent returns its failures as captures, so this is a failure of the executor or a plugin's defect.
            capture = Capture(error=f"the executor lost the call: {error!r}", failure_kind=FailureKind.OTHER)
        outcome: Capture | Exception
        try:
            outcome = self._tracker.record_attempt(pending_call.call, capture)
        except Exception as error:
            # A future suppresses the exceptions of its callbacks, which would leave the run waiting indefinitely.
            outcome = error
        self._completed_calls.put((future, pending_call, outcome))

    def _process_next_completion(self, queues: list[AgentQueue]) -> None:
        """Wait for one call in `queues` to complete, then retry it or resume its task. Return early on a timeout."""
        timeout_seconds = self._compute_wait_timeout(queues)
        try:
            future, pending_call, outcome = self._completed_calls.get(timeout=timeout_seconds)
        except Empty:
            self._check_executor()
            return
        queue = pending_call.caller.queue
        self.futures.discard(future)
        if future.cancelled() or future.exception():
            self._check_executor()
        queue.in_flight_count -= 1
        if isinstance(outcome, Exception):
            raise outcome
        if outcome.failure_kind is FailureKind.RATE_LIMIT:
            queue.window_size = max(1, queue.window_size // 2)
            if pending_call.retry_count < self._max_retries:
                self._schedule_retry(pending_call, outcome)
                return
        elif not outcome.error:
            queue.window_size = min(queue.max_concurrency, queue.window_size + 1)
        self._tracker.finalize_call(pending_call.call, outcome)
        self._advance_task(pending_call.caller, outcome)

    def _compute_wait_timeout(self, queues: list[AgentQueue]) -> float:
        """Return the seconds until the next retry in `queues` becomes due, up to `_MAX_WAIT_SECONDS`."""
        now = self._clock()
        timeout_seconds = _MAX_WAIT_SECONDS
        for queue in queues:
            if queue.pending_calls:
                delay_seconds = queue.pending_calls[0].due_time - now
                if 0 < delay_seconds < timeout_seconds:
                    timeout_seconds = delay_seconds
        return timeout_seconds

    def _schedule_retry(self, pending_call: _PendingCall, rate_limited_capture: Capture) -> None:
        """Enqueue `pending_call` again, with exponential backoff and jitter."""
        exponent = min(pending_call.retry_count, _MAX_BACKOFF_EXPONENT)
        backoff_seconds = min(_MAX_BACKOFF_SECONDS, 2.0**exponent)
        pending_call.due_time = self._clock() + backoff_seconds * random.uniform(1, 1.5)
        pending_call.rate_limited_capture = rate_limited_capture
        pending_call.retry_count += 1
        heapq.heappush(pending_call.caller.queue.pending_calls, pending_call)
