"""Test that the tutorial works as written, with a stub agent."""

import os
import re
import subprocess
import sys

import yaml
from repo import CHECKOUT_ROOT, posix_only
from test_docs import run_console_examples

CODE_BLOCK_PATTERN = re.compile(r"(?:`(?P<path>[^`\n]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```", re.S | re.M)

STUB_AGENT_CODE = """
    # Apply the first rule in the prompt whose topic occurs in the ticket.
    import re
    ticket = prompt.strip().splitlines()[-1]
    for subject, team in re.findall(r"^- (.*) goes to `(\\w+)`", prompt, re.M):
        topics = re.findall(r"(?:about|or) an? (\\w+)", subject)
        if not topics or any(topic in ticket for topic in topics):
            break
    else:
        team = "support"
    note(ticket)
    say({"team": team})
"""


def apply_diff(text, diff):
    """Return `text` with the single hunk `diff` applied."""
    lines = diff.splitlines(keepends=True)
    old_text = "".join(line[1:] for line in lines if not line.startswith("+"))
    new_text = "".join(line[1:] for line in lines if not line.startswith("-"))
    assert old_text in text
    return text.replace(old_text, new_text)


def run_tutorial(repo, environment):
    """Apply each code block of the tutorial to `repo`: run a command, patch a file or write a file."""
    tutorial = (CHECKOUT_ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for block in CODE_BLOCK_PATTERN.finditer(tutorial):
        path, language, text = block.groups()
        if language == "console":
            (result,) = run_console_examples(repo, text, environment)
            expected_exit_code = 1 if "FAIL" in text else 0
            assert result.exit_code == expected_exit_code
        elif language == "diff":
            original_text = (repo.root / path).read_text(encoding="utf-8")
            repo.write_file(path, apply_diff(original_text, text))
        elif path:
            repo.write_file(path, text)
        else:
            assert text == 'export SKILL_EVAL_CLI="claude -p"\n'


@posix_only
def test_tutorial_workflow_fails_when_edit_causes_regression(repo):
    agent = repo.create_agent(STUB_AGENT_CODE)
    run_tutorial(repo, {**os.environ, "SKILL_EVAL_CLI": agent})
    assert 40 <= len(repo.agent_log) <= 70

    baseline_report = repo.run_cli("report", "main", "--json").stdout
    (repo.parent_directory / "main").mkdir()
    (repo.parent_directory / "main/report.json").write_text(baseline_report, encoding="utf-8")
    workflow = yaml.safe_load((CHECKOUT_ROOT / "docs/github-actions.yml").read_text(encoding="utf-8"))
    (eval_step,) = [step for step in workflow["jobs"]["live"]["steps"] if step.get("name") == "Run the evals"]
    summary_path = repo.parent_directory / "summary.md"
    ci_environment = {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "RUNNER_TEMP": repo.parent_directory,
        "GITHUB_REF_NAME": "edit",
        "GITHUB_STEP_SUMMARY": summary_path,
    }
    script = eval_step["run"].replace("claude -p", agent)
    script = script.replace("--max-cost 5", "")  # The stub agent reports no cost.
    assert agent in script
    assert subprocess.run(["bash", "-ec", script], env=os.environ | ci_environment, check=False).returncode == 1
    assert re.search("routing.cases.yaml/refund.*regressed", summary_path.read_text(encoding="utf-8"))
