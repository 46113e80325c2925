"""Change detection for `--watch`: which files were saved, and which cases they affect."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
lazy import watchfiles

from skill_evals.case import Case
from skill_evals.errors import UsageError
from skill_evals.pipeline.selection import SelectionResult, get_case_signature, select_cases
from skill_evals.pipeline.settings import Selection
from skill_evals.project.own_output import is_redirected_output
from skill_evals.text.paths import get_parent_path, is_within

STATUS_PREFIX = "Watching. In all: "
"""Starts the line that follows each run. It identifies a file that receives the output through a pipe."""

_LOG_TAIL_BYTES = 1 << 16
_DEBOUNCE_MILLISECONDS = 25
"""An editor saves a file with several writes, which belong in one batch."""
_IDLE_TIMEOUT_MILLISECONDS = 50


class FileWatcher:
    """An iterable of the sets of paths that change in a directory tree after the watcher is created."""

    def __init__(self, directory: str, ignored_paths: Iterable[str], external_paths: Iterable[str] = ()) -> None:
        """Start to watch `directory` and `external_paths`. Raise UsageError if the operating system refuses.

        `ignored_paths` are the files and directories that the run itself writes.
        """
        self.unreadable_directories: list[str] = []
        """The directories that are not watched, because they cannot be read."""
        self._directory = directory
        self._default_filter = watchfiles.DefaultFilter()
        real_paths = [Path(path).resolve() for path in ignored_paths]
        # An output directory that contains the project must not hide every save.
        self._ignored_paths = [path for path in real_paths if not Path(directory).is_relative_to(path)]
        roots = [directory, *external_paths]
        try:
            try:
                self._change_batches = self._start_watching(roots, ignore_permission_denied=False)
            except PermissionError:
                self.unreadable_directories = _find_unreadable_directories(roots)
                # A recursive watch ends at the first unreadable directory, so the others need watches of their own.
                roots += _list_sibling_subtrees(directory, self.unreadable_directories)
                self._change_batches = self._start_watching(roots, ignore_permission_denied=True)
        except OSError as error:
            raise UsageError(
                f"cannot watch {directory}: {error}. Pass a smaller --root, or set WATCHFILES_FORCE_POLLING=1"
            ) from None

    def __iter__(self) -> Iterator[set[str]]:
        for batch in self._change_batches:
            changed_paths = {path for _, path in batch}
            saved_paths = {path for path in changed_paths if not _is_own_log(path)}
            if saved_paths:
                yield saved_paths

    def close(self) -> None:
        """Stop watching."""
        self._change_batches.close()

    def _start_watching(
        self, paths: Sequence[str], *, ignore_permission_denied: bool
    ) -> Generator[set[tuple[watchfiles.Change, str]]]:
        change_batches = watchfiles.watch(
            *paths,
            watch_filter=self._should_report,
            step=_DEBOUNCE_MILLISECONDS,
            rust_timeout=_IDLE_TIMEOUT_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=ignore_permission_denied,
        )
        next(change_batches)  # The generator starts to watch only when it is first advanced.
        return change_batches

    def _should_report(self, change: watchfiles.Change, path: str) -> bool:
        # The filter gets a relative path, because the project may be inside a directory such as node_modules.
        if not self._default_filter(change, os.path.relpath(path, self._directory)):
            return False
        return not any(map(Path(path).is_relative_to, self._ignored_paths))


class CaseChangeDetector:
    """Detects the selected cases that have changed since they last ran."""

    def __init__(self, selection_result: SelectionResult, *, load_full_skills: bool) -> None:
        self.selection_result = selection_result
        self._load_full_skills = load_full_skills
        self._snapshots_by_id = _take_snapshots(selection_result.cases)

    def iter_changed_selections(self, saved_paths: Iterable[str]) -> Iterator[SelectionResult]:
        """Yield up to two selections of the cases that changed when `saved_paths` were saved.

        The first has the cases near those files, which load quickly. The second has any others, after a full reload.
        """
        nearby_case_paths = self._find_nearby_case_paths(saved_paths)
        if nearby_case_paths:
            root = self.selection_result.project.root
            target = self.selection_result.selection.target
            nearby_cases = self._select_cases(nearby_case_paths, Selection(root=root, target=target)).cases
            yield from self._iter_selection_if_changed(self._filter_watched_cases(nearby_cases))

        self.selection_result = self._reload_selection()
        cases = self.selection_result.cases
        self._snapshots_by_id = {case.id: self._snapshots_by_id.get(case.id) for case in cases}
        yield from self._iter_selection_if_changed(cases)

    def _find_nearby_case_paths(self, saved_paths: Iterable[str]) -> list[str]:
        """Return the absolute paths that define the selected cases which probably depend on `saved_paths`."""
        project = self.selection_result.project
        saved_files = [project.to_relative_path(path) for path in saved_paths]
        case_paths = set()
        for case in self.selection_result.cases:
            if any(_is_likely_dependency(file, case) for file in saved_files):
                case_paths.add(case.origin.file)
        return [project.to_absolute_path(path) for path in sorted(case_paths) if project.exists(path)]

    def _select_cases(self, paths: Sequence[str], selection: Selection) -> SelectionResult:
        return select_cases(paths, selection, allow_empty=True, load_full_skills=self._load_full_skills)

    def _filter_watched_cases(self, cases: Iterable[Case]) -> list[Case]:
        return [case for case in cases if case.id in self._snapshots_by_id]

    def _reload_selection(self) -> SelectionResult:
        paths = self.selection_result.paths
        selection = self.selection_result.selection
        if not selection.last_failed:
            return self._select_cases(paths, selection)
        # A case stays watched after it is fixed. Otherwise a later failure of it would not be reported.
        unfiltered_result = self._select_cases(paths, replace(selection, last_failed=False, shard=None))
        cases = self._filter_watched_cases(unfiltered_result.cases)
        return replace(unfiltered_result, selection=selection, unsharded_cases=cases, cases=cases)

    def _iter_selection_if_changed(self, cases: Sequence[Case]) -> Iterator[SelectionResult]:
        """Yield one selection of the `cases` that differ from their snapshots, if any do, and update the snapshots."""
        snapshots_by_id = _take_snapshots(cases)
        changed_cases = [case for case in cases if snapshots_by_id[case.id] != self._snapshots_by_id[case.id]]
        if changed_cases:
            self._snapshots_by_id |= snapshots_by_id
            yield replace(self.selection_result, unsharded_cases=changed_cases, cases=changed_cases, shard=None)


def _is_own_log(path: str) -> bool:
    """Return whether the file `path` receives this process's output, directly or through a pipe."""
    if is_redirected_output(path):
        return True
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - _LOG_TAIL_BYTES))
        return STATUS_PREFIX.encode() in file.read().rstrip().rpartition(b"\n")[2]
    return False


