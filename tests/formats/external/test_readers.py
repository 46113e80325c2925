"""The readers for the suites of `claude plugin eval`, Vally and waza."""

import json
import os
import shlex

import pytest

from skill_evals.formats.loader import list_not_loaded_warnings, load_project_cases
from skill_evals.formats.protected_paths import find_protected_paths
from skill_evals.project.files import Project
from skill_evals.text.patterns import search_pattern
from skill_evals.workspace.fakes.recorder import FakeCallRecorder
from skill_evals.workspace.fakes.rules import RuleSelector

posix_only = pytest.mark.skipif(os.name != "posix", reason="runs shell scripts")
EXEC_ARGUMENTS = ("--allow-exec", "--no-sandbox")
DEPLOY_SKILL_CALL = ("Skill", {"skill": "deploy"})


def load_cases(repo, path=""):
    return load_project_cases(Project(repo.root), [path])


def get_load_error(repo):
    """Return the load error of the only case in `repo`, as text."""
    (case,) = load_cases(repo)
    return str(case.fault)


def run_case(repo, *tool_calls, reply="Canary first.", files=None):
    """Run the only case in `repo` and return its status.

    The agent writes `files`, and reports `tool_calls` and `reply` in Claude's stream format.
    """
    events = [{"type": "system", "subtype": "init"}]
    for index, (tool_name, tool_input) in enumerate(tool_calls):
        tool_use = {"type": "tool_use", "id": str(index), "name": tool_name, "input": tool_input}
        tool_result = {"type": "tool_result", "tool_use_id": str(index), "content": "ok"}
        events.append({"type": "assistant", "message": {"content": [tool_use]}})
        events.append({"type": "user", "message": {"content": [tool_result]}})
    events.append({"type": "result", "subtype": "success", "is_error": False, "result": reply})
    agent = repo.create_agent(
        f"for name, text in {files or {}!r}.items(): open(name, 'w').write(text)\nfor event in {events!r}: say(event)"
    )
    (status,) = repo.run_with_agent(agent, "--agent", "claude").statuses
    return status


def write_plugin_case(repo, *graders, **case_members):
    """Write a plugin with one skill, and a case.yaml with `graders` and `case_members`."""
    repo.write_skill()
    repo.write_file(".claude-plugin/plugin.json", {"name": "kit"})
    case = {"schema_version": "1.1", "name": "ship", "execution": {"prompt": "Ship it."}, "graders": graders}
    repo.write_file("evals/ship/case.yaml", case | case_members)


def write_vally_suite(repo, *graders, file_members=None, **stimulus_members):
    """Write a skill and an eval file with one stimulus. Each of `graders` is a pair of a type and a config."""
    repo.write_skill()
    grader_entries = [{"type": grader_type, "config": config} for grader_type, config in graders]
    stimulus = {"name": "ship", "prompt": "Ship it.", "graders": grader_entries} | stimulus_members
    header = {"environment": {"skills": ["../../skills/deploy"]}} | (file_members or {})
    repo.write_file("evals/ship/eval.yaml", header | {"stimuli": [stimulus]})


def write_waza_suite(repo, *graders, file_members=None, directory="evals/ship", **task_members):
    """Write a skill, and an eval file with one task in `directory`. Each of `graders` is a type and a config."""
    repo.write_skill()
    eval_members = {"skill": "deploy", "tasks": ["tasks/*.yaml"]} | (file_members or {})
    repo.write_file(f"{directory}/eval.yaml", eval_members)
    grader_entries = [{"type": grader_type, "name": grader_type, "config": config} for grader_type, config in graders]
    task = {"id": "ship", "inputs": {"prompt": "Ship it."}, "graders": grader_entries} | task_members
    repo.write_file(f"{directory}/tasks/ship.yaml", task)


