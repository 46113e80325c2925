"""Builds the files that `init` writes: a new suite, or expected answers drafted from a stored run."""

import json
import os
import textwrap
from pathlib import Path
from typing import Any

from skill_evals.checks.fields import PLACEHOLDER_PREFIX
from skill_evals.checks.json_extraction import find_last_json_answer
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.errors import UsageError
from skill_evals.formats.filenames import EXPECTED_DRAFT_FILENAME, PROMPT_FILENAMES
from skill_evals.model.results import CaseResult
from skill_evals.model.runs import Run
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.project.input_files import read_directory_files
from skill_evals.text.formatting import format_count

_OUTPUT_SPEC = """\
Reply with one JSON object and nothing else:

{"decision": "<one of the outcomes that the instructions allow>"}
"""
_PLACEHOLDER_PROMPTS = frozendict(
    typical="Replace this with a request that the skill should handle, as a user would put it.",
    opposite="Replace this with a similar request for which the skill should decide the other way.",
)
_PLACEHOLDER_DECISION = f"{PLACEHOLDER_PREFIX} the right decision>"
_YAML_HEADER_TEMPLATE = """\
# Any key of a case can stand here at the top, as the default for all.
skill: {skill}
system: |
{system}
cases:
"""
_YAML_CASE_TEMPLATE = """\
  - name: {name}
    prompt: {prompt}
    expected:
      decision: "{decision}"
"""


def _encode_indented_json(value: Any) -> bytes:
    """Return `value` as the content of a JSON file."""
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="replace")


def find_instructions_file(path: Path) -> Path:
    """Return the file `path`, or the SKILL.md in the directory `path`. Raise UsageError if it does not exist."""
    file = path / SKILL_FILENAME if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"{file}: no such file. Specify a directory that contains a SKILL.md, or a rules file")
    return file


def build_directory_scaffold(instructions_file: Path) -> tuple[Path, dict[Path, bytes]]:
    """Return the path and the files of a new suite for `instructions_file`, with one directory for each case."""
    suite_name = "basics" if instructions_file.name == SKILL_FILENAME else instructions_file.stem.lower()
    suite_directory = instructions_file.parent / "evals" / suite_name
    files = {
        suite_directory / "step-config.json": _encode_indented_json({"skill_md": instructions_file.name}),
        suite_directory / "output-spec.md": _OUTPUT_SPEC.encode(),
    }
    for case_number, (name, prompt) in enumerate(_PLACEHOLDER_PROMPTS.items(), 1):
        case_directory = suite_directory / f"case-{case_number}-{name}"
        files[case_directory / "prompt.md"] = f"{prompt}\n".encode()
        files[case_directory / "expected.json"] = _encode_indented_json({"decision": _PLACEHOLDER_DECISION})
    return suite_directory, files


def build_yaml_scaffold(instructions_file: Path) -> tuple[Path, dict[Path, bytes]]:
    """Return the path and the files of a new suite for `instructions_file`, as a single YAML file."""
    if instructions_file.name == SKILL_FILENAME:
        filename = "cases.yaml"
        skill_path = ".."
    else:
        filename = f"{instructions_file.stem.lower()}.cases.yaml"
        skill_path = json.dumps(f"../{instructions_file.name}", ensure_ascii=False)
    header = _YAML_HEADER_TEMPLATE.format(skill=skill_path, system=textwrap.indent(_OUTPUT_SPEC, "  "))
    case_entries = []
    for name, prompt in _PLACEHOLDER_PROMPTS.items():
        case_entries.append(_YAML_CASE_TEMPLATE.format(name=name, prompt=prompt, decision=_PLACEHOLDER_DECISION))
    text = header + "\n".join(case_entries)
    suite_file = instructions_file.parent / "evals" / filename
    return suite_file, {suite_file: text.encode()}


def create_file_if_absent(path: Path, content: bytes) -> bool:
    """Create `path` with `content` and return True. If it already exists, write nothing and return False."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def build_expected_answer_drafts(run: Run, cases: list[CaseResult]) -> dict[Path, bytes]:
    """Return a file with the stored answer for each case directory in `cases`. Raise UsageError if there is none."""
    project = Project(run.plan.root)
    files = {}
    for case in cases:
        if not _is_case_directory(project, case):
            continue
        answer = _extract_answer(case)
        if answer:
            files[_choose_expected_path(Path(project.root, case.path))] = answer
    if not files:
        raise UsageError(
            f"run {run.plan.id} has no matching case directory with a JSON object as its reply, so there is nothing "
            "to draft. Use --to to create a directory from any case"
        )
    return files


def build_new_case_draft(run: Run, cases: list[CaseResult], case_directory: Path) -> dict[Path, bytes]:
    """Return the files of a copy, in `case_directory`, of the one answered case in `cases`.

    The stored answer becomes the expected answer. Raise UsageError unless exactly one case has an answer.
    """
    answered_cases = []
    for case in cases:
        answer = _extract_answer(case)
        if answer:
            answered_cases.append((case, answer))
    if len(answered_cases) != 1:
        case_count = format_count(len(answered_cases), "matching case")
        raise UsageError(f"run {run.plan.id} has {case_count} with a JSON object as its reply: --to needs exactly one")
    case, answer = answered_cases[0]
    input_files = _read_input_files(Project(run.plan.root), case)
    files = {case_directory / name: content for name, content in input_files.items()}
    files[_choose_expected_path(case_directory)] = answer
    return files


def filter_case_results(run: Run, directory: Path | None, id_substring: str) -> list[CaseResult]:
    """Return the results of `run` below `directory`, by default the project root, whose id contains `id_substring`."""
    root_directory = (directory or Path(run.plan.root)).resolve()
    results = []
    for case in run.cases:
        case_path = Path(run.plan.root, case.path).resolve()
        if case_path.is_relative_to(root_directory) and id_substring in case.id:
            results.append(case)
    return results


def _choose_expected_path(case_directory: Path) -> Path:
    """Return the path of expected.json in `case_directory`, or of expected.draft.json if the former exists."""
    path = case_directory / "expected.json"
    if os.path.lexists(path):
        return case_directory / EXPECTED_DRAFT_FILENAME
    return path


def _is_case_directory(project: Project, case: CaseResult) -> bool:
    return project.is_directory(case.path) and not project.list_directory(case.path).files.isdisjoint(PROMPT_FILENAMES)


def _read_input_files(project: Project, case: CaseResult) -> dict[str, bytes]:
    """Return the input files for a copy of `case`.

    For a case directory these are its source files, because a template would be applied twice to the stored prompt.
    """
    if not _is_case_directory(project, case):
        return {"prompt.md": case.prompt.encode(errors="replace")}
    files = read_directory_files(project, case.path)
    return {name: content for name, content in files.items() if not name.startswith("expected.")}


def _extract_answer(case: CaseResult) -> bytes | None:
    """Return the first reply of `case` that is a nonempty JSON object, encoded as a file, or None."""
    if case.trigger:  # The reply to a trigger case only names a skill.
        return None
    check_names = [check.name for check in case.checks]
    for trial in case.get_trials():
        if not trial.capture or trial.capture.error:
            continue
        visible_text = extract_visible_text(trial.capture.text)
        answer = find_last_json_answer(visible_text, check_names).value
        if isinstance(answer, dict) and answer:
            return _encode_indented_json(answer)
    return None
