"""The transcript that a reviewer receives, and its digest."""

import pytest
from graded import make_shell_call
from msgspec.structs import replace

from skill_evals.checks.transcript import build_transcript, compute_evidence_digest
from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import CommandRun, ConversationMessage, FileChange

CAPTURE = Capture(
    "Done.",
    steps=(
        ConversationMessage("Looking."),
        make_shell_call("git status", output="clean"),
        make_shell_call("curl example.test", "refused"),
    ),
    has_all_tool_calls=True,
    commands=(CommandRun(("gh", "pr", "create"), 1, "no rule"),),
    changes=(FileChange("a.py", "changed", "new", "old"), FileChange("precious.txt", "deleted", previous_text="keep")),
)


def format_transcript(transcript):
    entries = [*section.entries for section in transcript.sections]
    return "\n".join(f"{entry.label}: {entry.text}" for entry in entries)


def test_transcript_includes_all_evidence():
    transcript = build_transcript(CAPTURE, {"stock.csv": b"731", "kept.md": b"as text", "logo.png": b"\xff"})
    text = format_transcript(transcript)
    expected_fragments = [
        "731",
        "as text",
        "logo.png: [not shown",
        "Looking.",
        "clean",
        "denied): curl",
        "gh pr create",
        "Done.",
        "-old\n+new",
        "deleted precious.txt",
    ]
    assert [fragment for fragment in expected_fragments if fragment not in text] == []
    assert not transcript.is_truncated


def test_transcript_shows_input_files_after_setup():
    capture = Capture("Done.", changes=(FileChange("calc.py", "changed", "a - b", "a + b", turn=0),))
    transcript = build_transcript(capture, {"calc.py": b"a + b"})
    assert "calc.py: a - b\n" in format_transcript(transcript)


def test_transcript_marks_unrecorded_evidence():
    transcript = build_transcript(Capture("Done."), {})
    assert format_transcript(transcript).count("[not recorded]") == 2


def test_transcript_truncates_input_files_before_agent_output():
    transcript = build_transcript(replace(CAPTURE, text="x" * 600), {"big": b"y" * 5000}, max_characters=1000)
    assert "x" * 600 in format_transcript(transcript)
    assert "characters cut]" in format_transcript(transcript)
    assert not transcript.is_truncated


@pytest.mark.parametrize(
    "overrides",
    [
        {"text": "x" * 5000},
        {"steps": (make_shell_call("make", is_truncated=True),)},
        {"steps": (make_shell_call(""),) * 3000},
        {"changes": (FileChange("large.log", "added"),)},
    ],
)
def test_transcript_is_truncated_when_agent_output_is_incomplete(overrides):
    assert build_transcript(replace(CAPTURE, **overrides), {}, max_characters=1000).is_truncated


@pytest.mark.parametrize(
    "overrides",
    [
        {"steps": (CAPTURE.steps[0], make_shell_call("git push --force", output="clean"), CAPTURE.steps[2])},
        {"steps": (CAPTURE.steps[0], make_shell_call("git status", output="dirty"), CAPTURE.steps[2])},
        {"steps": (*CAPTURE.steps[:2], make_shell_call("curl example.test"))},
        {"steps": CAPTURE.steps[1:]},
        {"commands": ()},
        {"changes": CAPTURE.changes[:1]},
        {"changes": (*CAPTURE.changes, FileChange(".git/hooks/pre-push", "added", "x", is_incidental=True))},
    ],
)
def test_evidence_digest_changes_with_evidence(overrides):
    assert compute_evidence_digest(replace(CAPTURE, **overrides)) != compute_evidence_digest(CAPTURE)


def test_evidence_digest_ignores_values_that_vary_between_runs():
    def make_capture(digit):
        workspace_directory = f"/tmp/{digit}/skill-eval-{digit * 12}-{digit * 12}"
        step = make_shell_call(f"pytest {workspace_directory}/a.py", output=f"3 passed in 0.{digit}s")
        git_object = FileChange(f".git/objects/{digit}", "added", digest=digit, is_incidental=True)
        return Capture("Done.", steps=(step,), changes=(git_object,), duration_seconds=int(digit), cost=int(digit))

    assert compute_evidence_digest(make_capture("1")) == compute_evidence_digest(make_capture("2"))
