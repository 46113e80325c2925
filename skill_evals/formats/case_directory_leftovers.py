"""Detection of the keys and files of a case directory, or of its suite directory, that the reader would drop."""

import re
from collections.abc import Iterator

from msgspec import Struct

from skill_evals.errors import InputError
from skill_evals.formats import filenames
from skill_evals.formats.base import LoadContext
from skill_evals.project.documents import Document
from skill_evals.project.files import DirectoryListing, Project
from skill_evals.project.input_files import CAPTURE_FILE_SUFFIX, is_project_report_file
from skill_evals.text.formatting import find_closest_match
from skill_evals.text.paths import get_parent_path, join_path
lazy from skill_evals.formats.common.leftovers import LeftoverTracker

_DECLARATION_SUFFIXES = (".json", ".md", ".toml", *filenames.YAML_SUFFIXES)
"""The suffixes of the files that another runner could read as a part of the prompt, the setup or the checks."""
_DOCUMENTATION_FILENAME_PATTERN = re.compile(r"(?:notes?|changelog|licen[cs]e|todo|rationale)\b", re.IGNORECASE)
_REFERRING_FILENAMES = ("step-config.json", "assertions.json", "expected.json", filenames.SCENARIO_FILENAME)


def convert_config[S: Struct](document: Document, spec_type: type[S]) -> S:
    """Convert `document` to `spec_type`. Raise InputError for an unknown key that is not an annotation."""
    members = document.get_root_mapping()
    valid_keys = spec_type.__struct_encode_fields__
    if members.keys() - valid_keys:
        members = LeftoverTracker().consume_keys(document, (), members, applied=valid_keys)
    return document.convert_value(members, (), spec_type)


def reject_misnamed_files(listing: DirectoryListing, valid_filenames: frozenset[str]) -> None:
    """Raise InputError for a misspelling of `valid_filenames`, which would silently drop checks or instructions."""
    for filename in sorted(listing.files - valid_filenames):
        normalized_name = re.sub(r"^(scenarios?)\.(?:yml|json)$", r"\1.yaml", filename.lower())
        closest_name = find_closest_match(normalized_name, valid_filenames - listing.files, cutoff=0.9)
        if closest_name:
            path = join_path(listing.path, filename)
            raise InputError("misplaced", path, "is never read", f"Rename it to {closest_name}")


def reject_leftover_files(context: LoadContext, listing: DirectoryListing) -> None:
    """Raise InputError for a file in `listing` that could declare a part of a case, but that nothing reads."""
    names = [name for name in listing.files - filenames.RESERVED_FILENAMES if name.endswith(_DECLARATION_SUFFIXES)]
    if not names:
        return
    referring_text = "\n".join(_iter_referring_texts(context.project, listing))
    referenced_names = [name for name in names if name in referring_text]
    metadata_names = [name for name in names if _is_metadata_file(context, listing, name)]
    LeftoverTracker().consume_files(listing.path, names, applied=referenced_names, metadata=metadata_names)


def _iter_referring_texts(project: Project, listing: DirectoryListing) -> Iterator[str]:
    """Yield the text of each file that can refer to a file in `listing`: in it, in its parent or in a child."""
    child_directories = [join_path(listing.path, name) for name in listing.directories]
    for directory in (listing.path, get_parent_path(listing.path), *child_directories):
        for filename in _REFERRING_FILENAMES:
            path = join_path(directory, filename)
            if project.is_file(path):
                yield project.read_bytes(path).decode(errors="replace")


def _is_metadata_file(context: LoadContext, listing: DirectoryListing, filename: str) -> bool:
    """Return whether `filename` is documentation, a draft, the result of a run, or a suite of its own."""
    if _DOCUMENTATION_FILENAME_PATTERN.match(filename) or filename.endswith(CAPTURE_FILE_SUFFIX):
        return True
    if filename == filenames.EXPECTED_DRAFT_FILENAME:
        return True
    path = join_path(listing.path, filename)
    if is_project_report_file(context.project, path):
        return True
    return not filenames.is_complete_case_directory(listing) and context.is_protected_path(path)