def _find_unreadable_directories(roots: Iterable[str]) -> list[str]:
    errors: list[OSError] = []
    for root in roots:
        for _ in os.walk(root, onerror=errors.append):
            pass
    return sorted(error.filename for error in errors if isinstance(error, PermissionError))


def _list_sibling_subtrees(root: str, unreadable_directories: Iterable[str]) -> list[str]:
    """Return the subdirectories of each directory in `root` that is an ancestor of one of `unreadable_directories`."""
    ancestors = {*Path(directory).parents for directory in unreadable_directories}
    subtrees = []
    for ancestor in sorted(ancestors):
        if ancestor.is_relative_to(root):
            subtrees += [str(child) for child in ancestor.iterdir() if os.path.isdir(child)]
    return subtrees


def _take_snapshots(cases: Iterable[Case]) -> dict[str, object]:
    """Return the signature and the load error of each of `cases`, by id."""
    return {case.id: (get_case_signature(case), case.fault) for case in cases}


def _is_likely_dependency(file: str, case: Case) -> bool:
    """Return whether `case` probably reads `file`. A false negative only delays the case until the full reload."""
    case_path = case.origin.file
    if is_within(file, case_path) or get_parent_path(file) == get_parent_path(case_path):
        return True
    if any(excerpt.file == file for excerpt in case.excerpts):
        return True
    return any(is_within(file, target.path) for target in case.targets)
