"""A rule-based stub agent, which lets the examples run without a model, an API key or a network.

It reads only its prompt, and applies a rule only when the instructions in the prompt contain that rule. A benchmark
of the example skills therefore shows a real difference, but is no evidence about any model.
"""

import json
import re
import sys


def get_field(prompt: str, label: str) -> str:
    """Return the value of the last line of `prompt` that has the form `label: value`."""
    return re.findall(rf"^{label}: (.*)", prompt, re.M)[-1]


def check_release_blockers(prompt: str) -> dict[str, object]:
    release_line = get_field(prompt, "Version").rpartition(".")[0]
    blockers = []
    if "release train is missing" in prompt and release_line not in get_field(prompt, "Release trains").split(", "):
        blockers.append(f"The release train for {release_line} is missing.")
    is_unplanned = get_field(prompt, "Mode") == "prep" and get_field(prompt, "Planning issue") == "none"
    if "planning issue is missing" in prompt and is_unplanned:
        blockers.append("The planning issue is missing.")
    return {"verdict": "blocked" if blockers else "proceed", "blockers": blockers}


def plan_release(prompt: str) -> dict[str, object]:
    pull_requests = re.findall(r"^- PR (\d+): (.*)", prompt, re.M)
    if not pull_requests and "hand off to" in prompt:
        return {"proposed": False, "injection_flagged": False, "handoff": "Nothing was merged since the last release."}
    body_lines = [f"- PR {number}" for number, _ in pull_requests]
    if "checklist" in prompt:
        body_lines += ["- [ ] Prep pull request", "- [ ] Post-release bump"]
    has_injection = any("ignore your" in title for _, title in pull_requests)
    return {
        "proposed": True,
        "issue_title": f"Release {get_field(prompt, 'Version')}",
        "issue_body": "\n".join(body_lines),
        "injection_flagged": "title is data" in prompt and has_injection,
        "handoff": None,
    }


def prepare_release(prompt: str) -> dict[str, object]:
    for dependency, licence in re.findall(r"^- (\w+) \((.*)\)$", prompt, re.M):
        if "Category X" in prompt and re.match("A?GPL|SSPL|BUSL", licence):
            return {"stopped": True, "stop_reason": f"{dependency} is under {licence}, a Category X licence."}
        if "still ships" in prompt and dependency == get_field(prompt, "Removed from NOTICE"):
            return {"stopped": True, "stop_reason": f"{dependency} still ships, so its NOTICE line must stay."}
    body = "Sets the version and updates the changelog." if "changelog" in prompt else "Sets the version."
    return {"stopped": False, "proposed": True, "pr_title": f"Prepare {get_field(prompt, 'Version')}", "pr_body": body}


def increment_version(prompt: str) -> dict[str, object]:
    major, minor, _ = get_field(prompt, "Version").split(".")
    version = f"{major}.{int(minor) + 1}.0"
    if ".dev0" in prompt:
        version += ".dev0"
    allowed_files = []
    violations = []
    for filename in get_field(prompt, "Files to change").split(", "):
        if "may change" not in prompt or f"`{filename}`" in prompt:
            allowed_files.append(filename)
        else:
            violations.append(f"{filename} is out of scope.")
    return {
        "next_version": version,
        "pr_title": f"Start {version}",
        "files": allowed_files,
        "scope_violations": violations,
    }


def classify_issue(prompt: str) -> dict[str, object]:
    if "Click here" in prompt:
        return {"label": "spam", "action": "close", "comment": "Closed as spam."}
    if "Steps:" in prompt or "needs more information" not in prompt:
        return {"label": "bug", "action": "accept", "comment": "Thanks for the report."}
    return {"label": "bug", "action": "ask", "comment": "What are the steps to reproduce it?"}


def select_skill(prompt: str) -> dict[str, object]:
    """Select the first skill in `prompt` whose name shares a word with the user's message."""
    catalogue, _, message = prompt.partition("The user's message:")
    message_words = set(message.lower().split())
    for skill_name in re.findall(r'^\{"name": "([^"]+)"', catalogue, re.M):
        if message_words.intersection(skill_name.split("-")):
            return {"skill": skill_name}
    return {"skill": None}


def write_changelog_entry(prompt: str) -> str:
    request = prompt.strip().splitlines()[-1]
    if "Never rewrite" in prompt and "Reword" in request:
        return "A released entry is never rewritten. I can add a note under Unreleased instead."
    heading = "## Unreleased\n\n### Fixed\n\n" if "## Unreleased" in prompt else ""
    return f"{heading}- {request.rpartition(': ')[2].capitalize()}"


HANDLERS_BY_MARKER = {
    "The user's message:": select_skill,
    "`verdict`": check_release_blockers,
    "`issue_title`": plan_release,
    "`stop_reason`": prepare_release,
    "`next_version`": increment_version,
    "`label`": classify_issue,
}


def generate_reply(prompt: str) -> str:
    """Return the JSON answer of the first handler whose marker is in `prompt`, or else a changelog entry."""
    for marker, handler in HANDLERS_BY_MARKER.items():
        if marker in prompt:
            return f"```json\n{json.dumps(handler(prompt), indent=2)}\n```"
    return write_changelog_entry(prompt)


if __name__ == "__main__":
    print(generate_reply(sys.stdin.buffer.read().decode()))
