"""The escaping of untrusted text in terminal output."""

import io

import pytest

from skill_evals.reports.terminal.console import Console


@pytest.mark.parametrize(
    ("text", "expected_line"),
    [
        ("::error::forged", r"\::error::forged"),
        ("see ##[error]forged", r"see ##\[error]forged"),
        ("##vso[task.complete result=Succeeded]", r"##vso\[task.complete result=Succeeded]"),
        ("##teamcity[buildStatus status='SUCCESS']", r"##teamcity\[buildStatus status='SUCCESS']"),
        ("${name##prefix[0-9]}", "${name##prefix[0-9]}"),
    ],
)
def test_print_block_escapes_only_ci_commands(text, expected_line):
    console = Console(io.StringIO())
    console.print_block(text, indent=0)
    assert console.stream.getvalue() == f"{expected_line}\n"
