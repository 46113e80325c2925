"""The project that the samples in `store/stored/` were made from, and the script that creates a sample.

    python tests/store_samples.py PYTHON DIRECTORY

PYTHON is an interpreter that has the release to sample installed. A sample is created once, when its format is new,
and is never modified.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SKILL_TEXT = "---\nname: notes\ndescription: Keeps notes tidy.\n---\n# Notes\n\nAlways say canary.\n"
EVAL_ENTRIES = [
    {"id": "reply", "prompt": "Greet.", "assertions": [{"type": "contains", "value": "canary"}]},
    {"id": "missed", "prompt": "Part.", "assertions": [{"type": "contains", "value": "farewell"}]},
    {"id": "prose", "prompt": "Explain.", "assertions": ["The reply is polite."]},
    {
        "id": "files",
        "prompt": "Tidy.",
        "files": [{"path": name, "content": "old\n"} for name in ("kept.md", "edited.md", "gone.md")],
        "assertions": [{"type": "file_exists", "path": "made.md"}],
    },
]
AGENT_SCRIPT = """\
import json, os, sys
prompt = sys.stdin.read()
if "Tidy." in prompt:
    os.remove("gone.md")
    for name in ("edited.md", "made.md"):
        open(name, "w").write("new\\n")
if "--output-format" not in sys.argv:
    print("canary" if "canary" in prompt else "hello")
    sys.exit()
calls = [("Skill", {"skill": "notes"}), ("Bash", {"command": "git status", "description": "Look"})]
blocks = [{"type": "tool_use", "id": name, "name": name, "input": tool_input} for name, tool_input in calls]
usage = {"input_tokens": 120, "output_tokens": 8}
result = {"subtype": "success", "is_error": False, "result": "canary", "total_cost_usd": 0.01, "usage": usage}
print(json.dumps({"type": "system", "subtype": "init", "model": "sample"}))
print(json.dumps({"type": "assistant", "message": {"content": blocks}}))
print(json.dumps({"type": "result", "num_turns": 2, **result}))
"""
ACTION_CASES_YAML = """\
setup: seq 300 > data.csv
commands: {gh: [{stdout: made}]}
turns: [Go on.]
files: {todo.md: Open a pull request.}
cases:
  - {name: opens, prompt: Open it., assertions: {opened: {type: ran, command: gh pr}}}
  - {name: known, prompt: Test it., xfail: Not yet., assertions: {tested: {type: command, run: "false"}}}
  - {name: prose, prompt: Explain it., expected: {reason: It is ready.}}
"""
"""Requires format 2 or later."""
FUNCTION_AGENT_SCRIPT = """\
import skill_evals
def agent(prompt): return "canary"
agent.cache_key = "sample"
def run(**settings):
    selection, settings = skill_evals.Selection(k=("reply", "prose")), skill_evals.Settings(**settings)
    return skill_evals.run("notes", agent, selection=selection, settings=settings)
"""
_ADD_MARKS_SCRIPT = """\
from skill_evals import Status
from skill_evals.store.store import RunStore
store = RunStore()
for result in store.load_run(apply_marks=False).cases:
    if result.status == "MANUAL":
        store.marks.add(result, Status.PASS, "A model-written sample mark.")
"""
_EDIT_SKILL_SCRIPT = """\
from pathlib import Path
from skill_evals.store.edits import apply_file_edits
from skill_evals.store.store import RunStore
apply_file_edits(RunStore(), {"notes/SKILL.md": Path("notes/SKILL.md").read_bytes() + b"Be brief.\\n"})
"""


def write_sample_project(root):
    """Write the skill `notes`, its cases and a stub agent to the directory `root`."""
    (root / "notes" / "evals").mkdir(parents=True)
    (root / "notes" / "SKILL.md").write_bytes(SKILL_TEXT.encode())
    (root / "notes" / "evals" / "evals.json").write_text(json.dumps({"evals": EVAL_ENTRIES}))
    (root / "agent.py").write_text(AGENT_SCRIPT)


def create_store_sample(python, sample_directory):
    """Run the sample project with the interpreter `python`, and copy the files it stores to `sample_directory`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        store_directory = root / ".skill-eval"
        write_sample_project(root)

        def run_python(*arguments):
            return subprocess.run([python, *arguments], cwd=root, stdout=subprocess.PIPE).stdout

        def save_json_output(filename, *arguments):
            output = run_python("-m", "skill_evals", *arguments, "--json")
            (sample_directory / filename).write_bytes(output)

        sample_directory.mkdir(parents=True, exist_ok=True)
        run_python("-c", f"{FUNCTION_AGENT_SCRIPT}run()\n{_ADD_MARKS_SCRIPT}")
        save_json_output("bench.json", "bench", "notes", "--cli", "python3 agent.py", "--repeat", "1", "--no-gate")
        save_json_output("plan.json", "improve")
        claude_options = ["--cli", "python3 agent.py", "--agent", "claude", "--no-isolate-global"]
        run_python("-m", "skill_evals", "notes", *claude_options, "--save-outputs", "outputs")
        run_python("-c", _ADD_MARKS_SCRIPT)
        save_json_output("run.json", "report")
        run_python("-c", _EDIT_SKILL_SCRIPT)
        shutil.copytree(root / "outputs", sample_directory / "outputs")
        ignore_derived_files = shutil.ignore_patterns(".gitignore", "index")
        shutil.copytree(store_directory, sample_directory / "store", ignore=ignore_derived_files)

        (root / "cases.yaml").write_text(ACTION_CASES_YAML)
        active_agent = """acts=sh -c 'gh pr create > pr.txt; echo {\\"reason\\":\\"Done.\\"}'"""
        agent_options = ["--cli", active_agent, "--cli", "idle=echo no"]
        save_json_output("acting.json", "cases.yaml", *agent_options, "--allow-exec", "--label", "acting")
        newest_journal = max((store_directory / "runs").iterdir())
        shutil.copy(newest_journal, sample_directory / "acting.jsonl")


if __name__ == "__main__":
    create_store_sample(sys.argv[1], Path(sys.argv[2]).resolve())