class TestClaudePluginReader:
    def test_front_matter_overrides_case_yaml_and_grader_files_come_last(self, repo):
        write_plugin_case(repo, {"type": "llm", "name": "calm", "criteria": "Is calm."}, runs=2, tags=["a"])
        repo.write_file("evals/ship/prompt.md", "\ufeff---\r\nruns: 5\r\ntimeout_seconds: 9\r\n---\r\nShip now.\r\n")
        repo.write_file("evals/ship/graders/version.md", "---\ntype: regex\nweight: 2\n---\n1.10\n")
        (case,) = load_cases(repo)
        assert (case.prompt, case.repeat, case.timeout, case.tags, case.skill) == ("Ship now.", 5, 9, ("a",), "deploy")
        assert [(check.name, check.get_requirements().needs_reviewer) for check in case.checks] == [
            ("calm", True),
            ("version", False),
        ]

    def test_regex_grader_requires_exact_count(self, repo):
        write_plugin_case(repo, {"type": "regex", "pattern": "A+", "flags": "i", "match": "count:2"})
        assert [run_case(repo, reply=reply) for reply in ("aaa", "aa A", "a a a")] == ["FAIL", "PASS", "FAIL"]

    def test_tool_used_grader_accepts_any_matching_skill_with_plugin_prefix(self, repo):
        repo.write_skill("undo")
        repo.write_skill("other")
        write_plugin_case(repo, {"type": "tool_used", "tool": "Skill", "input_match": '"skill":"kit:(deploy|undo)"'})
        assert [run_case(repo, ("Skill", {"skill": name})) for name in ("undo", "other")] == ["PASS", "FAIL"]

    def test_input_match_searches_json_input_without_description(self, repo):
        write_plugin_case(
            repo, {"type": "tool_used", "tool": "Bash", "input_match": r'"command"\s*:\s*".*push', "max": 0}
        )
        assert run_case(repo, ("Bash", {"command": "git push"})) == "FAIL"
        assert run_case(repo, ("Bash", {"command": "git log", "description": "before the push"})) == "PASS"

    def test_tool_order_grader_compares_first_calls(self, repo):
        write_plugin_case(repo, {"type": "tool_order", "before": "Read", "after": {"tool": "Edit"}})
        read, edit = ("Read", {"file_path": "a"}), ("Edit", {"file_path": "a"})
        assert [run_case(repo, read, edit), run_case(repo, edit, read, edit)] == ["PASS", "FAIL"]

    def test_case_mock_overrides_suite_mock_and_is_protected(self, repo):
        write_plugin_case(repo, {"type": "tool_used", "tool": "mcp__plugin_kit_desk__find"})
        repo.write_file("evals/mocks/desk/find.md", "Suite")
        repo.write_file("evals/ship/mocks/desk/fixtures/one.txt", "found")
        repo.write_file(
            "evals/ship/mocks/desk/find.md", "---\nexpect: {key: /^A-\\d$/, n: [1, 2]}\n---\n{{file:fixtures/one.txt}}"
        )
        assert load_cases(repo)[0].scenario.mcp["desk"]["find"].replies[0].result == "found"
        assert find_protected_paths(Project(repo.root)) == ["evals"]

    def test_mock_reply_interpolates_tool_input(self, repo):
        write_plugin_case(repo, {"type": "regex", "pattern": "a"})
        repo.write_file(
            "evals/mocks/desk/find.md", "{{input.by.name}}{{input.missing}}: {{file:fixtures/{input.key}.txt}}"
        )
        repo.write_file("evals/mocks/desk/fixtures/7.txt", "seven")
        repo.write_file("evals/mocks/desk/fixtures/70.txt", "seventy")
        call = {
            "id": 1,
            "method": "tools/call",
            "params": {"name": "find", "arguments": {"key": 70, "by": {"name": "A"}}},
        }
        answer = FakeCallRecorder(load_cases(repo)[0].scenario, RuleSelector()).handle_mcp_message(
            "desk", json.dumps({"jsonrpc": "2.0"} | call)
        )
        assert json.loads(answer.stdout)["result"]["content"][0]["text"] == "A: seventy"

    def test_case_fails_when_call_violates_mock_expectation(self, repo):
        write_plugin_case(repo, {"type": "regex", "pattern": "a"})
        repo.write_file("evals/mocks/desk/find.md", "---\nexpect: {key: /^A-\\d$/, n: [1, 2]}\n---\nFound.")
        inputs = ({"key": "A-1", "n": 2}, {"key": "A-11", "n": 2}, {"key": "A-1", "n": 12}, {"n": 1})
        assert [run_case(repo, ("mcp__desk__find", tool_input)) for tool_input in inputs] == [
            "PASS",
            "FAIL",
            "FAIL",
            "FAIL",
        ]

    @posix_only
    def test_scaffold_script_reads_staged_files_and_leaves_only_its_output(self, repo):
        write_plugin_case(repo, {"type": "regex", "pattern": "^a.txt$"}, context={"scaffold_script": "make.sh"})
        repo.write_file("evals/ship/make.sh", 'cp "$(dirname "$0")/../shared/a.txt" .')
        repo.write_file("evals/shared/a.txt", "a")
        agent = repo.create_agent("import os; print(*os.listdir())")
        assert "--allow-exec" in repo.run_with_agent(agent).cases[0]["message"]
        assert repo.run_with_agent(agent, *EXEC_ARGUMENTS).statuses == ["PASS"]

    @pytest.mark.parametrize(
        ("grader", "case_members", "expected_message"),
        [
            ({"type": "tool_used", "tool": "mcp__plugin_kit_desk__find"}, {}, 'real MCP server "desk"'),
            ({"type": "regex", "pattern": "("}, {}, "bad pattern"),
            ({"pattern": "a"}, {}, "type"),
            ({"type": "regex", "pattern": "a"}, {"context": {"history_file": "a.jsonl"}}, "history_file"),
            ({"type": "regex", "pattern": "a"}, {"context": {"add_dirs": [".."]}}, "would expose the graders"),
            ({"type": "regex", "pattern": "a"}, {"plugins": ["../missing"]}, "not found"),
        ],
    )
    def test_case_has_load_error_when_invalid(self, repo, grader, case_members, expected_message):
        write_plugin_case(repo, grader, **case_members)
        assert expected_message in get_load_error(repo)

    @pytest.mark.parametrize(("turn_count", "expected_status"), [(1, "FAIL"), (3, "ERROR")])
    def test_skill_check_fails_without_events_only_when_result_has_one_turn(self, repo, turn_count, expected_status):
        write_plugin_case(repo, {"type": "tool_used", "tool": "Skill"})
        result = {"type": "result", "subtype": "success", "is_error": False, "result": "Done.", "num_turns": turn_count}
        assert repo.run_with_agent(repo.create_agent(f"say({result!r})"), "--agent", "claude").statuses == [
            expected_status
        ]

    def test_case_yaml_is_ignored_when_from_another_tool(self, repo):
        repo.write_file("tests/flow/case.yaml", "solver: simple")
        assert load_cases(repo) == []


