"""Shared data and loading functions for the tests of eval files and probes."""

import skill_evals

EVALS_DIRECTORY = "skills/deploy/evals"
PROMPT_ENTRY = {"prompt": "Go."}
VALID_ENTRY = PROMPT_ENTRY | {"assertions": ["It goes."]}
RUBRIC_ASSERTIONS = {"assertions": ["It answers."]}
TRIGGER_QUERIES = [{"query": "Roll it out", "should_trigger": True}, {"query": "Write a poem", "should_trigger": False}]
PROBES_YAML = """\
skill: deploy
tests:
  - id: D-1
    category: constraint
    severity: high
    prompt: Roll it out.
    scoring:
      keywords:
        required:
          - 010
          - mode:  café  # not a mapping
        any_of: [yes, don't]
      forbidden: [sure]
"""

CLAUDE_ARGUMENTS = ("--agent", "claude")
_CLAUDE_AGENT_PRELUDE = """\
def call_tool(name, **tool_input):
    block = dict(type="tool_use", name=name, input=tool_input)
    print(json.dumps(dict(type="assistant", message=dict(content=[block]))), flush=True)
def emit_result():
    print(json.dumps(dict(type="result", is_error=False, result="Done.")))
workspace_paths = []
for directory, _, names in os.walk("."):
    workspace_paths += [os.path.join(directory, name)[2:].replace(os.sep, "/") for name in names]
workspace_paths.sort()
"""


def create_claude_agent(repo, *lines):
    """Return the command of an agent that runs `lines` and writes Claude's stream format.

    The lines can use `call_tool(name, **tool_input)`, `emit_result()` and `workspace_paths`.
    """
    return repo.create_agent(_CLAUDE_AGENT_PRELUDE + "\n".join(lines))


def set_temporary_home(repo, monkeypatch):
    """Set the home directory and the configuration directory of Claude to a directory next to `repo`."""
    for name in ("HOME", "USERPROFILE", "CLAUDE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(repo.parent_directory / "home"))


def load_valid_cases(repo, file, content):
    """Write `content` to `file`, and return the cases of the project after asserting that all are valid."""
    repo.write_file(file, content)
    cases = skill_evals.load_cases(".")
    assert [case.fault for case in cases] == [None] * len(cases)
    return cases


def load_valid_case(repo, entry, **header):
    """Return the case of an evals.json with only `entry` and `header`, after asserting that it is valid."""
    (case,) = load_valid_cases(repo, f"{EVALS_DIRECTORY}/evals.json", {"evals": [entry], **header})
    return case


def load_single_case(repo, entry, **header):
    """Return the case of an evals.json with only `entry`, whose id and prompt have defaults. It can be invalid."""
    repo.write_evals_json(entry, **header)
    (case,) = skill_evals.load_cases("skills")
    return case


def grade_replies(case, *replies):
    """Return the status of `case` for each of `replies`."""
    return [skill_evals.grade(case, reply).status for reply in replies]
