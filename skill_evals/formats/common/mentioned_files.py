"""Delivery of the input files that a prompt mentions by path, whether or not its case declares them."""

import posixpath
import re

from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.checks.base import Predicate
from skill_evals.formats.common.input_files import map_input_to_workspace
from skill_evals.formats.common.suite_file import SuiteFile
from skill_evals.model.input_files import InputFiles
from skill_evals.project.files import EVAL_DIRECTORY_NAMES
from skill_evals.project.input_files import to_safe_workspace_path
from skill_evals.text.formatting import format_value
from skill_evals.text.paths import get_parent_path, is_within, join_path

_INPUT_DIRECTORY_NAMES = ("files", "fixtures", "inputs", "input")

_PATH_PATTERN = re.compile(r"(?<![\w/.:~}\\-])[\w./-]*[\w/]")
_EVAL_INPUT_PATH_PATTERN = re.compile(
    rf"(?:^|/)(?:{'|'.join(EVAL_DIRECTORY_NAMES)})/(?:{'|'.join(_INPUT_DIRECTORY_NAMES)})/"
)
_SAMPLE_PATH_PATTERN = re.compile(
    r"(?:^|/)(?:(?:test|sample)[-_]?)?(?:data|examples?|samples?|files|fixtures|inputs?)/"
)
_ANSWER_PATH_PATTERN = re.compile("expected|golden|solution|answer|output", re.I)

# Prompts that were written for another tool refer to the directories of that tool's sandbox.
_EXTERNAL_WORKSPACE_PATTERN = re.compile(r"(?<![\w/.:~}-])/workspace(?![\w-])")
_EXTERNAL_INPUT_PATH_PATTERN = re.compile(r"/workspace/inputs?(?:/|$)")


def attach_mentioned_files(suite_file: SuiteFile, case: Case) -> Case:
    """Return `case` with each input file that its messages mention added at the mentioned path.

    An absolute path in another tool's sandbox is rewritten to a path relative to the workspace. Raise InputError if a
    path certainly refers to an input file and that file does not exist.
    """
    messages = (case.prompt, *case.scenario.turns)
    added_files = InputFiles()
    path_replacements: dict[str, str] = {}
    for mention in _list_mentioned_paths(messages):
        destination = to_safe_workspace_path(mention.removeprefix("/workspace/").lstrip("/"))
        if not destination or destination == ".":
            continue
        files = _resolve_mention(suite_file, case, mention, destination)
        if files is None:
            continue
        added_files |= files
        if mention.startswith("/"):
            path_replacements[mention] = f"{destination}/" if mention.endswith("/") else destination
    if not added_files and not path_replacements:
        return case
    prompt, *turns = [_rewrite_paths(message, path_replacements) for message in messages]
    scenario = replace(case.scenario, turns=tuple(turns))
    return replace(case, prompt=prompt, scenario=scenario, files=added_files | case.files)


def _list_mentioned_paths(messages: tuple[str, ...]) -> list[str]:
    """Return the distinct tokens of `messages` that could be paths, in order of occurrence."""
    tokens = [*_PATH_PATTERN.findall(message) for message in messages]
    paths = [token for token in tokens if "/" in token or "." in token]
    return list(dict.fromkeys(paths))


def _rewrite_paths(message: str, path_replacements: dict[str, str]) -> str:
    message = _PATH_PATTERN.sub(lambda match: path_replacements.get(match[0], match[0]), message)
    # If the inputs were in /workspace, the remaining /workspace paths are outputs, which must move with them.
    if any(map(_EXTERNAL_WORKSPACE_PATTERN.match, path_replacements)):
        return _EXTERNAL_WORKSPACE_PATTERN.sub(".", message)
    return message


def _resolve_mention(suite_file: SuiteFile, case: Case, mention: str, destination: str) -> InputFiles | None:
    """Return the files to add so that `destination` exists, or None if `mention` does not refer to an input."""
    if _EXTERNAL_WORKSPACE_PATTERN.match(mention):
        return _resolve_external_workspace_path(suite_file, case, mention, destination)
    if not mention.startswith("/"):
        return _resolve_relative_path(suite_file, case, mention, destination)
    # An absolute path with a single component is a slash command or a route.
    if "/" not in destination or "output" in destination:
        return None
    return _map_declared_file(case, destination)


def _resolve_relative_path(suite_file: SuiteFile, case: Case, mention: str, destination: str) -> InputFiles | None:
    path = _find_in_input_directories(suite_file, case, destination) or _find_sample_file(suite_file, destination)
    if path is None and not _EVAL_INPUT_PATH_PATTERN.search(mention):
        return None
    # If a check reads the file, an input of the same name would be a sample of the expected answer.
    if _has_input_at(case, destination) or destination in _collect_checked_paths(case):
        return None
    if path is not None:
        return map_input_to_workspace(suite_file, path, destination)
    return _map_declared_file(case, destination) or _defer_to_setup(suite_file, case, mention)


