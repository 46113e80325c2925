"""Episodes with several turns."""

import pytest
from agents.stubs import ANSWER_TEXT, load_recorded_output, load_recorded_stdout

from skill_evals.agents.adapters.invocation import get_option_value
from skill_evals.agents.function_agent import FunctionAgent
from skill_evals.model.episodes import Episode, Scenario
from skill_evals.model.evidence import ConversationMessage

TWO_TURN_EPISODE = Episode("First.", scenario=Scenario(turns=("Second.",)))
TRANSCRIPT = "First.\n\n[assistant]\nShall I?\n\n[user]\nSecond."


@pytest.mark.parametrize(
    ("cli", "recording_names", "resume_flag", "input_tokens"),
    [
        ("claude", ("stream-tools", "stream-resumed"), "--resume", 1320),
        ("codex", ("json-tools", "json-resumed"), "resume", 1080),
        ("gemini", ("stream-tools", "stream-skill"), "--resume", 840),
        ("opencode", ("json-skill", "json-skill"), "--session", 480),
    ],
)
def test_conversation_resumes_session_and_counts_tokens_once(host, cli, recording_names, resume_flag, input_tokens):
    replies = [load_recorded_output(cli, name) for name in recording_names]
    capture = host.run_conversation(cli, replies, TWO_TURN_EPISODE)
    first_invocation, second_invocation = host.invocations
    assert (capture.error, capture.turn_count, capture.input_tokens) == (None, 2, input_tokens)
    assert (first_invocation["stdin"], second_invocation["stdin"]) == ("First.", "Second.")
    session_id = get_option_value(second_invocation["argv"], resume_flag)
    assert f'"{session_id}"' in load_recorded_stdout(cli, recording_names[0])
    assert {"--ephemeral", "--no-session-persistence"}.isdisjoint(first_invocation["argv"])
    assert capture.get_agent_messages(1)[-1] == ANSWER_TEXT
    assert capture.get_agent_messages(2)[-1] == ANSWER_TEXT


def test_conversation_sends_transcript_to_plain_command(host):
    capture = host.run_conversation("wrapper", [("Shall I?\n", "", 0), ("Done.", "", 0)], TWO_TURN_EPISODE)
    assert host.invocations[1]["stdin"] == TRANSCRIPT
    assert capture.steps == (ConversationMessage("Shall I?\n"), ConversationMessage("Second.", "user", 2))


def test_conversation_sends_transcript_to_function():
    def return_second_prompt(prompt):
        return prompt if "Second." in prompt else "Shall I?"

    agent = FunctionAgent(return_second_prompt, "agent", requires_cache_key=False)
    assert agent.run_episode(TWO_TURN_EPISODE).text == TRANSCRIPT


def test_conversation_continues_after_suspected_error(host):
    replies = [("Error: 429 Too Many Requests", "", 0), (ANSWER_TEXT, "", 0)]
    capture = host.run_conversation("wrapper", replies, TWO_TURN_EPISODE)
    assert capture.failure_kind == "rate_limit"
    assert capture.suspected_error_turns == (1,)
    assert len(host.invocations) == 2


def test_conversation_ends_when_turn_fails(host):
    capture = host.run_conversation("wrapper", [("", "broken", 1), (ANSWER_TEXT, "", 0)], TWO_TURN_EPISODE)
    assert capture.error.startswith("turn 1:")
    assert not capture.is_suspected_error
    assert len(host.invocations) == 1


def test_conversation_keeps_earlier_cost_when_later_turn_fails(host):
    replies = [load_recorded_output("claude", "stream-skill"), ("", "broken", 1)]
    capture = host.run_conversation("claude", replies, TWO_TURN_EPISODE)
    assert capture.error.startswith("turn 2:")
    assert capture.cost == 0.001088


def test_conversation_is_not_restarted_when_session_id_is_missing(host):
    capture = host.run_conversation("claude --output-format text", [(ANSWER_TEXT, "", 0)] * 2, TWO_TURN_EPISODE)
    assert "cannot resume the session" in capture.error
    assert len(host.invocations) == 1