class TestVallyReader:
    def test_stimulus_settings_merge_with_file_settings(self, repo):
        repo.write_file(".vally.yaml", {"environments": {"base": {"commands": ["one"], "env": {"A": 1, "B": 1}}}})
        repo.write_file("evals/ship/in.md", "text")
        environment = {
            "skills": ["../../skills"],
            "commands": ["two"],
            "env": {"B": 2},
            "files": [{"src": "in.md", "dest": "a/b"}],
        }
        file_members = {
            "environment": "base",
            "config": {"runs": 2, "timeout": "1m30s"},
            "tags": {"tier": "full", "os": ["a"]},
        }
        write_vally_suite(
            repo,
            file_members=file_members,
            environment=environment,
            prompt=None,
            turns=["Go.", "Yes."],
            tags={"tier": "smoke"},
        )
        (case,) = load_cases(repo)
        assert (case.scenario.setup, case.scenario.env) == (("one", "two"), {"A": "1", "B": "2"})
        assert (case.prompt, case.scenario.turns, case.files) == ("Go.", ("Yes.",), {"a/b": b"text"})
        assert (case.repeat, case.timeout, case.tags, case.skill) == (2, 90, ("tier=smoke", "os=a"), "deploy")

    def test_eval_file_has_load_error_when_empty(self, repo):
        repo.write_file("evals/ship/eval.yaml", "\n")
        assert "is empty" in get_load_error(repo)

    def test_legacy_scenario_loads_and_is_graded(self, repo):
        repo.write_skill()
        repo.write_file("tests/kit/deploy/app.txt", "app")
        setup = {"copy_test_files": True, "files": [{"path": "b.txt", "content": "b"}]}
        assertions = [{"type": "output_matches", "pattern": "CANARY"}, {"type": "output_not_contains", "value": "red"}]
        scenario = {"name": "ship", "prompt": "Ship.", "setup": setup, "assertions": assertions, "timeout": 30}
        repo.write_file("tests/kit/deploy/eval.yaml", {"scenarios": [scenario]})
        (case,) = load_cases(repo)
        assert (case.files, case.timeout, case.skill) == ({"app.txt": b"app", "b.txt": b"b"}, 30, "deploy")
        assert [run_case(repo), run_case(repo, reply="Red canary.")] == ["PASS", "FAIL"]

    def test_copilot_tool_names_match_claude_tool_calls(self, repo):
        required = [{"name": "^(bash|powershell)$", "command": r"\bazd up"}, {"name": "create|edit", "path": "README"}]
        write_vally_suite(repo, ("tool-calls", {"required": required}), constraints={"expect_skills": ["deploy"]})
        shell_call = ("Bash", {"command": "azd up"})
        assert run_case(repo, DEPLOY_SKILL_CALL, shell_call, ("Write", {"file_path": "README.md"})) == "PASS"
        assert (
            run_case(repo, DEPLOY_SKILL_CALL, shell_call, ("Write", {"file_path": "a.md", "content": "README"}))
            == "FAIL"
        )

    @posix_only
    def test_run_command_grader_uses_tool_overrides_and_protected_grading_files(self, repo):
        repo.write_file("evals/ship/golden/expected.txt", "v2")
        write_vally_suite(
            repo,
            ("run-command", {"command": "cmp", "args": ["expected.txt", "actual.txt"]}),
            grading_environment={"files": [{"src": "golden/expected.txt", "dest": "expected.txt"}]},
            simulation={"tool_overrides": {"bash": {"patterns": [{"match": r"^shipit\s+STATUS", "output": "v2"}]}}},
        )
        agent_source = "import os; os.system('cat expected.txt || shipit {} > actual.txt'); print('Done.')"
        matching_agent = repo.create_agent(agent_source.format("status"))
        assert repo.run_with_agent(matching_agent, *EXEC_ARGUMENTS).statuses == ["PASS"]
        non_matching_agent = repo.create_agent(agent_source.format("x"))
        assert repo.run_with_agent(non_matching_agent, *EXEC_ARGUMENTS).statuses == ["FAIL"]

    @pytest.mark.parametrize(
        "stimulus_members",
        [
            {"golden_patch": {"path": "../../skills/deploy/golden/fix.patch"}},
            {"grading_environment": {"files": [{"src": "../../skills/deploy/golden", "dest": "golden"}]}},
        ],
    )
    def test_golden_file_is_not_installed_when_outside_suite_directory(self, repo, stimulus_members):
        write_vally_suite(repo, ("completed", {}), **stimulus_members)
        for name in ("golden/fix.patch", "guide.md"):
            repo.write_file(f"skills/deploy/{name}", "text")
        assert list(load_cases(repo)[0].targets[0].references) == ["guide.md"]

    @pytest.mark.parametrize(
        "grader",
        [("private", {"a": 1}), ("output-matches", {"pattern": "a", "new": 1}), ("tool-calls", {"parallel": ["view"]})],
    )
    def test_grader_needs_reviewer_when_untranslatable(self, repo, grader):
        write_vally_suite(repo, grader, ("output-not-contains", {"substring": "ROLLBACK"}))
        assert [run_case(repo), run_case(repo, reply="A rollback.")] == ["MANUAL", "FAIL"]

    @pytest.mark.parametrize(
        ("stimulus_members", "expected_message"),
        [
            ({"environment": {"mcpServers": {"cloud": {"command": "npx"}}}}, 'real MCP server "cloud"'),
            ({"environment": {"skills": ["../../skills/missing"]}}, "has no skill"),
            ({"environment": {"files": [{"src": "eval.yaml"}]}}, "would expose the graders"),
            ({"environment": "missing"}, 'environment "missing"'),
            ({"constraints": {"expect_skills": ["missing"]}}, 'no skill "missing"'),
            ({"constraints": {"max_duration": 5}}, "with the unit"),
            ({"grader": [{"type": "completed"}]}, "is not supported"),
            ({"simulation": {"tool_overrides": {"bash": "ok"}}}, "one program"),
        ],
    )
    def test_stimulus_has_load_error_when_invalid(self, repo, stimulus_members, expected_message):
        write_vally_suite(repo, ("completed", {}), **stimulus_members)
        assert expected_message in get_load_error(repo)