def _find_in_input_directories(suite_file: SuiteFile, case: Case, relative_path: str) -> str | None:
    """Return the project path of `relative_path` if it is in an input directory next to `suite_file`."""
    project = suite_file.document.project
    directories = suite_file.list_input_directories(_INPUT_DIRECTORY_NAMES)
    if not directories:
        return None
    candidates = []
    resolved_path = project.find_path(relative_path, get_parent_path(suite_file.document.file))
    if resolved_path:
        candidates.append(resolved_path)
    # A case that declares files has omitted the others deliberately, unless the prompt has their full path.
    if not case.files:
        candidates += [join_path(directory, relative_path) for directory in directories]
    for path in candidates:
        if any(is_within(path, directory) for directory in directories) and project.exists(path):
            return path
    return None


def _find_sample_file(suite_file: SuiteFile, relative_path: str) -> str | None:
    """Return the project path of `relative_path` if it is a file in a sample directory that belongs to the suite."""
    if not _SAMPLE_PATH_PATTERN.search(relative_path):
        return None
    project = suite_file.document.project
    path = project.find_path(relative_path, get_parent_path(suite_file.document.file))
    if path is None or not is_within(path, suite_file.base_directory) or not project.is_file(path):
        return None
    if _ANSWER_PATH_PATTERN.search(relative_path) or suite_file.load_context.is_protected_path(path):
        return None
    return path


def _resolve_external_workspace_path(
    suite_file: SuiteFile, case: Case, mention: str, destination: str
) -> InputFiles | None:
    if _has_input_at(case, destination):
        return InputFiles()
    if _EXTERNAL_INPUT_PATH_PATTERN.match(mention):
        return _resolve_external_input_path(suite_file, case, mention, destination)
    if "output" in destination:
        return None
    return _map_declared_file(case, destination)


def _resolve_external_input_path(suite_file: SuiteFile, case: Case, mention: str, destination: str) -> InputFiles:
    """Return the files for `mention`, which is the input directory of another tool's sandbox or a path below it."""
    subpath = destination.partition("/")[2]
    files = _map_declared_file(case, destination) if subpath else _move_files(InputFiles.wrap(case.files), destination)
    if files:
        return files
    for directory in suite_file.list_input_directories(_INPUT_DIRECTORY_NAMES):
        path = join_path(directory, subpath).rstrip("/")
        if suite_file.document.project.exists(path):
            return map_input_to_workspace(suite_file, path, destination)
    return _defer_to_setup(suite_file, case, mention)


def _has_input_at(case: Case, destination: str) -> bool:
    return any(is_within(path, destination) for path in case.files)


def _map_declared_file(case: Case, destination: str) -> InputFiles | None:
    """Map to `destination` the input file of `case` with the same basename. Return None unless exactly one has it."""
    basename = posixpath.basename(destination)
    matching_paths = [path for path in case.files if posixpath.basename(path) == basename]
    if len(matching_paths) != 1:
        return None
    entry = InputFiles.wrap(case.files).get_target_entry(matching_paths[0])
    return None if entry.link_target else InputFiles({destination: entry})


def _move_files(files: InputFiles, directory: str) -> InputFiles:
    """Return `files` with their common parent directory replaced by `directory`."""
    if not files:
        return InputFiles()
    common_parent = posixpath.commonpath([get_parent_path(path) for path in files])
    return files.map_paths(lambda path: join_path(directory, path.removeprefix(f"{common_parent}/")))


def _defer_to_setup(suite_file: SuiteFile, case: Case, mention: str) -> InputFiles:
    """Return no files if the setup commands or commits of `case` could create `mention`. Otherwise raise InputError."""
    if case.scenario.setup or case.scenario.git:
        return InputFiles()
    message = f"the prompt mentions {format_value(mention)}, which is not among the input files"
    fix = 'Add the file, and list it in "files"'
    raise suite_file.document.create_error("missing-file", case.origin.key_path, message, fix)


def _collect_checked_paths(case: Case) -> set[str | None]:
    """Return the workspace paths in the `path` and `file` operands of the checks of `case`."""
    paths = set()
    for check in case.checks:
        if not isinstance(check, Predicate):
            continue
        spec = check.spec
        for key in ("path", "file"):
            path = spec.get(key)
            if path and isinstance(path, str):  # A plugin's operand of this name can have any type.
                paths.add(to_safe_workspace_path(path))
    return paths
