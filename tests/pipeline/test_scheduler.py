"""The scheduler, with calls that complete synchronously and a clock that skips every backoff."""

import math
from concurrent.futures import Future
from itertools import count

from skill_evals.model.episodes import Capture, Episode, FailureKind
from skill_evals.pipeline.scheduler import CallRequest, GatherRequest, TaskScheduler

RATE_LIMITED = Capture(error="slow down", failure_kind=FailureKind.RATE_LIMIT)


class FakeCallTracker:
    """A `CallTracker` that records each attempt and the number of calls in flight at that time.

    It reads the name of a call's queue from `case_id`, where `request_call` puts it.
    """

    def __init__(self, cached_prompts=(), call_limits_by_queue=None):
        self.scheduler = None
        self.attempted_prompts = []
        self.finalized_queue_names = []
        self.in_flight_counts = []
        self._cached_prompts = cached_prompts
        self._call_limits_by_queue = call_limits_by_queue or {}

    def find_cached_capture(self, call):
        if call.episode.prompt in self._cached_prompts:
            return Capture("cached")
        return None

    def record_attempt(self, call, capture):
        self.attempted_prompts.append(call.episode.prompt)
        self.in_flight_counts.append(self.scheduler.queues[call.case_id].in_flight_count)
        return capture

    def finalize_call(self, call, capture):
        self.finalized_queue_names.append(call.case_id)

    def get_stop_reason(self, agent_name):
        call_limit = self._call_limits_by_queue.get(agent_name, math.inf)
        if self.finalized_queue_names.count(agent_name) >= call_limit:
            return "call limit reached"
        return None


def submit_synchronously(agent, episode):
    future = Future()
    try:
        future.set_result(agent(episode))
    except Exception as error:
        future.set_exception(error)
    return future


def return_prompt(episode):
    return Capture(episode.prompt)


def return_rate_limit(episode):
    return RATE_LIMITED


def request_call(prompt, agent=return_prompt, queue_name="a"):
    """Yield a request to send `prompt` to `agent`, and return the capture."""
    return (yield CallRequest(agent, Episode(prompt), queue_name, (1,), bool, lambda capture: capture))


def request_two_calls(prefix):
    """Request two concurrent calls whose prompts start with `prefix`, and return their sorted replies."""
    captures = yield GatherRequest(request_call(f"{prefix}{number}") for number in (1, 2))
    return get_sorted_texts(captures)


def run_tasks(tracker, concurrency=2, max_retries=0, **tasks_by_queue):
    """Run `tasks_by_queue`, and return the results of the tasks by queue name."""
    results_by_queue = {}

    def run_queue_tasks(queue_name):
        results_by_queue[queue_name] = yield GatherRequest(tasks_by_queue[queue_name])

    timestamps = count(step=100)
    concurrency_by_queue = dict.fromkeys(tasks_by_queue, concurrency)
    tracker.scheduler = TaskScheduler(
        submit_synchronously, tracker, concurrency_by_queue, max_retries, clock=lambda: next(timestamps)
    )
    root_tasks = {queue_name: run_queue_tasks(queue_name) for queue_name in tasks_by_queue}
    list(tracker.scheduler.run(root_tasks))
    return results_by_queue


def get_sorted_texts(captures):
    return sorted(capture.text for capture in captures)


def test_scheduler_limits_calls_in_flight():
    tracker = FakeCallTracker()
    results = run_tasks(tracker, concurrency=3, a=map(request_call, "abcdefg"))
    assert get_sorted_texts(results["a"]) == list("abcdefg")
    assert max(tracker.in_flight_counts) == 3


def test_scheduler_consumes_tasks_lazily():
    tracker = FakeCallTracker()
    unfinished_counts = []

    def iter_tasks():
        for index in range(50):
            unfinished_counts.append(index - len(tracker.finalized_queue_names))
            yield request_call(str(index))

    run_tasks(tracker, a=iter_tasks())
    assert max(unfinished_counts) <= 3


def test_scheduler_skips_call_when_reply_is_cached():
    tracker = FakeCallTracker(cached_prompts=["b"])
    results = run_tasks(tracker, a=map(request_call, "abc"))
    assert get_sorted_texts(results["a"]) == ["a", "c", "cached"]
    assert tracker.attempted_prompts == ["a", "c"]


def test_scheduler_completes_nested_gather_before_next_task():
    def run_case(prefix):
        empty_results = yield GatherRequest([])
        replies = yield from request_two_calls(prefix)
        return empty_results + replies

    tracker = FakeCallTracker()
    results = run_tasks(tracker, concurrency=1, a=map(run_case, "xy"))
    assert results["a"] == [["x1", "x2"], ["y1", "y2"]]
    assert tracker.attempted_prompts == ["x1", "x2", "y1", "y2"]


def test_scheduler_retries_call_when_rate_limited():
    captures = iter([RATE_LIMITED, RATE_LIMITED, Capture("success")])
    task = request_call("q", lambda episode: next(captures))
    results = run_tasks(FakeCallTracker(), max_retries=2, a=[task])
    assert get_sorted_texts(results["a"]) == ["success"]


def test_scheduler_returns_rate_limit_when_retries_are_exhausted():
    tracker = FakeCallTracker()
    results = run_tasks(tracker, max_retries=2, a=[request_call("q", return_rate_limit)])
    assert results["a"] == [RATE_LIMITED]
    assert len(tracker.attempted_prompts) == 3
    assert len(tracker.finalized_queue_names) == 1


def test_scheduler_shrinks_window_of_rate_limited_queue_only():
    tracker = FakeCallTracker()
    rate_limited_tasks = (request_call(str(index), return_rate_limit) for index in range(8))
    successful_tasks = (request_call(str(index), queue_name="b") for index in range(8))
    run_tasks(tracker, concurrency=8, a=rate_limited_tasks, b=successful_tasks)
    assert tracker.scheduler.queues["a"].window_size == 1
    assert tracker.scheduler.queues["b"].window_size == 8


def test_scheduler_returns_partial_results_for_stopped_queue_only():
    tracker = FakeCallTracker(call_limits_by_queue={"a": 3})
    unlimited_tasks = (request_call(prompt, queue_name="b") for prompt in "pqrstuv")
    results = run_tasks(tracker, concurrency=1, a=map(request_two_calls, "xyz"), b=unlimited_tasks)
    assert results["a"] == [["x1", "x2"], ["y1"]]
    assert len(results["b"]) == 7
    assert tracker.scheduler.queues["a"].abort_reason == "call limit reached"
    assert tracker.scheduler.queues["b"].abort_reason is None


def test_scheduler_aborts_nothing_when_stop_follows_last_call():
    tracker = FakeCallTracker(call_limits_by_queue={"a": 2})
    results = run_tasks(tracker, concurrency=1, a=map(request_call, "xy"))
    assert len(results["a"]) == 2
    assert tracker.scheduler.queues["a"].abort_reason is None


def test_scheduler_returns_error_capture_when_future_raises():
    task = request_call("q", lambda episode: 1 / 0)
    (capture,) = run_tasks(FakeCallTracker(), a=[task])["a"]
    assert "ZeroDivisionError" in capture.error
