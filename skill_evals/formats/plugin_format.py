"""The wrapper that turns a defect in a plugin's format into an error that names the file and the distribution."""

import math
import posixpath
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args, get_origin, override

from msgspec.structs import fields, replace

from skill_evals.case import Case
from skill_evals.checks.base import Predicate, TurnPredicate
from skill_evals.checks.registry import find_predicate_type
from skill_evals.errors import InputError, UsageError
from skill_evals.formats.base import FileFormat, LoadContext
from skill_evals.formats.unsupported_suites import NOT_LOADED_RULE
from skill_evals.model.input_files import InputFiles
from skill_evals.project.documents import Document
from skill_evals.project.files import DirectoryListing, Project
from skill_evals.text.formatting import format_exception
from skill_evals.text.paths import join_path

_CASE_FIELDS = fields(Case)


class _InvalidResultError(Exception):
    """A plugin's method returned a value that the interface does not allow."""

    def __init__(self, expected: str, actual: object) -> None:
        super().__init__(f"expected {expected}, got {reprlib.repr(actual)}")


class PluginFileFormat(FileFormat):
    """The format `plugin`, from the entry point `name` of the distribution `provider`.

    Each method validates the plugin's result. It raises UsageError for an invalid result or an unexpected exception,
    because continuing could omit cases or expose expectations to the agent.
    """

    def __init__(self, plugin: FileFormat, name: str, provider: str | None) -> None:
        if not isinstance(plugin.kind, str):
            raise TypeError(f"expected `kind` to be a str, got {plugin.kind!r}")
        self.kind = plugin.kind or name
        self._plugin = plugin
        self._description = f"format `{name}` from {provider}"

    @override
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        with self._convert_errors("matches_filename", join_path(listing.path, filename)):
            is_match = self._plugin.matches_filename(listing, filename)
            if not isinstance(is_match, bool):
                raise _InvalidResultError("a bool", is_match)
            return is_match

    @override
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        with self._convert_errors("open_document", path, allow_input_error=True):
            document = self._plugin.open_document(project, path, is_explicit=is_explicit)
            if document is None:
                return None
            if not isinstance(document, Document):
                raise _InvalidResultError("a Document or None", document)
            if document.file != path:
                raise _InvalidResultError(f"`Document.file` to be {path!r}", document.file)
            return document

    @override
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        with self._convert_errors("load_cases", document.file, allow_input_error=True):
            cases = _collect_items(self._plugin.load_cases(context, document), Case)
            _validate_cases(cases, document.file)
            _install_check_guards(cases)
        if not cases:
            message = f"not loaded: {self._description} found no cases in it"
            document.report_problem(NOT_LOADED_RULE, (), message, "Add a case, or remove the file")
        return [replace(case, kind=self.kind) for case in cases]

    @override
    def list_protected_paths(self, document: Document) -> Iterable[str]:
        with self._convert_errors("list_protected_paths", document.file):
            paths = _collect_items(self._plugin.list_protected_paths(document), str)
            return [_normalize_protected_path(document.project, path) for path in paths]

    @contextmanager
    def _convert_errors(self, method_name: str, path: str, *, allow_input_error: bool = False) -> Iterator[None]:
        prefix = f"{path}: {self._description} failed in {method_name}()"
        try:
            yield
        except _InvalidResultError as error:
            raise UsageError(f"{prefix}: {error}") from None
        except (Exception, SystemExit) as error:  # Third-party code can raise anything.
            if allow_input_error and isinstance(error, InputError):
                raise
            raise UsageError(f"{prefix}: {format_exception(error)}") from error


def _collect_items[T](result: object, item_type: type[T]) -> list[T]:
    """Return the items of the iterable `result`, each of which must be an `item_type`."""
    expected = f"an iterable of {item_type.__name__}"
    if not isinstance(result, Iterable) or isinstance(result, str | bytes | Mapping):
        raise _InvalidResultError(expected, result)
    items = list(result)
    for item in items:
        if not isinstance(item, item_type):
            raise _InvalidResultError(f"each item to be a {item_type.__name__}", item)
    return items


def _validate_cases(cases: list[Case], file: str) -> None:
    """Validate the field types of `cases`, which a struct's constructor does not do, their ranges and ids."""
    case_ids = set()
    for case in cases:
        for field in _CASE_FIELDS:
            value = getattr(case, field.name)
            if not _matches_annotation(value, field.type):
                type_name = field.type.__name__ if isinstance(field.type, type) else field.type
                raise _InvalidResultError(f"`Case.{field.name}` to be of type {type_name}", value)
        _validate_ranges(case)
        if not case.prompt.strip() and case.fault is None:
            raise _InvalidResultError("`Case.prompt` not to be blank", case.prompt)
        # Cases are deduplicated and stored by id, so a collision would drop one of them.
        if not case.id.startswith(f"{file}/"):
            raise _InvalidResultError(f"`Case.id` to start with '{file}/'", case.id)
        if case.id in case_ids:
            raise _InvalidResultError("`Case.id` to be unique", case.id.removeprefix(f"{file}/"))
        case_ids.add(case.id)


def _validate_ranges(case: Case) -> None:
    """Validate the `repeat` and `timeout` of `case`, and the `turn` of each of its checks."""
    if case.repeat is not None and case.repeat < 1:
        raise _InvalidResultError("`Case.repeat` to be at least 1", case.repeat)
    if case.timeout is not None and not 0 < case.timeout < math.inf:
        raise _InvalidResultError("`Case.timeout` to be positive and finite", case.timeout)
    turn_count = len(case.scenario.turns) + 1
    for check in case.checks:
        turn = check.turn if isinstance(check, TurnPredicate) else check.get_requirements().turn
        if turn is None:
            continue
        # If the operand has an origin, the loader reports a turn beyond the conversation at its line in the file.
        has_origin = isinstance(check, TurnPredicate) and bool(check.origin.file)
        if turn < 1 or (turn > turn_count and not has_origin):
            raise _InvalidResultError(
                f"`turn` of check `{check.name}` in {case.name} to be from 1 to {turn_count}", turn
            )


def _install_check_guards(cases: list[Case]) -> None:
    """Look up the type of each predicate in `cases`, because a plugin's class is guarded only after its lookup."""
    for case in cases:
        for check in case.checks:
            if isinstance(check, Predicate) and hasattr(check, "type"):
                find_predicate_type(check.type)


def _matches_annotation(value: object, annotation: Any) -> bool:
    """Return whether `value` matches `annotation`: a class, a union, `tuple[X, ...]` or `Mapping[K, V]`."""
    container_type = get_origin(annotation)
    if container_type is tuple:
        item_type, _ = get_args(annotation)
        return isinstance(value, tuple) and all(isinstance(item, item_type) for item in value)
    if container_type is Mapping:
        if isinstance(value, InputFiles):  # Iterating over its values would read every file.
            return True
        key_type, member_type = get_args(annotation)
        if not isinstance(value, Mapping):
            return False
        return all(isinstance(key, key_type) and isinstance(member, member_type) for key, member in value.items())
    is_int_for_float = isinstance(value, int) and float in get_args(annotation)
    return is_int_for_float or isinstance(value, annotation)


def _normalize_protected_path(project: Project, path: str) -> str:
    """Return `path` in the form in which project paths are compared, since any other form would protect nothing."""
    normalized_path = posixpath.normpath(path)
    if posixpath.isabs(normalized_path) or normalized_path.partition("/")[0] in (".", "..") or "\0" in path:
        raise _InvalidResultError("a relative path below the project root", path)
    if not project.exists(normalized_path):
        raise _InvalidResultError("an existing path relative to the project root", path)
    return normalized_path
