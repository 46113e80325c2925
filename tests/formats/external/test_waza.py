"""The meaning of waza's graders, mocks and settings."""

import json

import pytest

from skill_evals.formats.protected_paths import find_protected_paths
from skill_evals.project.files import Project
from tests.formats.external.test_readers import (
    EXEC_ARGUMENTS,
    get_load_error,
    load_cases,
    posix_only,
    run_case,
    write_waza_suite,
)

LIST_CALL = ("Bash", {"command": "ls"})
DELETE_CALL = ("Bash", {"command": "rm -r data"})
READ_CALL = ("Read", {"file_path": "a.txt", "limit": 5})


def run_commands(repo, *commands):
    """Run the only case with an agent that runs `commands`. Return its status, and each exit code and stdout."""
    log_path = repo.root / "commands.json"
    agent = repo.create_agent(
        "import json, subprocess\n"
        f"runs = [subprocess.run(argv, capture_output=True, text=True) for argv in {commands!r}]\n"
        f"with open({str(log_path)!r}, 'w') as log: json.dump([[run.returncode, run.stdout] for run in runs], log)\n"
        "print('Done.')"
    )
    (status,) = repo.run_with_agent(agent, *EXEC_ARGUMENTS).statuses
    return status, json.loads(log_path.read_text())


def write_mock_suite(repo, *responses, expect_calls=None, **task_members):
    mock = {"name": "cloudctl", "responses": list(responses), "expect_calls": expect_calls}
    write_waza_suite(
        repo, file_members={"command_mocks": [mock]}, expected={"output_contains": ["done"]}, **task_members
    )


@pytest.mark.parametrize(
    ("grader", "passing_calls", "failing_calls"),
    [
        (("tool_calls", {"required_tools": ["bash"]}), [LIST_CALL], [READ_CALL]),
        (("tool_calls", {"forbidden_tools": ["bash"]}), [READ_CALL], [LIST_CALL]),
        (("tool_calls", {"min_calls": 2}), [LIST_CALL, READ_CALL], [LIST_CALL]),
        (("tool_calls", {"max_calls": 0}), [], [READ_CALL]),
        (
            ("tool_calls", {"expect": [{"tool": "^bash$", "args": {"command": {"equals": "ls"}}}]}),
            [LIST_CALL],
            [("Bash", {"command": "ls -l"})],
        ),
        (
            ("tool_calls", {"expect": [{"tool": "view", "args": {"limit": {"equals": 5}}}]}),
            [READ_CALL],
            [("Read", {"limit": 50})],
        ),
        (
            ("tool_constraint", {"reject_tools": [{"tool": "bash", "args": {"command": {"contains": "rm "}}}]}),
            [LIST_CALL],
            [DELETE_CALL],
        ),
        (("tool_constraint", {"allow_only": [{"tool": "readFile"}]}), [READ_CALL], [READ_CALL, ("TodoWrite", {})]),
        (
            ("tool_constraint", {"allow_only": [{"tool": "bash", "command_pattern": "^ls"}]}),
            [LIST_CALL],
            [LIST_CALL, DELETE_CALL],
        ),
        (("tool_constraint", {"allow_only": []}), [], [LIST_CALL]),
        (("code", {"assertions": ["len(tool_calls) > 0"]}), [LIST_CALL], []),
        (("code", {"language": "javascript", "assertions": ["tool_calls.length === 1"]}), [LIST_CALL], []),
    ],
)
def test_tool_grader_needs_no_judge(repo, grader, passing_calls, failing_calls):
    write_waza_suite(repo, grader)
    assert [run_case(repo, *passing_calls), run_case(repo, *failing_calls)] == ["PASS", "FAIL"]


@pytest.mark.parametrize("grader", [("tool_calls", {"max_calls": 1}), ("tool_constraint", {"allow_only": []})])
def test_tool_grader_is_error_when_calls_are_not_recorded(repo, grader):
    write_waza_suite(repo, grader)
    assert repo.run_with_agent(repo.create_agent("print('Done.')")).statuses == ["ERROR"]


def test_tool_calls_grader_decides_other_options_when_matcher_is_untranslatable(repo):
    expectation = {"tool": "view", "args": {"limit": {"range": {"gte": 1}}}}
    write_waza_suite(repo, ("tool_calls", {"forbidden_tools": ["bash"], "expect": [expectation]}))
    assert [run_case(repo, READ_CALL), run_case(repo, READ_CALL, LIST_CALL)] == ["MANUAL", "FAIL"]


