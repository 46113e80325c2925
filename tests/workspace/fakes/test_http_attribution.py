"""The attribution of requests to the agent, the setup and the checks."""

import pytest
from scripted_episodes import SANDBOXED_PERMISSIONS, make_episode, needs_bubblewrap, run_scripted_episode

from skill_evals.model.episodes import FakeHttpRule
from skill_evals.model.evidence import EndCommand

pytestmark = needs_bubblewrap

START_SERVICE = (
    "mkfifo /tmp/start /tmp/done; (cat /tmp/start; curl -s api.test/service; : > /tmp/done) >/dev/null 2>&1 &"
)
TRIGGER_SERVICE = ": > /tmp/start; cat /tmp/done"


@pytest.mark.parametrize(
    ("setup_script", "agent_script", "check_script", "expected_paths", "is_complete"),
    [
        ("curl -s api.test/setup", "curl -s api.test/agent", "curl -s api.test/check", ["/agent"], True),
        (START_SERVICE, TRIGGER_SERVICE, "true", [], True),
        (START_SERVICE, f"{TRIGGER_SERVICE}; curl -s api.test/agent", "true", [], False),
        ("true", START_SERVICE, TRIGGER_SERVICE, [], False),
        ("true", "sleep 99 >&- 2>&- &", "curl -s api.test/check", [], True),
    ],
    ids=["sequential", "setup-service", "setup-service-and-agent", "late-agent-request", "idle-agent-process"],
)
def test_capture_has_only_requests_of_agent(setup_script, agent_script, check_script, expected_paths, is_complete):
    episode = make_episode(
        http={"api.test": (FakeHttpRule(),)}, setup=(setup_script,), end_commands=(EndCommand(check_script),)
    )
    capture = run_scripted_episode(episode, agent_script, permissions=SANDBOXED_PERMISSIONS)
    assert [request.path for request in capture.http_requests] == expected_paths
    assert ("api.test" in capture.faked_hosts) == is_complete