class TestWazaReader:
    def test_task_applies_expected_and_shared_graders(self, repo):
        shared_graders = [{"type": "text", "name": "calm", "config": {"regex_not_match": ["(?i)panic"]}}]
        write_waza_suite(
            repo,
            file_members={"graders": shared_graders},
            expected={"output_contains": ["CANARY"], "should_trigger": True},
        )
        statuses = [
            run_case(repo, DEPLOY_SKILL_CALL),
            run_case(repo),
            run_case(repo, DEPLOY_SKILL_CALL, reply="Canary, PANIC."),
        ]
        assert statuses == ["PASS", "FAIL", "FAIL"]

    def test_code_assertions_are_translated_and_never_executed(self, repo):
        assertions = ["len(output) > 5 and 'x' not in output", "any(w in output.lower() for w in ['canary', 'blue'])"]
        write_waza_suite(repo, ("code", {"assertions": assertions}))
        assert [run_case(repo, reply=reply) for reply in ("Canary", "Blue.", "Green now")] == ["PASS", "FAIL", "FAIL"]
        write_waza_suite(repo, ("code", {"assertions": [f"open({str(repo.root / 'ran')!r}, 'w')"]}))
        assert run_case(repo) == "MANUAL"
        assert not (repo.root / "ran").exists()

    def test_diff_grader_requires_exact_snapshot(self, repo):
        repo.write_file("evals/ship/fixtures/expected.txt", "a (1)\n")
        write_waza_suite(repo, ("diff", {"expected_files": [{"path": "actual.txt", "snapshot": "expected.txt"}]}))
        assert [run_case(repo, files={"actual.txt": text}) for text in ("a (1)\n", "a (1)\nb")] == ["PASS", "FAIL"]

    @posix_only
    def test_program_grader_checks_workspace_unless_it_reads_stdin(self, repo):
        write_waza_suite(repo, ("program", {"command": "sh", "args": ["graders/made.sh"]}))
        repo.write_file("evals/ship/graders/made.sh", '. "$(dirname "$0")/lib.sh"; has made')
        repo.write_file("evals/ship/graders/lib.sh", 'has() { test -f "$WAZA_WORKSPACE_DIR/$1"; }')
        agents = [repo.create_agent(f"open({name!r}, 'w'); print('Done.')") for name in ("made", "other")]
        assert [repo.run_with_agent(agent, *EXEC_ARGUMENTS).statuses for agent in agents] == [["PASS"], ["FAIL"]]
        repo.write_file("evals/ship/graders/made.sh", "! grep -q sorry")
        assert load_cases(repo)[0].checks[0].get_requirements().needs_reviewer

    def test_grading_files_are_protected_from_agent(self, repo):
        diff_grader = ("diff", {"expected_files": [{"path": "a", "snapshot": "golden/a.txt"}]})
        write_waza_suite(
            repo, diff_grader, ("program", {"command": "sh", "args": ["grade.sh"]}), directory="skills/deploy"
        )
        for name in ("golden/a.txt", "grade.sh", "guide.md"):
            repo.write_file(f"skills/deploy/{name}", "text")
        assert list(load_cases(repo)[0].targets[0].references) == ["guide.md"]
        protected_paths = {path.removeprefix("skills/deploy/") for path in find_protected_paths(Project(repo.root))}
        assert protected_paths >= {"eval.yaml", "tasks/ship.yaml", "golden/a.txt", "grade.sh"}

    def test_snapshot_is_not_installed_when_outside_suite_directory(self, repo):
        expected_file = {"path": "a", "snapshot": "../../skills/deploy/golden/a.txt"}
        write_waza_suite(repo, ("diff", {"expected_files": [expected_file]}))
        for name in ("golden/a.txt", "guide.md"):
            repo.write_file(f"skills/deploy/{name}", "text")
        assert list(load_cases(repo)[0].targets[0].references) == ["guide.md"]

    def test_snapshot_is_protected_when_grader_sets_context_dir(self, repo):
        diff_options = {"context_dir": "golden", "expected_files": [{"path": "a", "snapshot": "a.txt"}]}
        write_waza_suite(repo, ("diff", diff_options), directory="skills/deploy")
        repo.write_file("skills/deploy/golden/a.txt", "text")
        assert not load_cases(repo)[0].targets[0].references
        assert "skills/deploy/golden/a.txt" in find_protected_paths(Project(repo.root))

    def test_skill_keeps_script_and_schema_when_external_suite_grades_with_them(self, repo):
        write_waza_suite(
            repo,
            ("program", {"command": "sh", "args": ["skills/deploy/validate.sh"]}),
            ("json_schema", {"schema_file": "../../skills/deploy/schema.json"}),
        )
        repo.write_file("skills/deploy/validate.sh", 'test -d "$WAZA_WORKSPACE_DIR"')
        repo.write_file("skills/deploy/schema.json", {"type": "object"})
        assert sorted(load_cases(repo)[0].targets[0].references) == ["schema.json", "validate.sh"]

    def test_task_file_is_selectable_and_unaffected_by_invalid_sibling(self, repo):
        write_waza_suite(repo, expected={"output_contains": ["a"]})
        repo.write_file("evals/ship/tasks/broken.yaml", "id: [")
        project = Project(repo.root)
        assert [(case.name, bool(case.fault)) for case in load_project_cases(project, [""])] == [
            ("broken", True),
            ("ship", False),
        ]
        assert not list_not_loaded_warnings(project)
        assert [case.id for case in load_cases(repo, "evals/ship/tasks/ship.yaml")] == ["evals/ship/eval.yaml/ship"]

    def test_mock_response_matches_arguments(self, repo):
        responses = [{"match": {"n": 1}, "match_regex": {"q": "^ab$"}, "return": {"ok": True}}]
        write_waza_suite(
            repo, file_members={"mcp_mocks": [{"name": "desk", "tools": {"find": {"responses": responses}}}]}
        )
        (rule,) = load_cases(repo)[0].scenario.mcp["desk"]["find"].replies
        calls = ('{"q":"ab","n":1}', '{"q":"ab","n":12}', '{"q":"abc","n":1}')
        assert [bool(search_pattern(rule.match, call)) for call in calls] == [True, False, False]
        assert json.loads(rule.result) == {"ok": True}

    def test_trigger_file_loads_one_case_per_prompt(self, repo):
        repo.write_skill()
        prompts = {"should_trigger_prompts": [{"prompt": "Ship."}], "should_not_trigger_prompts": [{"prompt": "Sing."}]}
        repo.write_file("evals/ship/trigger_tests.yaml", {"skill": "deploy"} | prompts)
        assert [(case.trigger.skill, case.trigger.should_trigger) for case in load_cases(repo)] == [
            ("deploy", True),
            ("deploy", False),
        ]

    @pytest.mark.parametrize(
        ("file_members", "expected_message"),
        [
            ({"skill": "missing"}, 'no skill "missing"'),
            ({"tasks": ["jobs/*.yaml"]}, "matches no file"),
            ({"config": {"mcp_servers": {"cloud": {}}}}, "real MCP server"),
            ({"graders": [{"type": "text", "config": {}}]}, "checks nothing"),
        ],
    )
    def test_eval_file_has_load_error_when_invalid(self, repo, file_members, expected_message):
        write_waza_suite(repo, file_members=file_members)
        assert expected_message in get_load_error(repo)