@pytest.mark.parametrize(
    ("assertion", "expected_statuses"),
    [
        ("output.includes('Canary') && !output.includes(\"Blue\");", ["PASS", "FAIL"]),
        ("/^can[a/]ry/i.test(output) || output.toLowerCase().includes('green')", ["PASS", "FAIL"]),
        ("output.length > 6", ["PASS", "FAIL"]),
        ("!output.length > 6", ["MANUAL", "MANUAL"]),
        ("'Canary' in output", ["MANUAL", "MANUAL"]),
    ],
)
def test_code_grader_reads_javascript(repo, assertion, expected_statuses):
    write_waza_suite(repo, ("code", {"language": "javascript", "assertions": [assertion]}))
    assert [run_case(repo), run_case(repo, reply="Blue.")] == expected_statuses


def test_code_grader_is_load_error_when_language_is_unknown(repo):
    write_waza_suite(repo, ("code", {"language": "ruby", "assertions": ["len(output) > 0"]}))
    assert "language" in get_load_error(repo)


def test_text_grader_matches_phrase_literally(repo):
    write_waza_suite(repo, ("text", {"contains": ["(?i)canary"]}))
    assert [run_case(repo), run_case(repo, reply="Use (?i)canary.")] == ["FAIL", "PASS"]


def test_text_grader_searches_all_messages_of_last_turn(repo):
    inputs = {"prompt": "Plan.", "follow_up_prompts": ["Ship."]}
    write_waza_suite(repo, ("text", {"not_contains": ["panic"]}), inputs=inputs)
    (check,) = load_cases(repo)[0].checks
    assert (check.spec["scope"], check.spec["turn"]) == ("all_messages", 2)


@pytest.mark.parametrize(("after_turn", "expected_turns"), [(1, [1]), (2, [1, 2]), (3, [None])])
def test_checkpoint_forbids_tool_in_earlier_turns(repo, after_turn, expected_turns):
    grader = {"type": "tool_calls", "config": {"forbidden_tools": ["bash"]}}
    inputs = {"prompt": "Plan.", "follow_up_prompts": ["Build.", "Ship."]}
    write_waza_suite(repo, inputs=inputs, checkpoints=[{"after_turn": after_turn, "graders": [grader]}])
    assert [check.turn for check in load_cases(repo)[0].checks] == expected_turns


def test_instruction_file_is_copied_to_workspace(repo):
    repo.write_file("evals/ship/fixtures/rules.md", "Be brief.")
    write_waza_suite(repo, ("file", {"must_exist": ["rules.md"]}), instruction_files=["rules.md"])
    assert run_case(repo) == "PASS"


def test_mcp_mock_sequence_uses_each_step_once(repo):
    tool = {"responses": [{"sequence": [{"error": "busy"}, {"return": "ready"}]}]}
    mock = {"name": "desk", "tools": {"find": tool}}
    write_waza_suite(repo, ("text", {"contains": ["a"]}), mcp_mocks=[mock])
    replies = load_cases(repo)[0].scenario.mcp["desk"]["find"].replies
    assert [(bool(reply.error), reply.times) for reply in replies] == [(True, 1), (False, 1), (True, None)]


