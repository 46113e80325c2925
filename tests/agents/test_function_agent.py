"""The episodes that a Python function can run."""

from skill_evals.agents.function_agent import FunctionAgent
from skill_evals.model.episodes import Episode, Scenario


def test_function_agent_supports_turns_but_no_workspace():
    agent = FunctionAgent(str, "agent", requires_cache_key=False)
    assert agent.get_unsupported_reason(Episode("First.", scenario=Scenario(turns=("Second.",)))) is None
    assert "needs a workspace" in agent.get_unsupported_reason(Episode("Go.", scenario=Scenario(git=())))
