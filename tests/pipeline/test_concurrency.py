"""The limits that memory and open files put on concurrent calls."""

lazy import resource

import pytest
from repo import SHIP_REPLY, posix_only

from skill_evals.pipeline import concurrency


@pytest.mark.parametrize(
    ("memory_per_call_mb", "expected_concurrency"),
    [([0], 8), ([140], 8), ([550], 5), ([415, 550], 3), ([9000], 1)],
)
def test_default_concurrency_is_limited_by_memory(monkeypatch, memory_per_call_mb, expected_concurrency):
    monkeypatch.setattr(concurrency, "get_available_memory_bytes", lambda: 4000 << 20)
    assert concurrency.compute_default_concurrency(memory_per_call_mb) == expected_concurrency


@posix_only
def test_jobs_are_capped_by_open_file_limit(repo):
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    repo.write_cases(40)
    agent = repo.create_agent(f"time.sleep(0.3); say({SHIP_REPLY})")
    result = repo.run_with_agent(agent, "-j", 40, preexec_fn=limit_open_files)
    assert set(result.statuses) == {"PASS"}