class TestCommandMocks:
    @posix_only
    def test_response_matches_whole_arguments(self, repo):
        repo.write_file("evals/ship/mocks/group.json", "[1]\n")
        write_mock_suite(
            repo,
            {"args": ["account", "show"], "stdout": {"name": "a", "id": 1}},
            {"args_regex": ["group|rg", ".+"], "fixture": "mocks/group.json"},
            {"args": [], "stdout": "usage", "exit_code": 2},
        )
        argument_lists = (["account", "show"], ["account show"], ["rg", "a b"], ["rg", "a", "b"], ["rgx", "a"], [])
        status, outputs = run_commands(repo, *(["cloudctl", *arguments] for arguments in argument_lists))
        assert status == "PASS"
        assert outputs == [[0, '{"id":1,"name":"a"}'], [1, ""], [0, "[1]\n"], [1, ""], [1, ""], [2, "usage"]]

    @posix_only
    def test_sequence_does_not_fall_through_when_exhausted(self, repo):
        sequence = [{"exit_code": 7}, {"stdout": "ready"}]
        write_mock_suite(repo, {"args": ["up"], "sequence": sequence}, {"args_regex": [".*"], "stdout": "other"})
        _, outputs = run_commands(repo, *[["cloudctl", "up"]] * 3)
        assert outputs == [[7, ""], [0, "ready"], [127, ""]]

    @posix_only
    @pytest.mark.parametrize(
        ("expect_calls", "expected_statuses"), [(0, ["PASS", "FAIL", "FAIL"]), (1, ["FAIL", "PASS", "FAIL"])]
    )
    def test_expect_calls_is_exact_and_counts_unmatched_calls(self, repo, expect_calls, expected_statuses):
        write_mock_suite(repo, {"args": ["up"]}, expect_calls=expect_calls)
        statuses = [run_commands(repo, *[["cloudctl", "down"]] * call_count)[0] for call_count in range(3)]
        assert statuses == expected_statuses

    def test_task_list_replaces_eval_list(self, repo):
        write_mock_suite(repo, {"args": []}, expect_calls=1, command_mocks=[])
        (case,) = load_cases(repo)
        assert (case.scenario.commands, len(case.checks)) == ({}, 1)

    def test_task_fixture_is_protected_from_agent(self, repo):
        mock = {"name": "cloudctl", "responses": [{"args": [], "fixture": "reply.json"}]}
        write_waza_suite(repo, ("text", {"contains": ["a"]}), directory="skills/deploy", command_mocks=[mock])
        repo.write_file("skills/deploy/reply.json", "{}")
        assert not load_cases(repo)[0].targets[0].references
        assert "skills/deploy/reply.json" in find_protected_paths(Project(repo.root))

    @pytest.mark.parametrize(
        ("response", "expected_message"),
        [
            ({"stdout": "a"}, "exactly one of args and args_regex"),
            ({"args_regex": ["("]}, "bad pattern"),
            ({"args": [], "workdir": "src"}, "workdir"),
            ({"args": [], "environment": {"A": "b"}}, "environment"),
            ({"args": [], "fixture": "missing.json"}, "missing.json"),
            ({"args": [], "stdout": "a", "sequence": [{}]}, "sequence excludes"),
            ({"args": [], "sequence": [{"delay_ms": 5}]}, "delay_ms"),
        ],
    )
    def test_response_is_load_error_when_invalid(self, repo, response, expected_message):
        write_mock_suite(repo, response)
        assert expected_message in get_load_error(repo)


def test_settings_are_named_when_not_applied(repo):
    write_waza_suite(
        repo,
        file_members={"metrics": [{"name": "a", "threshold": 0.8}], "config": {"max_attempts": 2, "parallel": True}},
        graders=[{"type": "text", "weight": 2, "config": {"contains": ["a"]}}],
        expected={"behavior": {"max_iterations": 3}},
    )
    (case,) = load_cases(repo)
    assert case.unapplied_settings == ("graders.max_iterations", "graders.weight", "max_attempts", "metrics")
    assert len(case.checks) == 1


@pytest.mark.parametrize(
    "members", [{"tone": "calm"}, {"file_members": {"tone": "calm"}}, {"file_members": {"config": {"tone": "calm"}}}]
)
def test_leftover_key_is_load_error(repo, members):
    write_waza_suite(repo, expected={"output_contains": ["a"]}, **members)
    assert "tone" in get_load_error(repo)


def test_waza_reader_applies_project_config(repo):
    write_waza_suite(repo, ("text", {"contains": ["canary"]}))
    repo.write_file("catalog/deploy/SKILL.md", "---\nname: deploy\ndescription: Deploys.\n---\nShip.\n")
    config = {"paths": {"skills": "catalog/"}, "defaults": {"timeout": 7, "model": "m"}, "cache": {"enabled": True}}
    repo.write_file(".waza.yaml", config)
    (case,) = load_cases(repo)
    assert (case.targets[0].path, case.timeout, case.unapplied_settings) == ("catalog/deploy", 7, ("model",))


@pytest.mark.parametrize("config", ["", "# Empty.\n", "defaults: {timeout: 7}\n"])
def test_waza_reader_prefers_task_timeout_to_project_config(repo, config):
    write_waza_suite(repo, ("text", {"contains": ["canary"]}), timeout_seconds=9)
    repo.write_file(".waza.yaml", config)
    (case,) = load_cases(repo)
    assert case.timeout == 9


def test_waza_reader_rejects_unknown_project_config_key(repo):
    write_waza_suite(repo, ("text", {"contains": ["canary"]}))
    repo.write_file(".waza.yaml", {"defaults": {"systemPrompt": "Be brief."}})
    (case,) = load_cases(repo)
    assert (case.fault.rule, case.fault.file) == ("unknown-key", ".waza.yaml")


@pytest.mark.parametrize("is_injected", [True, False])
def test_waza_reader_sends_skill_text_when_inject_skill_body_is_set(repo, is_injected):
    file_members = {"config": {"inject_skill_body": is_injected}}
    write_waza_suite(repo, ("text", {"contains": ["canary"]}), file_members=file_members)
    (case,) = load_cases(repo)
    (skill,) = case.targets
    assert [excerpt.text for excerpt in case.excerpts] == ([skill.text] if is_injected else [])
    assert case.unapplied_settings == ()
