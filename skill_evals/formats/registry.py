"""Selection of the format that reads a file or a directory, among the built-in formats and the plugins."""

from collections.abc import Iterable

from msgspec import Struct

from skill_evals.errors import InputError
from skill_evals.formats.base import DirectoryFormat, FileFormat
from skill_evals.formats.builtin_formats import BUILTIN_FILE_FORMATS, DIRECTORY_FORMATS
from skill_evals.formats.filenames import RESERVED_FILENAMES
from skill_evals.project.documents import Document
from skill_evals.project.files import SKILL_FILENAME, DirectoryListing, Project
from skill_evals.registry import Registry
from skill_evals.text.paths import join_path
lazy from skill_evals.formats.plugin_format import PluginFileFormat


class FileClaim(Struct, frozen=True):
    """The format that claims a file, with the file's document or the error that prevents opening it."""

    file_format: FileFormat
    result: Document | InputError


def _convert_plugin(name: str, plugin: object) -> FileFormat:
    if isinstance(plugin, type) and issubclass(plugin, FileFormat):
        plugin = plugin()
    if not isinstance(plugin, FileFormat):
        raise TypeError(f"expected a FileFormat subclass or instance, got {plugin!r}")
    return PluginFileFormat(plugin, name, FILE_FORMAT_REGISTRY.get_provider(name))


FILE_FORMAT_REGISTRY: Registry[FileFormat] = Registry(
    "skill_evals.formats",
    frozendict({file_format.kind: file_format for file_format in BUILTIN_FILE_FORMATS}),
    _convert_plugin,
)


def detect_directory_format(project: Project, listing: DirectoryListing) -> DirectoryFormat | None:
    """Return the format in which the directory `listing` is one case, or None."""
    for directory_format in DIRECTORY_FORMATS:
        if directory_format.matches_directory(project, listing):
            return directory_format
    return None


def list_builtin_candidates(listing: DirectoryListing, filename: str) -> list[FileFormat]:
    """Return the built-in formats that match `filename` in the directory `listing`."""
    return [file_format for file_format in BUILTIN_FILE_FORMATS if file_format.matches_filename(listing, filename)]


def list_plugin_candidates(listing: DirectoryListing, filename: str) -> list[FileFormat]:
    """Return the plugin formats that match `filename` in the directory `listing`.

    The first call for a name that is not reserved scans the entry points. Raise UsageError if a plugin is broken.
    """
    if filename in RESERVED_FILENAMES or filename == SKILL_FILENAME:
        return []
    return [plugin for plugin in FILE_FORMAT_REGISTRY.load_plugins() if plugin.matches_filename(listing, filename)]


def find_claim(project: Project, listing: DirectoryListing, filename: str) -> FileClaim | None:
    """Return the claim on the discovered file `filename`. Consult plugins only if no built-in format claims it."""
    path = join_path(listing.path, filename)
    claim = find_first_claim(list_builtin_candidates(listing, filename), project, path)
    return claim or find_first_claim(list_plugin_candidates(listing, filename), project, path)


def find_plugin_claim(project: Project, listing: DirectoryListing, filename: str) -> FileClaim | None:
    """Return what `find_claim` returns if that is a plugin's claim. Open the file only if a plugin matches its name."""
    plugins = list_plugin_candidates(listing, filename)
    if not plugins:
        return None
    path = join_path(listing.path, filename)
    if find_first_claim(list_builtin_candidates(listing, filename), project, path):
        return None
    return find_first_claim(plugins, project, path)


def find_explicit_claim(project: Project, listing: DirectoryListing, filename: str) -> FileClaim | None:
    """Return the claim on the file `filename`, which the user named.

    A built-in format accepts far more from a named file, such as any JSON file. A plugin is therefore consulted
    first, unless a built-in format would also claim the file during discovery.
    """
    path = join_path(listing.path, filename)
    candidates = list_builtin_candidates(listing, filename)
    discovery_claim = find_first_claim(candidates, project, path)
    if discovery_claim is None:
        plugin_claim = find_first_claim(list_plugin_candidates(listing, filename), project, path, is_explicit=True)
        if plugin_claim is not None:
            return plugin_claim
    elif discovery_claim.file_format is candidates[0]:
        return discovery_claim  # No other format has precedence, so the file does not have to be parsed again.
    for file_format in BUILTIN_FILE_FORMATS:
        if filename.endswith(file_format.explicit_suffixes) and file_format not in candidates:
            candidates.append(file_format)
    return find_first_claim(candidates, project, path, is_explicit=True)


def find_first_claim(
    candidates: Iterable[FileFormat], project: Project, path: str, *, is_explicit: bool = False
) -> FileClaim | None:
    """Return the claim of the first of `candidates` that claims the file `path`, or None."""
    for file_format in candidates:
        try:
            document = file_format.open_document(project, path, is_explicit=is_explicit)
        except InputError as error:
            return FileClaim(file_format, error)
        if document is not None:
            return FileClaim(file_format, document)
    return None
