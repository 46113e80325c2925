"""Test support: a project in a temporary directory, stub agents, and runners for the command line."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
lazy import pty
lazy import select

import psutil
import pytest

CHECKOUT_ROOT = Path(__file__).parent.parent
SKILL_EVAL_ARGV = [sys.executable, "-m", "skill_evals"]
DEMO_AGENT_COMMAND = shlex.join([sys.executable, str(CHECKOUT_ROOT / "evals" / "demo_agent.py")])
SHIP_REPLY = {"action": "ship"}

posix_only = pytest.mark.skipif(
    os.name != "posix", reason="requires POSIX signals, symbolic links or a pseudo-terminal"
)

_AGENT_PREAMBLE = """\
import json, os, sys, time
prompt = sys.stdin.buffer.read().decode()
sys.stdout.reconfigure(encoding="utf-8")
def say(value): print(json.dumps(value))
def note(value):
    with open({log_path!r}, "ab", buffering=0) as file: file.write(json.dumps(value).encode() + b"\\n")
def noted(): return len(open({log_path!r}).readlines())
"""


@dataclass
class CliResult:
    """The outcome of a `skill-eval` process. The properties require `--json`."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def cases(self):
        return self.json["cases"]

    @property
    def statuses(self):
        return [case["status"] for case in self.cases]

    @property
    def agent_call_count(self):
        return self.json["summary"]["agent_calls"]


class Repo:
    """A project at `root`. Agent scripts and their log are outside it, in `parent_directory`."""

    def __init__(self, parent_directory):
        self.parent_directory = parent_directory
        self.root = parent_directory / "project"
        (self.root / ".git").mkdir(parents=True)
        self._agent_log_path = parent_directory / "calls.log"
        self._agent_log_path.touch()

    def write_file(self, name, content):
        """Write `content` to the relative path `name`, as JSON unless it is text or bytes, and return the path."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2, ensure_ascii=False)
        if isinstance(content, str):
            content = content.encode()
        path.write_bytes(content)
        return path

    def write_case(
        self, name="case-1", expected=SHIP_REPLY, *, prompt="Choose an action.", suite="evals/s", **predicates
    ):
        """Write the case directory `name` in `suite`, with any `predicates` in its assertions.json."""
        self.write_file(f"{suite}/{name}/prompt.md", prompt)
        self.write_file(f"{suite}/{name}/expected.json", expected)
        if predicates:
            self.write_file(f"{suite}/{name}/assertions.json", predicates)

    def write_cases(self, case_count):
        """Write `case_count` cases with distinct prompts, numbered from 0, that expect `SHIP_REPLY`."""
        for index in range(case_count):
            self.write_case(f"case-{index}", prompt=f"Choose action {index}.")

    def write_skill(self, name="deploy", body="Always say canary.", directory="skills"):
        """Write the skill `name` in `directory`, and return the path of its SKILL.md."""
        text = f"---\nname: {name}\ndescription: >\n  Helps with\n  {name} work.\n---\n# Rules\n\n{body}\n"
        return self.write_file(f"{directory}/{name}/SKILL.md", text)

    def write_evals_json(self, *entries, skill="deploy", **header):
        """Write the evals.json of `skill`, with a default id and prompt for each of `entries`, and return its path."""
        evals = []
        for number, entry in enumerate(entries, 1):
            evals.append({"id": number, "prompt": f"Task {number}.", **entry})
        return self.write_file(f"skills/{skill}/evals/evals.json", {**header, "evals": evals})

    def create_agent(self, code):
        """Return an agent command that runs the Python source `code`.

        `code` can use `prompt`; `say(value)`, which prints JSON; `note(value)`, which appends to `agent_log`; and
        `noted()`, which returns the length of that log.
        """
        agent_count = len(list(self.parent_directory.glob("agent_*")))
        path = self.parent_directory / f"agent_{agent_count}.py"
        preamble = _AGENT_PREAMBLE.format(log_path=str(self._agent_log_path))
        path.write_text(preamble + textwrap.dedent(code), encoding="utf-8")
        return shlex.join([Path(sys.executable).as_posix(), "-S", path.as_posix()])

    def create_stub_agent(self, reply):
        """Return an agent command that logs its prompt and prints `reply`, as JSON unless it is text."""
        text = reply if isinstance(reply, str) else json.dumps(reply)
        return self.create_agent(f"note(prompt); print({text!r})")

    def create_stub_judge(self, *outcomes):
        """Return a judge command that answers its questions with the booleans `outcomes`, in order."""
        verdicts = []
        for number, outcome in enumerate(outcomes, 1):
            verdicts.append({"id": number, "holds": outcome, "reason": "seen"})
        return self.create_stub_agent({"verdicts": verdicts})

    @property
    def agent_log(self):
        """The values that agents have passed to `note`, in order."""
        return [json.loads(line) for line in self._agent_log_path.read_text().splitlines()]

    def run_cli(self, *arguments, stdin="", **options):
        """Run `skill-eval` with `arguments`, and assert that it prints no traceback. `options` go to subprocess."""
        command = [*SKILL_EVAL_ARGV, *map(str, arguments)]
        process = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=90, **options)
        assert "Traceback" not in process.stderr, process.stderr
        return CliResult(process.returncode, process.stdout, process.stderr)

    def run_with_agent(self, agent, *arguments, **options):
        """Run the cases through the command `agent`, with a JSON report."""
        return self.run_cli("--cli", agent, "--json", *arguments, **options)

    def start_cli(self, *arguments):
        """Start `skill-eval` with `arguments` and a piped stdout, and return the process."""
        return subprocess.Popen([*SKILL_EVAL_ARGV, *map(str, arguments)], stdout=subprocess.PIPE, encoding="utf-8")

    def commit(self):
        """Commit all files of the project, initializing the git repository if necessary."""
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "state"]):
            subprocess.run(["git", *arguments], cwd=self.root, check=True)


def wait_until(condition, timeout_seconds=20):
    """Poll `condition` until it returns a true value, and fail the test after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(0.02)


def has_process_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_in_terminal(arguments, *exchanges):
    """Run `skill-eval` with `arguments` on a pseudo-terminal, and return its output.

    Each of `exchanges` is a prompt and an answer. The answer is typed once the prompt appears.
    """
    master_fd, slave_fd = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen(
        [*SKILL_EVAL_ARGV, *arguments], stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=environment
    )
    os.close(slave_fd)
    output = b""
    search_offset = 0
    pending_exchanges = list(exchanges)
    for chunk in _iter_terminal_output(master_fd):
        output += chunk
        if not pending_exchanges:
            continue
        prompt, answer = pending_exchanges[0]
        if prompt.encode() in output[search_offset:]:
            pending_exchanges.pop(0)
            with suppress(OSError):  # The process may have exited already.
                os.write(master_fd, answer.encode() + b"\n")
            search_offset = len(output)
    process.kill()
    process.wait()
    os.close(master_fd)
    assert not pending_exchanges, output.decode()
    return output.decode()


def _iter_terminal_output(master_fd):
    """Yield chunks from `master_fd` until the terminal closes or has no output for 30 seconds."""
    while True:
        readable_fds, _, _ = select.select([master_fd], [], [], 30)
        if not readable_fds:
            return
        try:
            chunk = os.read(master_fd, 65536)
        except OSError:  # Linux raises EIO once the slave side is closed.
            return
        if not chunk:
            return
        yield chunk
