"""The reader for waza's `trigger_tests.yaml`, which lists prompts that should and should not trigger a skill."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import NonEmptyText
from skill_evals.formats.base import LoadContext
from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker
from skill_evals.formats.common.suite_file import SuiteFile, TargetSpec
from skill_evals.formats.evals_json.routing import populate_trigger_case, read_skill_routing
from skill_evals.formats.external.records import open_document_with_keys
from skill_evals.project.documents import Document
from skill_evals.project.files import Project


class _WazaTriggerFileSpec(ExternalRecord, frozen=True):
    metadata_keys = ("name", "version", "schemaVersion")

    skill: str = ""
    should_trigger_prompts: tuple[Any, ...] = ()
    should_not_trigger_prompts: tuple[Any, ...] = ()


class _WazaTriggerPromptSpec(ExternalRecord, frozen=True):
    prompt: NonEmptyText
    reason: str = ""
    confidence: str = ""


def open_document(project: Project, file: str, is_explicit: bool) -> Document | None:
    """Return the document in `file` if it has a list of trigger prompts, and None otherwise."""
    return open_document_with_keys(project, file, "should_trigger_prompts|should_not_trigger_prompts")


def load_cases(load_context: LoadContext, document: Document) -> Iterator[Case]:
    """Yield a trigger case for each prompt in `document`."""
    file_spec = LeftoverTracker().read_record(document, (), document.data, _WazaTriggerFileSpec)
    if not (file_spec.should_trigger_prompts or file_spec.should_not_trigger_prompts):
        raise document.create_error("schema", (), "has no prompts", "List at least one under should_trigger_prompts")
    suite_file = SuiteFile(load_context, document, TargetSpec(name=file_spec.skill or None))
    for index, entry in enumerate(file_spec.should_trigger_prompts):
        key_path = ("should_trigger_prompts", index)
        populate = partial(_populate_case, suite_file, entry, should_trigger=True)
        yield suite_file.create_case(f"should-trigger-{index + 1}", "trigger", key_path, populate)
    for index, entry in enumerate(file_spec.should_not_trigger_prompts):
        key_path = ("should_not_trigger_prompts", index)
        populate = partial(_populate_case, suite_file, entry, should_trigger=False)
        yield suite_file.create_case(f"should-not-trigger-{index + 1}", "trigger", key_path, populate)


def _populate_case(suite_file: SuiteFile, entry: Any, case: Case, *, should_trigger: bool) -> Case:
    """Return `case` populated from `entry`, which is a prompt or a mapping with the key `prompt`."""
    members = {"prompt": entry} if isinstance(entry, str) else entry
    spec = LeftoverTracker().read_record(suite_file.document, case.origin.key_path, members, _WazaTriggerPromptSpec)
    tags = (f"confidence={spec.confidence}",) if spec.confidence else ()
    case = replace(case, prompt=spec.prompt, title=spec.reason, tags=tags)
    routing = read_skill_routing(suite_file, {"should_trigger": should_trigger})
    return populate_trigger_case(suite_file, routing, {}, case)
