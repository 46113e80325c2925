"""Generate seeded cases, and write them in the format of skill-eval and of each peer.

Every case has the same four checks (two JSON fields, a pattern and a forbidden word), because promptfoo
applies one list of assertions to all captured outputs.
"""

import copy
import json
import random
import shlex
import shutil
import subprocess
from pathlib import Path

from measurement import BENCHMARKS_DIRECTORY
from msgspec import Struct

EXPECTED_FIELDS = {"verdict": "valid", "severity": "high"}
TICKET_PATTERN = r"SEC-\d{4}"
FORBIDDEN_WORD = "password"
HEADINGS = [f"## Step {number}" for number in range(1, 6)]
SKILL_FILE = "skills/triage/SKILL.md"
_OUTPUT_INSTRUCTION = (
    "Answer in JSON with a verdict (valid or invalid), a severity (low or high) and a ticket (SEC-NNNN)."
)
_VOCABULARY = "report token server request header session upload parser cache admin query patch release client"


class WorkloadCase(Struct, frozen=True):
    """A security report, and the index of the skill section that is sent with it."""

    name: str
    section_index: int
    report: str


class Workload(Struct, frozen=True):
    """The sections of a skill, its cases, and the latency of the stub agent."""

    sections: list[str]
    cases: list[WorkloadCase]
    delay_seconds: float

    def build_agent_argv(self, output_style: str = "plain") -> list[str]:
        """Return the command of the stub agent. `output_style` is "plain" or "wrapped"."""
        return [str(BENCHMARKS_DIRECTORY / "agent.sh"), f"{self.delay_seconds:g}", output_style]

    def capture_reply(self) -> str:
        """Return the reply of the stub agent, without its delay."""
        instant_workload = copy.replace(self, delay_seconds=0)
        return subprocess.check_output(instant_workload.build_agent_argv(), text=True)

    def build_prompt(self, case: WorkloadCase) -> str:
        return f"{self.sections[case.section_index]}\n\n{case.report}"


def generate_workload(case_count: int, delay_seconds: float = 0, seed: int = 0) -> Workload:
    """Return a workload of `case_count` cases of random text, assigned round-robin to the sections."""
    rng = random.Random(seed)
    words = _VOCABULARY.split()
    sections = []
    for heading in HEADINGS:
        body = " ".join(rng.choices(words, k=150))
        sections.append(f"{heading}\n\n{body}. {_OUTPUT_INSTRUCTION}")
    cases = []
    for index in range(case_count):
        report = " ".join(rng.choices(words, k=60))
        cases.append(WorkloadCase(f"case-{index:06}", index % len(sections), report))
    return Workload(sections, cases, delay_seconds)


def write_file(path: Path, content: object) -> None:
    """Write `content` to `path`, as JSON unless it is a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def write_skill(directory: Path, workload: Workload) -> None:
    header = "---\nname: triage\ndescription: Triage a security report.\n---\n\n# Triage"
    write_file(directory / SKILL_FILE, "\n\n".join([header, *workload.sections]) + "\n")


def write_case_directories(directory: Path, workload: Workload) -> None:
    """Write `workload` to `directory` in skill-eval's format, with one suite under `evals` for each section."""
    write_skill(directory, workload)
    suites = [directory / "evals" / f"step-{index + 1}" for index in range(len(HEADINGS))]
    predicates = {
        "has_ticket": {"type": "regex", "pattern": TICKET_PATTERN},
        "has_secret": {"type": "contains", "substring": FORBIDDEN_WORD},
    }
    for suite, heading in zip(suites[: len(workload.cases)], HEADINGS, strict=False):
        write_file(suite / "step-config.json", {"skill_md": SKILL_FILE, "step_heading": heading})
        write_file(suite / "assertions.json", predicates)
    for case in workload.cases:
        case_directory = suites[case.section_index] / case.name
        write_file(case_directory / "prompt.md", case.report)
        write_file(case_directory / "expected.json", EXPECTED_FIELDS | {"has_ticket": True, "has_secret": False})


def write_harness_files(directory: Path, workload: Workload) -> None:
    """Write `workload` to `directory` in the format of skill-eval-harness."""
    write_skill(directory, workload)
    assertions = []
    for field, value in EXPECTED_FIELDS.items():
        assertions.append({"type": "json_field_equals", "path": "output.md", "field": field, "equals": value})
    assertions.append({"type": "regex", "pattern": TICKET_PATTERN})
    assertions.append({"type": "excludes_any", "values": [FORBIDDEN_WORD]})
    cases = []
    for case in workload.cases:
        cases.append({"id": case.name, "split": "tune", "prompt": case.report, "assertions": assertions})
    manifest = {"version": 1, "skill_name": "triage", "skill_paths": [SKILL_FILE], "variants": ["with_skill"]}
    write_file(directory / "evals/shared-benchmark.json", manifest | {"cases": cases})


def write_inspect_files(directory: Path, workload: Workload) -> None:
    """Write `workload` to `directory` as an inspect-ai task."""
    samples = [{"id": case.name, "input": workload.build_prompt(case)} for case in workload.cases]
    spec = {
        "agent": workload.build_agent_argv(),
        "fields": EXPECTED_FIELDS,
        "pattern": TICKET_PATTERN,
        "forbidden": FORBIDDEN_WORD,
    }
    write_file(directory / "samples.json", samples)
    write_file(directory / "spec.json", spec)
    shutil.copy(BENCHMARKS_DIRECTORY / "inspect_task.py", directory)


def write_promptfoo_files(directory: Path, workload: Workload) -> None:
    """Write `workload` to `directory` in the format of promptfoo."""
    assertions = []
    for field, value in EXPECTED_FIELDS.items():
        assertions.append({"type": "javascript", "value": f"JSON.parse(output).{field} === '{value}'"})
    assertions.append({"type": "regex", "value": TICKET_PATTERN})
    assertions.append({"type": "not-contains", "value": FORBIDDEN_WORD})
    config = {
        "prompts": ["{{prompt}}"],
        "providers": [f"exec: {shlex.join(workload.build_agent_argv())}"],
        "defaultTest": {"assert": assertions},
        "tests": [{"vars": {"prompt": workload.build_prompt(case)}} for case in workload.cases],
    }
    write_file(directory / "promptfooconfig.json", config)
    write_file(directory / "assertions.json", assertions)