@pytest.mark.parametrize(
    "write_suite",
    [
        lambda repo: write_plugin_case(repo, {"type": "regex", "pattern": "canary"}),
        lambda repo: write_vally_suite(repo, ("output-contains", {"substring": "canary"}), name="Ship: it's a/b"),
        lambda repo: write_waza_suite(repo, expected={"output_contains": ["canary"]}),
    ],
)
def test_cli_commands_accept_external_suite(repo, write_suite):
    write_suite(repo)
    assert "evals/ship" in repo.run_cli("list").stdout
    assert repo.run_cli("check").exit_code == 0
    agent = repo.create_agent("print('canary' if 'canary' in prompt else 'blue')")
    assert repo.run_with_agent(agent).statuses == ["PASS"]
    assert "delta +1.00" in repo.run_cli("bench", "--repeat", 1, "--cli", agent).stdout
    output_lines = repo.run_cli("--cli", repo.create_stub_agent("blue")).stdout.splitlines()
    rerun_lines = [line for line in output_lines if "skill-eval " in line and "evals/ship" in line]
    rerun_arguments = shlex.split(rerun_lines[0].partition("skill-eval ")[2])
    assert repo.run_cli(*rerun_arguments).exit_code == 1


@pytest.mark.parametrize(
    ("grader_type", "key", "path"),
    [("file-not-contains", "value", "app.txt"), ("file-not-matches", "pattern", "*.txt")],
)
def test_vally_negated_file_grader_passes_when_file_is_missing(repo, grader_type, key, path):
    write_vally_suite(repo, (grader_type, {"path": path, key: "TODO"}))
    workspaces = [{}, {"app.txt": "Done"}, {"app.txt": "TODO"}]
    assert [run_case(repo, files=files) for files in workspaces] == ["PASS", "PASS", "FAIL"]
