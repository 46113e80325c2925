"""The state and helpers that lint rules share: cases, project files, source locations and grading without an agent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Check
from skill_evals.checks.fields import FieldCheck
from skill_evals.checks.file_changes import FileContents, apply_file_changes
from skill_evals.errors import InputError
from skill_evals.formats.protected_paths import create_target_loader
from skill_evals.grading.trial import grade_trial
from skill_evals.lint.instructions import CaseInstructions, SearchableText
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.model.episodes import Capture, FakeTool
from skill_evals.model.evidence import SETUP_TURN, ConversationMessage, FileChange
from skill_evals.model.results import Status
from skill_evals.project.documents import Document
from skill_evals.project.files import SKILL_FILENAME, Project
from skill_evals.text.paths import get_parent_path, is_within, join_path

# The files that can represent a case directory in a problem's location, in order of preference.
_CASE_FILENAMES = ("expected.json", "assertions.json", "prompt.md")


class LintContext:
    """The `cases` that the project `paths` select, with cached views of them and factories for problems."""

    def __init__(self, project: Project, paths: Sequence[str], cases: Sequence[Case]) -> None:
        self.project = project
        self.paths = paths
        self.all_cases = cases
        # A draft is an unedited scaffold, so it has no expectations to lint.
        self.valid_cases = [case for case in cases if not case.fault and not is_draft_case(case)]
        self.targets = create_target_loader(project)
        self.get_document = cache(partial(Document, project))
        self._get_searchable_text = cache(SearchableText)

    def iter_case_checks(self) -> Iterator[tuple[Case, Check]]:
        """Yield every check of every valid case, paired with its case."""
        for case in self.valid_cases:
            for check in case.checks:
                yield case, check

    def get_instructions(self, case: Case) -> CaseInstructions:
        """Return the text that the agent of `case` can read."""
        return CaseInstructions(case, self._get_searchable_text)

    def get_suite_path(self, case: Case) -> str:
        """Return the file that defines `case`, or the parent directory if `case` is a case directory."""
        if case.origin.file in self._case_directories:
            return get_parent_path(case.origin.file)
        return case.origin.file

    @cached_property
    def cases_by_suite(self) -> dict[str, list[Case]]:
        """The valid cases, by suite path."""
        suites = defaultdict(list)
        for case in self.valid_cases:
            suites[self.get_suite_path(case)].append(case)
        return suites

    @cached_property
    def complete_suites(self) -> dict[str, list[Case]]:
        """The suites whose cases are all selected and valid. Only these support a conclusion about a full suite."""
        incomplete_paths = {self.get_suite_path(case) for case in self.all_cases if case.fault or is_draft_case(case)}
        suites = {}
        for suite_path, cases in self.cases_by_suite.items():
            if suite_path not in incomplete_paths and self.is_path_selected(suite_path):
                suites[suite_path] = cases
        return suites

    @cached_property
    def suite_directories(self) -> set[str]:
        """The directories that contain case directories."""
        return set(map(get_parent_path, self._case_directories))

    @cached_property
    def selected_skill_directories(self) -> set[str]:
        """The directories of the skills whose SKILL.md is within `paths`."""
        search_directories = {path if self.project.is_directory(path) else get_parent_path(path) for path in self.paths}
        skill_directories = set()
        for search_directory in search_directories:
            for skill_directory in self.targets.list_skill_directories(search_directory):
                if self.is_path_selected(join_path(skill_directory, SKILL_FILENAME)):
                    skill_directories.add(skill_directory)
        return skill_directories

    @cached_property
    def tested_skill_directories(self) -> set[str]:
        """The directories of the skills that the selected cases test."""
        return self.collect_skill_directories(self.all_cases)

    def collect_skill_directories(self, cases: Sequence[Case]) -> set[str]:
        """Return the real directories of the skills that `cases` test. A case with a load error counts by location."""
        paths: set[str] = set()
        for case in cases:
            paths.update(excerpt.file for excerpt in case.excerpts)
            paths.update(target.file for target in case.targets if target.kind == "skill")
            if case.fault:
                paths.add(join_path(case.origin.file, ""))

        skill_directories = set()
        for path in paths:
            # A link can be the skill's directory, or only the file, so both of its paths can be in a skill.
            for equivalent_path in (path, self.project.resolve_links(path)):
                skill_directory = self.targets.find_enclosing_skill_directory(equivalent_path)
                if skill_directory is not None:
                    skill_directories.add(self.project.resolve_links(skill_directory))
        return skill_directories

    def is_path_selected(self, path: str) -> bool:
        """Return whether `path` is within one of `paths`."""
        return any(is_within(path, selected_path) for selected_path in self.paths)

    def has_value_at(self, origin: SourceOrigin) -> bool:
        """Return whether the file of `origin` can be read and has a value at its key path."""
        try:
            value = self.get_document(origin.file).data
            for key in origin.key_path:
                value = value[key]
        except InputError, LookupError, TypeError:
            return False
        return True

    def create_warning(
        self, rule: str, location: SourceOrigin | Case, message: str, fix: str, case: Case | None = None
    ) -> Problem:
        """Return a warning of `rule` at `location`. If `location` is a case, it also serves as `case`."""
        if isinstance(location, Case):
            case = location
            location = self._get_case_origin(case)
        case_id = case.id if case else None
        return Problem(rule, location.file, self._get_line_number(location), message, fix, "warning", case_id)

    def create_error(
        self, rule: str, location: SourceOrigin | Case, message: str, fix: str, case: Case | None = None
    ) -> Problem:
        """Return an error of `rule` at `location`. The parameters are those of `create_warning`."""
        return replace(self.create_warning(rule, location, message, fix, case), severity="error")

    @cached_property
    def _case_directories(self) -> set[str]:
        case_paths = {case.origin.file for case in self.all_cases}
        return set(filter(self.project.is_directory, case_paths))

    def _get_line_number(self, origin: SourceOrigin) -> int:
        if not origin.key_path:
            return 1
        try:
            return self.get_document(origin.file).get_line_number(origin.key_path)
        except InputError:
            return 1

    def _get_case_origin(self, case: Case) -> SourceOrigin:
        """Return the location of `case`. For a case directory, use a file in it, which an editor can open."""
        for filename in _CASE_FILENAMES:
            path = join_path(case.origin.file, filename)
            if self.project.is_file(path):
                return SourceOrigin(path)
        return case.origin


def is_draft_case(case: Case) -> bool:
    """Return whether `case` still has the placeholder check of a scaffold."""
    return any(isinstance(check, FieldCheck) and check.is_placeholder for check in case.checks)


def grade_synthetic_reply(case: Case, reply: str, *checks: Check) -> Status:
    """Return the status that `checks` give an agent that sends `reply` in every turn of `case` and takes no action.

    This uses the real grader, but runs no agent or program.
    """
    steps = []
    for turn, user_message in enumerate(case.scenario.turns, 1):
        steps.append(ConversationMessage(reply, turn=turn))
        steps.append(ConversationMessage(user_message, "user", turn + 1))
    capture = Capture(
        reply,
        steps=tuple(steps),
        has_all_tool_calls=True,
        faked_tools=tuple(collect_fake_tools(case)),
        skills=(),
        is_traced=True,
        file_reads=(),
        faked_hosts=tuple(case.scenario.http),
        changes=tuple(_iter_committed_changes(case)),
        output_tokens=1,
        duration_seconds=0.001,
    )
    return grade_trial(replace(case, checks=checks), capture).status


def collect_fake_tools(case: Case) -> dict[str, FakeTool]:
    """Return the fake MCP tools of `case` by the name that checks use, `SERVER/TOOL`."""
    fake_tools = {}
    for server_name, tools in case.scenario.mcp.items():
        for tool_name, tool in tools.items():
            fake_tools[f"{server_name}/{tool_name}"] = tool
    return fake_tools


def compute_initial_files(case: Case) -> FileContents:
    """Return the files in the workspace of `case` before its `setup` runs."""
    return apply_file_changes(case.files, _iter_committed_changes(case))


def _iter_committed_changes(case: Case) -> Iterator[FileChange]:
    for commit in case.scenario.git or ():
        for path, text in commit.files.items():
            yield FileChange(path, "deleted" if text is None else "changed", text, turn=SETUP_TURN)
