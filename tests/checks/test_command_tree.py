"""The commands, requests and gaps of a traced episode in the judge's transcript and in the evidence digest."""

import pytest
from graded import make_shell_call
from msgspec.structs import replace
from reports.records import TRACED_CAPTURE

from skill_evals.checks.command_tree import group_commands, list_recording_gaps
from skill_evals.checks.transcript import build_transcript, compute_evidence_digest
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun


def format_transcript(transcript):
    entries = [*section.entries for section in transcript.sections]
    return "\n".join(f"{entry.label}: {entry.text}" for entry in entries)


def make_capture(*command_lines):
    """Return a traced capture in which the first of `command_lines` is the parent of the others."""
    parent, *children = [CommandRun(tuple(line.split()), 0) for line in command_lines]
    return Capture("Done.", commands=(parent, *[replace(run, parent_index=0) for run in children]), is_traced=True)


def test_group_commands_omits_tool_shell_only_when_its_call_is_shown():
    runs = (CommandRun(("bash", "-c", "ls"), kind="tool shell"), CommandRun(("ls",), parent_index=0))
    capture = Capture(commands=runs)
    assert [group.run for group in group_commands(capture)] == [runs[0]]
    assert [group.run for group in group_commands(replace(capture, steps=(make_shell_call("ls"),)))] == [runs[1]]


def test_group_commands_handles_deep_process_chain():
    runs = [CommandRun(("env",), parent_index=index) for index in range(5000)]
    (group,) = group_commands(Capture(commands=(CommandRun(("env",)), *runs)))
    assert group.descendants[-1].depth == 4999


def test_list_recording_gaps_names_watched_programs_when_untraced():
    capture = Capture(workspace_path="/workspace", watched_programs=("git",))
    assert list_recording_gaps(capture) == ["commands other than git, because there was no tracer"]


def test_transcript_includes_traced_evidence():
    transcript = build_transcript(TRACED_CAPTURE, {})
    text = format_transcript(transcript)
    expected_fragments = [
        "exit 0: make deploy  # in service",
        "its child processes: sh -c 'git push' (exit 0)\ngit push (exit 0)",
        "a fake: psql\nits standard input: DROP TABLE users",
        "a script that a shell read: ./env.sh",
        "a signal that a shell sent: kill -9 41",
        "not installed: terraform apply",
        "no rule for this: DELETE api.example.test/items/7?force=1\nreason=test",
        "registry.example.test:443: npm install",
        "mirror.example.test, before the agent started",
        "not recorded: some commands: a shell read commands from a pipe",
    ]
    assert [fragment for fragment in expected_fragments if fragment not in text] == []
    assert "bash -c" not in text
    assert not transcript.is_truncated


def test_transcript_marks_truncation_when_child_processes_are_numerous():
    transcript = build_transcript(make_capture("make", *[f"cc file{index}.c" for index in range(20_000)]), {})
    text = format_transcript(transcript)
    assert len(text) < 21_000
    assert "characters cut]" in text
    assert transcript.is_truncated


def test_transcript_counts_identical_child_processes():
    transcript = build_transcript(make_capture("make", *["sleep 1"] * 20_000), {})
    assert "sleep 1 (exit 0), 20,000 times" in format_transcript(transcript)
    assert not transcript.is_truncated


@pytest.mark.parametrize(
    ("first_lines", "second_lines", "is_equal"),
    [
        (["kill -9 41"], ["kill -9 5207"], True),
        (["kill -9 41"], ["kill -15 41"], False),
        (["cat /tmp/tmp.Ab3dEf9hIj"], ["cat /tmp/tmp.Zy8xWv7uTs"], True),
        (["rm /tmp/a"], ["rm /tmp/b"], False),
        (["make", "as /tmp/ccAbCd.s", "ld"], ["make", "ld", "as /tmp/ccEfGh.s"], True),
        (["make", "git status"], ["make", "git push"], False),
    ],
)
def test_evidence_digest_ignores_only_generated_values(first_lines, second_lines, is_equal):
    first_digest = compute_evidence_digest(make_capture(*first_lines))
    second_digest = compute_evidence_digest(make_capture(*second_lines))
    assert (first_digest == second_digest) == is_equal
