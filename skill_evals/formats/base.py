"""The interfaces that a format implements, and the state that all formats share during one load."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from skill_evals.case import Case
from skill_evals.errors import InputError
from skill_evals.model.targets import Target
from skill_evals.project.documents import Document
from skill_evals.project.files import DirectoryListing, Project
from skill_evals.project.input_files import InputFileCache
from skill_evals.project.targets import TargetLoader


class LoadContext:
    """The state that all formats share during one load. skill-eval creates it and passes it to `load_cases`.

    A format that calls `build_cases` only passes the context on. Otherwise, read files through `project` or
    `input_file_cache`, which stay inside the project root and also work at a git ref, and load a skill or a rules
    file with `target_loader.load_target(path)`, which leaves out the files that an agent must not see.
    """

    def __init__(
        self,
        project: Project,
        target_loader: TargetLoader,
        fallback_target: Target | None = None,
        *,
        is_claimed_by_format: Callable[[str], bool],
        is_protected_path: Callable[[str], bool],
    ) -> None:
        self.project = project
        self.target_loader = target_loader
        self.fallback_target = fallback_target
        """The target that `--target` names, for suite files that have no skill of their own."""
        self.is_claimed_by_format = is_claimed_by_format
        """Returns whether a path is part of a suite in any format."""
        self.is_protected_path = is_protected_path
        """Returns whether a path is part of a suite in any format, or looks like a suite in an unsupported one."""
        self.input_file_cache = InputFileCache(project)
        self.consumed_paths: set[str] = set()
        """The files and directories that a format read as part of a suite. They get no "not loaded" warning."""
        self._cached_results: dict[Hashable, Any] = {}

    def call_cached[T](self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Return `function(self, *arguments)`, which is called once in each load.

        An InputError is cached too and raised on every call, since each case that depends on the result reports it.
        """
        key = (function, *arguments)
        if key not in self._cached_results:
            try:
                self._cached_results[key] = function(self, *arguments)
            except InputError as error:
                self._cached_results[key] = error
        result: T = self._cached_results[key]
        if isinstance(result, InputError):
            raise result.with_traceback(None)
        return result


class FileFormat(ABC):
    """A format in which one file contains a suite of cases.

    To add a format, implement `matches_filename`, `open_document` and `load_cases`, and declare the subclass, or an
    instance of it, as an entry point in the group `skill_evals.formats`. A subclass is instantiated without arguments.

        class QuizFormat(FileFormat):
            def matches_filename(self, listing, filename):
                return filename.endswith(".quiz.yaml")

            def open_document(self, project, path, *, is_explicit):
                return Document(project, path)

            def load_cases(self, context, document):
                questions = document.convert_value(document.data, (), list[Question])
                entries = [{"prompt": item.text, "expected": {"answer": item.answer}} for item in questions]
                return build_cases(context, document, entries)

    A plugin is offered only files that no built-in format claims, and never SKILL.md or the files of a case directory.
    Plugins are tried in the order of their entry point names. A file that a plugin claims, and the paths from
    `list_protected_paths`, are hidden in the sandbox and are never installed with a skill.

    All paths are project paths: POSIX, and relative to the project root. Read them through `Project`, not with `open`,
    because the project can be a git ref. A method can be called several times for one file, including a file that the
    run does not select. Report an invalid file by raising InputError from `open_document` or `load_cases`. Any other
    exception, or a return value of the wrong type, stops the command with an error that names the distribution.
    """

    kind: str = ""
    """The `kind` of the format's cases. For a plugin, the default is the name of its entry point."""

    @abstractmethod
    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        """Return whether `filename`, in the directory `listing`, could be of this format.

        This is called for nearly every file of the project, so it must not read files or import a parser.
        """

    @abstractmethod
    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document | None:
        """Claim the file `path` by returning its document, or return None if its content is not of this format.

        Raise InputError if the file is certainly of this format but cannot be parsed. That claims it too, and it is
        reported as one case with the status ERROR.

        `is_explicit` is true if the user named the file, which can justify an error in place of None. Do not make a
        valid file depend on it: protected paths are listed with `is_explicit=False`.
        """

    @abstractmethod
    def load_cases(self, context: LoadContext, document: Document) -> Iterable[Case]:
        """Return the cases in `document`. Raise InputError for an error that affects the entire file.

        `build_cases` creates them from mappings with the keys of `cases.yaml`. A `Case` that you construct yourself
        needs a unique `id` of the form `FILE/NAME` and `suite=FILE`, where `FILE` is `document.file`, and an `origin`
        from `document.get_origin`. Return an invalid case with its `fault` set, so that the other cases still run.
        """

    def list_protected_paths(self, document: Document) -> Iterable[str]:
        """Return the other files and directories that contain the expectations of `document`. The default is none.

        `project.find_path` resolves a path that the document gives. Skip what is invalid or missing, and leave it to
        `load_cases` to report: any exception stops the command, because the paths to hide would be unknown.
        """
        return ()


class DirectoryFormat(ABC):
    """A format in which one directory is one case, and all of its content belongs to that case.

    This interface is internal. Plugins cannot add a directory format.
    """

    protected_directory_names: tuple[str, ...] = ()
    """The names of directories outside the case directories that also contain expectations."""

    @abstractmethod
    def matches_directory(self, project: Project, listing: DirectoryListing) -> bool:
        """Return whether the directory `listing` is a case of this format."""

    @abstractmethod
    def load_cases(self, context: LoadContext, listing: DirectoryListing) -> Iterable[Case]:
        """Return the case in the directory `listing`, with its `fault` set if it is invalid."""
