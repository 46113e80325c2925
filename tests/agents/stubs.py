"""Stub programs that stand in for the agent CLIs, and replay the output that the real ones printed."""

import json
import os
import shlex
import sys
from pathlib import Path

from skill_evals.agents.adapters.invocation import Invocation, InvocationOptions
from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.agents.command_agent import CommandAgent
from skill_evals.model.episodes import Episode, EpisodePermissions
from skill_evals.model.targets import Target

ANSWER_TEXT = "The answer is 4."
SKILL_TARGET = Target(kind="skill", name="canary-proj", path="skill", file="SKILL.md", text="Do sums.")
RULES_TARGET = Target(kind="rules", name="repository", path=".", file="CLAUDE.md", text="Be brief.")
CODING_AGENT_NAMES = ["claude", "codex", "gemini", "opencode", "copilot"]
UNSANDBOXED_PERMISSIONS = EpisodePermissions(allow_exec=True, sandbox=False)
RECORDINGS_DIRECTORY = Path(__file__).parent / "recordings"

# The scratch directory of a call is removed when the call returns, so the stub logs its contents.
STUB_SCRIPT = """
import json, os, sys, time

HOME_VARIABLES = ("HOME", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "CLAUDE_CONFIG_DIR")
stub_directory = os.path.dirname(sys.argv[0])
log_path = stub_directory + "/invocations.jsonl"

def read_tree(root):
    contents = {}
    for parent, directories, filenames in os.walk(root):
        for name in directories + filenames:
            path = os.path.join(parent, name)
            if os.path.islink(path):
                contents[os.path.relpath(path, root)] = "-> " + os.readlink(path)
            elif os.path.isfile(path):
                contents[os.path.relpath(path, root)] = open(path).read()
    return contents

invocation = {
    "argv": sys.argv[1:],
    "env": dict(os.environ),
    "stdin": sys.stdin.read(),
    "workspace": read_tree("."),
    "argument_files": {argument: open(argument).read() for argument in sys.argv[1:] if os.path.isfile(argument)},
    "homes": {name: read_tree(os.environ.get(name, "")) for name in HOME_VARIABLES},
}
with open(log_path, "a") as log:
    print(json.dumps(invocation), file=log)

replies, files_to_write = json.load(open(stub_directory + "/replies.json"))
for path, text in files_to_write.items():
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    open(path, "w").write(text)
invocation_count = len(open(log_path).readlines())
stdout, stderr, exit_code = replies[invocation_count - 1]
os.write(1, stdout.encode())
os.write(2, stderr.encode())
if exit_code is None:
    time.sleep(60)
sys.exit(exit_code)
"""


class StubHost:
    """A home directory and a directory of stub programs under `root`.

    A reply is a tuple of stdout, stderr and the exit code. With the exit code None, the stub keeps running.
    """

    def __init__(self, root):
        self.home = root / "home"
        self._bin_directory = root / "bin"
        self._log_path = self._bin_directory / "invocations.jsonl"
        self.home.mkdir()
        self._bin_directory.mkdir()

    @property
    def invocations(self):
        """The arguments, environment, input and files that the stub received, for each start in the latest run."""
        return [json.loads(line) for line in self._log_path.read_text().splitlines()]

    def write_home_file(self, relative_path, content):
        """Write `content`, which is text or a JSON value, to `relative_path` in the home directory."""
        path = self.home / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def write_home_executable(self, relative_path, script):
        path = self.write_home_file(relative_path, script)
        path.chmod(0o755)
        return path

    def create_agent(self, command, role="agent", timeout_seconds=30, **options):
        """Return an agent that runs `command`, whose program is replaced with a stub of the same name."""
        program_name, _, arguments = command.partition(" ")
        stub_path = self._bin_directory / program_name
        stub_path.write_text(f"#!{sys.executable} -IS\n{STUB_SCRIPT}")
        stub_path.chmod(0o755)
        command_line = f"{shlex.quote(str(stub_path))} {arguments}"
        return CommandAgent(command_line, role, timeout_seconds=timeout_seconds, **options)

    def run_conversation(self, command, replies, episode, files_to_write=None, **options):
        """Run `episode` and return its capture. Each start writes `files_to_write` and prints the next of `replies`."""
        (self._bin_directory / "replies.json").write_text(json.dumps([replies, files_to_write or {}]))
        self._log_path.write_text("")
        agent = self.create_agent(command, **options)
        return agent.run_episode(episode)

    def run_single_turn(self, command, reply=(ANSWER_TEXT, "", 0), episode=None, **options):
        return self.run_conversation(command, [reply], episode or Episode("What is 2+2?"), **options)

    def capture_invocation(self, command, **options):
        """Run one successful turn of `command`, and return its entry of `invocations`."""
        assert self.run_single_turn(command, **options).error is None
        return self.invocations[0]


def load_recorded_output(cli, recording_name):
    """Return the stdout, stderr and exit code of the recording `recording_name` of `cli`."""
    recording = _load_recording(cli, recording_name)
    if "document" in recording:
        stdout = json.dumps(recording["document"], indent=2)
    else:
        stdout = recording.get("text") or _format_json_lines(recording.get("events", ()))
    return stdout, recording.get("stderr", ""), recording["exit_code"]


def load_recorded_stdout(cli, recording_name):
    stdout, _, _ = load_recorded_output(cli, recording_name)
    return stdout


def parse_with_session_log(cli, recording_name, line_count=None):
    """Parse the first `line_count` lines of a recording's output together with its session log."""
    lines = load_recorded_stdout(cli, recording_name).splitlines(keepends=True)
    log_entries = _load_recording(cli, recording_name)["record"]
    session_log = _format_json_lines(log_entries, indent=2 if cli == "gemini" else None)
    return BUILTIN_ADAPTERS[cli].parser.parse_output("".join(lines[:line_count]), session_log)


def get_flag_file_text(invocation, flag):
    """Return the text of the file that the last `flag` in the logged `invocation` names."""
    argv = invocation["argv"]
    flag_indexes = [index for index, argument in enumerate(argv) if argument == flag]
    path = argv[flag_indexes[-1] + 1]
    return invocation["argument_files"][path]


def configure_sandboxed_invocation(tmp_path, *argv):
    """Return the `Invocation` of `argv` for an isolated call in the sandbox, without starting it."""
    adapter = BUILTIN_ADAPTERS[argv[0]]
    options = InvocationOptions(EpisodePermissions(allow_exec=True), is_isolated=True, has_workspace=True)
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir(exist_ok=True)
    invocation = Invocation(argv, os.environ, options, adapter.load_user_settings(argv), lambda: str(scratch_directory))
    adapter.configure_invocation(invocation)
    return invocation


def _load_recording(cli, recording_name):
    recordings = json.loads((RECORDINGS_DIRECTORY / f"{cli}.json").read_text(encoding="utf-8"))
    return recordings[recording_name]


def _format_json_lines(values, indent=None):
    return "".join(json.dumps(value, indent=indent) + "\n" for value in values)
