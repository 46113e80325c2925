"""Discovery and loading of the instructions under test: skill directories and rules files."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from skill_evals.errors import InputError, UsageError
from skill_evals.model.targets import InstructionExcerpt, LinkedFile, Target, TargetPart
from skill_evals.project.exclusions import find_excluded_directories
from skill_evals.project.files import EVAL_DIRECTORY_NAMES, SKILL_FILENAME, Project
from skill_evals.project.ignored_paths import IgnoredPathIndex
from skill_evals.project.input_files import PrivacyFilter, read_directory_files
from skill_evals.project.skill_files import SkillFileFilter
from skill_evals.text import markdown
from skill_evals.text.formatting import find_closest_match, format_value, normalize_unicode
from skill_evals.text.paths import get_parent_path, is_within, iter_ancestors, join_path
lazy from skill_evals.project.yaml_parser import parse_yaml

RULES_FILE_PATHS = ("CLAUDE.md", "AGENTS.md", "GEMINI.md", ".claude/CLAUDE.md")

_EVAL_INPUT_DIRECTORY_NAMES = EVAL_DIRECTORY_NAMES | {"fixtures"}
_PRIVATE_DIRECTORY_NAMES = EVAL_DIRECTORY_NAMES | {".git"}
_SAFE_SKILL_NAME_PATTERN = re.compile(r"\w[\w .-]*")


class TargetLoader:
    """Finds the skills and rules of `project`, and reads each of them once.

    A file for which `is_protected_path` returns True is never part of a target. `load_target(path)`,
    `list_child_skills(directory)` and `read_text(path)` are cached. A target's `path` is a skill directory, its
    SKILL.md, a rules file or a directory of rules files.
    """

    def __init__(self, project: Project, is_protected_path: Callable[[Project, str], bool]) -> None:
        self._project = project
        self._is_protected_path = is_protected_path
        self._privacy_filter = PrivacyFilter(project, partial(is_protected_path, project))
        self._ignored_path_index = IgnoredPathIndex(project)
        self.read_text = cache(project.read_text)
        self.load_target = cache(self._load_target)
        self.list_child_skills = cache(self._list_child_skills)
        self._read_bytes = cache(project.read_bytes)
        self._load_skill_file = cache(self.load_skill_without_references)

    @cached_property
    def all_skills(self) -> tuple[Target, ...]:
        """The skills of `list_skill_directories` for the entire project, without their reference files."""
        return self._load_skill_files(self.list_skill_directories(""))

    def is_skill_directory(self, directory: str) -> bool:
        return self._project.exists(join_path(directory, SKILL_FILENAME))

    def find_enclosing_skill_directory(self, file: str) -> str | None:
        """Return the innermost skill directory that contains `file`, or None."""
        for directory in iter_ancestors(get_parent_path(file)):
            if self.is_skill_directory(directory):
                return directory
        return None

    def find_rules_file(self, directory: str) -> str | None:
        """Return the first of `RULES_FILE_PATHS` that exists in `directory`, or None."""
        for relative_path in RULES_FILE_PATHS:
            path = join_path(directory, relative_path)
            if self._project.exists(path):
                return path
        return None

    def find_skill_by_name(self, name: str, reference_path: str) -> str | None:
        """Return the directory of the skill `name` that is closest to `reference_path`, or None.

        `PLUGIN:NAME` is equivalent to `NAME`.
        """
        directories = self._directories_by_skill_name.get(_normalize_skill_name(name), [])
        if not directories:
            return None
        if len(directories) == 1:
            return directories[0]
        included_directories = {skill.path for skill in self.all_skills}

        def rank_directory(directory: str) -> tuple[int, bool]:
            common_path = posixpath.commonpath([directory, reference_path])
            return len(common_path), directory in included_directories

        return max(directories, key=rank_directory)

    def list_skill_directories(self, search_root: str) -> list[str]:
        """Return the skill directories within `search_root`, except copies, test data and inputs of evals."""
        candidates = [directory for directory in self._skill_directories if is_within(directory, search_root)]
        excluded_directories = find_excluded_directories(self._project, candidates, search_root)
        directories = []
        for directory in candidates:
            parent_names = directory[len(search_root) :].split("/")[:-1]
            if directory not in excluded_directories and _EVAL_INPUT_DIRECTORY_NAMES.isdisjoint(parent_names):
                directories.append(directory)
        return directories

    def resolve_reference(self, file: str, reference: str) -> str | None:
        """Return the file that `file` imports or links to as `reference`, or None if it is missing or private."""
        path = posixpath.normpath(join_path(get_parent_path(file), reference))
        parent_names = path.split("/")[:-1]
        if path.startswith("../") or "\0" in path or not _PRIVATE_DIRECTORY_NAMES.isdisjoint(parent_names):
            return None
        if not self._project.is_file(path) or self._privacy_filter.is_private(path):
            return None
        return path

    def load_skill_without_references(self, directory: str, filename: str = SKILL_FILENAME) -> Target:
        """Return the skill that `filename` in `directory` defines, without reading any other file."""
        file = join_path(directory, filename)
        text = self.read_text(file)
        metadata = _read_skill_metadata(text, file)
        name = str(metadata.get("name") or "").strip()
        if not _SAFE_SKILL_NAME_PATTERN.fullmatch(name):
            name = self._project.get_basename(directory)
        description = _build_listed_description(metadata)
        is_model_invocable = str(metadata.get("disable-model-invocation")).strip().lower() != "true"
        return Target("skill", name, directory, file, text, description, is_model_invocable=is_model_invocable)

    def load_explicit_target(self, path: str) -> Target:
        """Return the target at the file system path `path`. Raise UsageError if it does not exist.

        The user may name a target outside the project. Nothing outside the target's directory is then read.
        """
        if not Path(path).exists():
            raise UsageError(f"{path}: no such file or directory")
        project_path = self._project.to_relative_path(path)
        if self._project.contains_path(project_path):
            return self.load_target(project_path)
        real_path = Path(path).resolve()
        if real_path.is_dir():
            target_root, target_path = real_path, ""
        else:
            target_root, target_path = real_path.parent, real_path.name
        target = TargetLoader(Project(target_root), self._is_protected_path).load_target(target_path)
        prefix = self._project.to_relative_path(target_root)
        return replace(target, path=join_path(prefix, target.path).rstrip("/"), file=join_path(prefix, target.file))

    @cached_property
    def _skill_directories(self) -> list[str]:
        return [listing.path for listing in self._project.walk("") if SKILL_FILENAME in listing.files]

    @cached_property
    def _directories_by_skill_name(self) -> dict[str, list[str]]:
        directories_by_name: dict[str, list[str]] = {}
        for directory in self._skill_directories:
            names = {self._project.get_basename(directory)}
            with suppress(InputError):  # A case that needs this skill reports the error.
                names.add(self._load_skill_file(directory).name)
            for name in set(map(_normalize_skill_name, names)):
                directories_by_name.setdefault(name, []).append(directory)
        return directories_by_name

    def _list_child_skills(self, directory: str) -> tuple[Target, ...]:
        names = sorted(self._project.list_directory(directory).directories)
        children = [join_path(directory, name) for name in names]
        return self._load_skill_files(filter(self.is_skill_directory, children))

    def _load_skill_files(self, directories: Iterable[str]) -> tuple[Target, ...]:
        skills = []
        for directory in directories:
            try:
                skills.append(self._load_skill_file(directory))
            except InputError as error:  # An error in one skill must not prevent the cases of another from running.
                self._project.load_problems.append(error.problem)
        return tuple(skills)

    def _load_target(self, path: str) -> Target:
        if self._project.get_basename(path) == SKILL_FILENAME:
            return self.load_target(get_parent_path(path))
        if self._project.is_directory(path) and self.is_skill_directory(path):
            return self._load_skill(path)
        return self._load_rules(path)

    def _load_skill(self, directory: str) -> Target:
        skill = self._load_skill_file(directory)
        file_filter = self._create_file_filter(skill)
        references = read_directory_files(self._project, directory, file_filter.is_installed, include_all=True)
        references.pop(SKILL_FILENAME, None)
        if self._project.work_tree is not self._project:
            # No commit has the ignored files. Without them, a comparison with a git ref would measure their absence.
            references = self._work_tree_loader._read_ignored_files(skill) | references
        skill = replace(skill, references=references)
        return replace(skill, linked_files=tuple(self._iter_linked_files(skill)))

    @cached_property
    def _work_tree_loader(self) -> TargetLoader:
        return TargetLoader(self._project.work_tree, self._is_protected_path)

    def _create_file_filter(self, skill: Target) -> SkillFileFilter:
        return SkillFileFilter(self._project, skill.path, skill.text, self._privacy_filter, self._ignored_path_index)

    def _read_ignored_files(self, skill: Target) -> dict[str, bytes]:
        """Return the git-ignored files in the directory of `skill` that its text mentions."""
        if not self._project.is_directory(skill.path):
            return {}
        file_filter = self._create_file_filter(skill)

        def is_included(path: str) -> bool:
            return (self._project.is_directory(path) or file_filter.is_ignored(path)) and file_filter.is_installed(path)

        return read_directory_files(self._project, skill.path, is_included, include_all=True)

    def _iter_linked_files(self, skill: Target) -> Iterator[LinkedFile]:
        """Yield the files outside the directory of `skill` that its Markdown files link to."""
        real_directory = self._project.resolve_links(skill.path)
        texts = {SKILL_FILENAME: skill.text}
        for name, content in skill.references.items():
            if name.endswith(".md") and b"../" in content:
                texts[name] = content.decode(errors="replace")
        for name, text in texts.items():
            links = [link for _, link in markdown.iter_relative_links(text) if "../" in link]
            for link in dict.fromkeys(links):
                # For a skill behind a symbolic link, `link` can be relative to either of its two locations.
                path = self.resolve_reference(join_path(skill.path, name), link)
                path = path or self.resolve_reference(join_path(real_directory, name), link)
                if path and not is_within(path, skill.path) and not is_within(path, real_directory):
                    yield LinkedFile(name, link, path, self._read_bytes(path))

    def _load_rules(self, path: str) -> Target:
        """Return the rules file or directory `path` as one target, with the files that it imports and links to."""
        files = self._list_rules_files(path) if self._project.is_directory(path) else [path]
        texts = self._read_with_imports(files)
        combined_text, parts = _join_rules(texts)
        base_directory = get_parent_path(files[0])
        references = {}
        for file, text in texts.items():
            for _, link in markdown.iter_relative_links(text):
                linked_path = self.resolve_reference(file, link)
                if linked_path and linked_path not in texts:
                    references[linked_path.removeprefix(f"{base_directory}/")] = self._project.read_bytes(linked_path)
        name = self._project.get_basename(path)
        return Target("rules", name, path, files[0], combined_text, references=references, parts=parts)

    def _list_rules_files(self, directory: str) -> list[str]:
        files = []
        for listing in self._project.walk(directory, skipped_names=EVAL_DIRECTORY_NAMES):
            for name in sorted(listing.files):
                if not name.endswith(".md"):
                    continue
                file = join_path(listing.path, name)
                # A link to a file outside the root stays in the list, so that reading it reports the error.
                if not self._project.contains_path(file) or not self._privacy_filter.is_private(file):
                    files.append(file)
        if not files:
            raise InputError("no-target", directory or ".", "contains neither a SKILL.md nor Markdown rules")
        return files

    def _read_with_imports(self, files: list[str]) -> dict[str, str]:
        """Return the text of `files` and of all that they import, by path and in breadth-first order."""
        texts = {}
        queue = list(files)
        for file in queue:  # The queue grows during the iteration.
            texts[file] = self._project.read_text(file)
            for reference in markdown.iter_import_paths(texts[file]):
                imported_file = self.resolve_reference(file, reference)
                if imported_file and imported_file not in queue:
                    queue.append(imported_file)
        return texts


def extract_excerpt(file: str, text: str, heading: str | None = None, *, strip: bool = False) -> InstructionExcerpt:
    """Return the section `heading` of `text`, which is the content of `file`, with its subsections.

    Without `heading`, return all of `text`, and with `strip` remove its surrounding whitespace. Raise InputError if
    `text` has no such heading.
    """
    if heading is None:
        line_count = text.count("\n") + 1
        if not strip:
            return InstructionExcerpt(file, None, text, range(line_count))
        leading_whitespace = text[: len(text) - len(text.lstrip())]
        return InstructionExcerpt(file, None, text.strip(), range(leading_whitespace.count("\n"), line_count))
    section = markdown.find_section(text, heading)
    if section is not None:
        line_range = section.subtree_line_range
        return InstructionExcerpt(file, heading, markdown.extract_lines(text, line_range).rstrip(), line_range)
    headings = [section.heading for section in markdown.parse_sections(text)]
    closest_heading = find_closest_match(heading, headings, cutoff=0.3)
    fix = "Specify a heading line, including its # characters"
    if closest_heading:
        fix = f"The nearest is {format_value(closest_heading)}"
    raise InputError("missing-heading", file, f"has no heading {format_value(heading)}", fix)


def iter_referenced_paths(text: str) -> Iterator[str]:
    """Yield the paths that the Markdown `text` imports, and then the relative paths that it links to."""
    yield from markdown.iter_import_paths(text)
    for _, link in markdown.iter_relative_links(text):
        yield link


def read_front_matter(text: str, file: str) -> dict[str, object]:
    """Return the front matter of `text`, which is the content of `file`. Raise InputError if it is invalid YAML."""
    front_matter, _ = markdown.split_front_matter(text)
    # The newline replaces the opening `---`, so that an error has the correct line number.
    data, _ = parse_yaml(f"\n{front_matter or ''}", file)
    return data if isinstance(data, dict) else {}


def _read_skill_metadata(text: str, file: str) -> dict[str, object]:
    try:
        return read_front_matter(text, file)
    except InputError:  # Agents accept a description with an unquoted colon, which YAML forbids.
        front_matter, _ = markdown.split_front_matter(text)
        return dict(re.findall(r"^([\w-]+):[ \t]*(.*)", front_matter or "", re.MULTILINE))


def _build_listed_description(metadata: dict[str, object]) -> str:
    """Return `description` and `when_to_use` of `metadata` on one line, joined as in claude's list of skills."""
    texts = []
    for key in ("description", "when_to_use"):
        value = metadata.get(key) or ""
        text = ", ".join(map(str, value)) if key == "when_to_use" and isinstance(value, list) else str(value)
        texts.append(" ".join(text.split()))
    return " - ".join(filter(None, texts))


def _normalize_skill_name(name: str) -> str:
    unqualified_name = normalize_unicode(name).rpartition(":")[2]
    return unqualified_name.strip().casefold().replace("_", "-").replace(" ", "-")


def _join_rules(texts: dict[str, str]) -> tuple[str, tuple[TargetPart, ...]]:
    """Return `texts` joined by blank lines, and the position of each file. Only the first keeps its front matter."""
    bodies = []
    parts: list[TargetPart] = []
    start_line = 0
    for file, text in texts.items():
        body = markdown.split_front_matter(text)[1] if parts else text
        skipped_line_count = text.count("\n") - body.count("\n")
        bodies.append(body)
        parts.append(TargetPart(file, start_line, skipped_line_count))
        start_line += body.count("\n") + 2
    return "\n\n".join(bodies), tuple(parts)
