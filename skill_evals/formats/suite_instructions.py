"""Reading of the instructions that a suite of case directories tests: `step-config.json` or `system-prompt.md`."""

from typing import Any

from skill_evals.formats.base import LoadContext
from skill_evals.formats.case_directory_leftovers import convert_config
from skill_evals.formats.common.specs import StepConfigSpec
from skill_evals.formats.common.suite_file import load_referenced_target, load_section_excerpt
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.targets import InstructionExcerpt
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.project.targets import extract_excerpt
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, iter_ancestors, join_path


def load_instruction_fields(context: LoadContext, suite_directory: str, is_magpie_layout: bool) -> dict[str, Any]:
    """Return the fields of `Case` that contain the instructions which the suite in `suite_directory` tests.

    With `is_magpie_layout`, a path that exists relative to the repository root takes precedence over a nearer one.
    """
    project = context.project
    config_file = join_path(suite_directory, "step-config.json")
    system_prompt_file = join_path(suite_directory, "system-prompt.md")
    if project.exists(config_file):
        document = Document(project, config_file)
        config = convert_config(document, StepConfigSpec)
        excerpts = _load_excerpts(context, document, config, is_magpie_layout)
        if config.skill:
            target = load_referenced_target(context, document, ("skill",), config.skill)
            skill_name = target.name if target.kind == "skill" else ""
            return {"excerpts": excerpts, "targets": (target,), "skill": skill_name}
    elif project.exists(system_prompt_file):
        excerpts = (extract_excerpt(system_prompt_file, context.target_loader.read_text(system_prompt_file)),)
    else:
        return {}
    skill_directory = context.target_loader.find_enclosing_skill_directory(excerpts[0].file)
    if skill_directory is None:
        return {"excerpts": excerpts}
    return {"excerpts": excerpts, "skill": project.get_basename(skill_directory)}


def _load_excerpts(
    context: LoadContext, document: Document, config: StepConfigSpec, is_magpie_layout: bool
) -> tuple[InstructionExcerpt, ...]:
    excerpts = []
    if config.skill_md:
        file = _resolve_config_path(document, ("skill_md",), config.skill_md, is_magpie_layout)
        excerpts += _load_sections(context, document, config, file)
    elif config.step_heading or config.also_include_headings or not config.skill:
        raise document.create_error("schema", (), '"skill_md" is missing')
    for index, declared_path in enumerate(config.also_include):
        file = _resolve_config_path(document, ("also_include", index), declared_path, is_magpie_layout)
        excerpts.append(extract_excerpt(file, context.target_loader.read_text(file), strip=True))
    return tuple(excerpts)


def _load_sections(
    context: LoadContext, document: Document, config: StepConfigSpec, file: str
) -> list[InstructionExcerpt]:
    """Return the sections of `file` that `config` names, in document order. Omit a section that another contains."""
    sections = [load_section_excerpt(context, document, ("step_heading",), file, config.step_heading)]
    for index, heading in enumerate(config.also_include_headings):
        sections.append(load_section_excerpt(context, document, ("also_include_headings", index), file, heading))
    sections.sort(key=lambda section: section.line_range.start)
    outer_sections = sections[:1]
    for section in sections[1:]:
        if section.line_range.start >= outer_sections[-1].line_range.stop:
            outer_sections.append(section)
    return outer_sections


def _resolve_config_path(document: Document, key_path: KeyPath, declared_path: str, is_magpie_layout: bool) -> str:
    project = document.project
    suite_directory = get_parent_path(document.file)
    path = None
    if is_magpie_layout:
        path = project.find_path(declared_path, _find_repository_root(project, suite_directory))
    path = path or project.find_path(declared_path, suite_directory)
    if not path:
        message = f"{format_value(declared_path)} is not found between this directory and the project root"
        raise document.create_error("missing-file", key_path, message, "Correct the path, or pass a wider --root")
    return path


def _find_repository_root(project: Project, directory: str) -> str:
    """Return the nearest ancestor of `directory` that contains `.git`, or else the root of `project`."""
    for ancestor in iter_ancestors(directory):
        if project.exists(join_path(ancestor, ".git")):
            return ancestor
    return ""
