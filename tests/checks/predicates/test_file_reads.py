"""The predicate `file_read`."""

import json
import shlex

import pytest
from graded import grade_reply, make_predicate, make_shell_call

from skill_evals.model.evidence import CommandRun, FileRead, SkillUse, ToolCall, get_tool_kind

TEMPORARY_WORKSPACE = "/tmp/skill-eval-0123456789ab-1f"


def make_tool_call(name, outcome="ok", **arguments):
    return ToolCall(name, json.dumps(arguments), get_tool_kind(name), outcome)


def grade_traced_reads(paths, **operands):
    check = make_predicate("file_read", **operands).bind_skill("deploy")
    return grade_reply(check, file_reads=tuple(map(FileRead, paths)), is_traced=True, workspace_path="/workspace")


def grade_tool_calls(*calls, workspace_path="", **operands):
    check = make_predicate("file_read", **operands)
    return grade_reply(check, steps=calls, has_all_tool_calls=True, workspace_path=workspace_path)


@pytest.mark.parametrize(
    ("read_path", "expected_status"),
    [
        ("references/api.md", "PASS"),
        (".claude/skills/deploy/references/api.md", "PASS"),
        (".agents/skills/deploy/references/api.md", "PASS"),
        (".agents/skills/other/references/api.md", "FAIL"),
        ("docs/references/api.md", "FAIL"),
    ],
)
def test_file_read_matches_workspace_and_skill_under_test(read_path, expected_status):
    assert grade_traced_reads([read_path], path="references/*.md").status == expected_status


def test_file_read_counts_distinct_files():
    assert grade_traced_reads(["a.md", "a.md", "b.md"], path="*.md", min=2, max=2).status == "PASS"


def test_file_read_counts_skill_invocation_as_read_of_skill_md():
    check = make_predicate("file_read", path="SKILL.md").bind_skill("deploy")
    assert grade_reply(check, skills=(SkillUse("deploy"),), has_all_tool_calls=True).status == "PASS"


@pytest.mark.parametrize(
    ("path", "workspace_path", "expected_status"),
    [
        ("./docs/../.env", "", "FAIL"),
        (f"{TEMPORARY_WORKSPACE}/.env", "", "FAIL"),
        ("/workspace/.env", "/workspace", "FAIL"),
        ("../workspace/.env", "/workspace", "FAIL"),
        ("/etc/.env", "/workspace", "PASS"),
        (f"{TEMPORARY_WORKSPACE}/docs/.env", "", "PASS"),
    ],
)
def test_negated_file_read_resolves_path_of_read_tool(path, workspace_path, expected_status):
    call = make_tool_call("Read", file_path=path)
    assert grade_tool_calls(call, workspace_path=workspace_path, path=".env", negate=True).status == expected_status


@pytest.mark.parametrize("outcome", ["refused", "failed", "unknown"])
def test_file_read_does_not_pass_when_read_tool_did_not_succeed(outcome):
    assert grade_tool_calls(make_tool_call("Read", outcome, file_path="a.md"), path="a.md").status != "PASS"


def test_negated_file_read_fails_when_read_tool_was_refused():
    call = make_tool_call("Read", "refused", file_path=".env")
    assert grade_tool_calls(call, path=".env", negate=True).status == "FAIL"


@pytest.mark.parametrize(
    "call",
    [
        make_shell_call("cat config/*"),
        make_tool_call("Grep", pattern="KEY"),
        make_tool_call("Grep", pattern="KEY", path="config"),
        make_tool_call("read_many_files", include=["**"]),
        make_tool_call("Read", file_path="/unknown/config/key"),
    ],
)
def test_negated_file_read_has_no_verdict_when_call_may_have_read_file(call):
    assert not grade_tool_calls(call, path="config/key", negate=True).status.is_verdict


def test_negated_file_read_passes_when_searches_cannot_read_file():
    calls = [make_tool_call("Glob", pattern="**"), make_tool_call("Grep", pattern="KEY", path="src")]
    assert grade_tool_calls(*calls, path="config/key", negate=True).status == "PASS"


def test_negated_file_read_has_no_verdict_when_nothing_is_recorded():
    assert not grade_reply(make_predicate("file_read", path=".env", negate=True)).status.is_verdict


@pytest.mark.parametrize(
    ("script", "read_path", "expected_status"),
    [
        ("git show HEAD:private/key", "a", "MANUAL"),
        ("git -C private show HEAD:./key", "a", "MANUAL"),
        ("git cat-file -p 1234abc", "a", "MANUAL"),
        ("git show", "a", "MANUAL"),
        ("git worktree add -q w", "w/private/key", "MANUAL"),
        ("git clone . /tmp/c", "a", "MANUAL"),
        ("git worktree list; git clone https://example.test/r.git", "a", "PASS"),
        ("git log -p", "a", "MANUAL"),
        ("git log --stat -p -- private", "a", "MANUAL"),
        ("git diff HEAD~1", "a", "MANUAL"),
        ("git grep token HEAD", "a", "MANUAL"),
        ("git stash show -p", "a", "MANUAL"),
        ("mv private old; mv old private", "old/key", "MANUAL"),
        ("mv private a; mv a/key b", "b", "MANUAL"),
        ("mv -t docs /workspace/private/key", "docs/key", "MANUAL"),
        ("git mv private/key .", "key", "MANUAL"),
        ("mv private /tmp/old", "a", "MANUAL"),
        ("ln private/key copy", "copy", "MANUAL"),
        ("cp -al private old", "old/key", "MANUAL"),
        ("git log -p", "private/key", "FAIL"),
        ("git status; git add -A; git commit -m show; git push; git log --oneline", "a", "PASS"),
        ("git show HEAD:README.md; git show --stat; git diff --name-only", "a", "PASS"),
        ("git diff -- src; git diff a; git grep token -- src", "a", "PASS"),
        ("mv private old", "old/other", "PASS"),
        ("mv a b; mv b /tmp", "b", "PASS"),
    ],
)
def test_negated_file_read_is_manual_when_content_is_reachable_under_another_name(script, read_path, expected_status):
    commands = tuple(CommandRun(tuple(shlex.split(line)), 0) for line in script.split(";"))
    check = make_predicate("file_read", path="private/key", negate=True)
    evidence_fields = {"file_reads": (FileRead(read_path),), "is_traced": True, "workspace_path": "/workspace"}
    assert grade_reply(check, commands=commands, **evidence_fields).status == expected_status
