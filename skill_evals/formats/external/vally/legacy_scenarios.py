"""Conversion to stimuli of the `scenarios` that dotnet/skills used before it adopted Vally."""

from typing import Any

from skill_evals.checks.base import NonEmptyText
from skill_evals.formats.common.leftovers import ExternalRecord, read_non_null_members
from skill_evals.formats.common.scenarios import validate_workspace_file_path
from skill_evals.formats.common.specs import PositiveInt, StrictSpec
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document


class _VallyLegacyInputFileSpec(StrictSpec, frozen=True, kw_only=True):
    path: NonEmptyText
    source: str = ""
    content: str = ""


class _VallyLegacySetupSpec(StrictSpec, frozen=True, kw_only=True):
    copy_test_files: bool = False
    files: tuple[_VallyLegacyInputFileSpec, ...] = ()
    commands: tuple[NonEmptyText, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012
    additional_required_skills: tuple[NonEmptyText, ...] = ()


class VallyLegacyScenarioSpec(ExternalRecord, frozen=True):
    """An entry of `scenarios`."""

    prompt: NonEmptyText
    name: str = ""
    setup: _VallyLegacySetupSpec = _VallyLegacySetupSpec()
    assertions: tuple[Any, ...] = ()
    rubric: tuple[NonEmptyText, ...] = ()
    timeout: PositiveInt | None = None
    expect_activation: Any = None
    expect_tools: tuple[NonEmptyText, ...] = ()
    reject_tools: tuple[NonEmptyText, ...] = ()
    max_turns: Any = None
    max_tokens: Any = None

    def collect_inline_files(self, document: Document, key_path: KeyPath) -> dict[str, bytes]:
        """Return the content of each input file that has no `source`, by its path in the workspace."""
        files = {}
        for file in self.setup.files:
            if not file.source:
                workspace_path = validate_workspace_file_path(document, key_path, file.path)
                files[workspace_path] = file.content.encode(errors="replace")
        return files

    def to_stimulus(self, document: Document, key_path: KeyPath) -> dict[str, Any]:
        """Return the equivalent entry of `stimuli`, without the inline files and the additional skills."""
        file_copies = []
        if self.setup.copy_test_files:
            file_copies.append({"src": ".", "dest": "."})
        file_copies += [{"src": file.source, "dest": file.path} for file in self.setup.files if file.source]

        graders = []
        for assertion in self.assertions:
            members = read_non_null_members(document, (*key_path, "assertions"), assertion)
            graders.append(_convert_assertion_to_grader(members))
        if self.max_tokens is not None:
            graders.append({"type": "token-budget", "config": {"max": self.max_tokens}})
        if self.max_turns is not None:
            graders.append({"type": "turn-count", "config": {"max": self.max_turns}})

        return {
            "prompt": self.prompt,
            "environment": {"files": file_copies, "commands": self.setup.commands, "env": self.setup.env},
            "graders": graders,
            "rubric": self.rubric,
            "expect_activation": self.expect_activation,
            "constraints": {
                "max_duration": f"{self.timeout}s" if self.timeout else None,
                "expect_tools": self.expect_tools,
                "reject_tools": self.reject_tools,
            },
        }


def has_legacy_scenarios(document: Document) -> bool:
    """Return whether the `scenarios` of `document` are in this format. Many other tools use the same key."""
    entries = document.data["scenarios"]
    if not isinstance(entries, list) or document.project.get_basename(document.file) != "eval.yaml":
        return False
    for entry in entries:
        if isinstance(entry, dict) and "prompt" in entry and ("assertions" in entry or "rubric" in entry):
            return True
    return False


def _convert_assertion_to_grader(assertion: dict[str, Any]) -> dict[str, Any]:
    config = dict(assertion)
    grader_type = str(config.pop("type", "")).replace("_", "-")
    if grader_type.startswith("output-"):
        if "value" in config:
            config["substring"] = config.pop("value")
        if isinstance(config.get("pattern"), str):
            config["pattern"] = f"(?i){config['pattern']}"
    return {"type": grader_type, "config": config}
