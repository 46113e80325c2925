"""Detection of review statements about a file whose content the judge did not receive in full."""

import posixpath
import re

from skill_evals.checks.base import Check, CheckContext
from skill_evals.checks.file_changes import decode_file_content, list_visible_changes
from skill_evals.checks.predicates.base import ValuePredicate, resolve_file_pattern
from skill_evals.checks.transcript import Transcript
from skill_evals.text import globs

_MIN_ALIAS_LENGTH = 3


def find_uncaptured_subject(check: Check, context: CheckContext) -> str | None:
    """Return the first path that the `file` of `check` selects in `context`, if none of these files has a text."""
    paths = _list_subject_paths(check, context)
    if paths and all(decode_file_content(context.workspace_files[path]) is None for path in paths):
        return paths[0]
    return None


def find_unread_file(check: Check, statement: str, context: CheckContext, transcript: Transcript) -> str | None:
    """Return a file in `context` that `transcript` lacks, and that `check` selects or `statement` may refer to."""
    if isinstance(check, ValuePredicate) and check.file:
        glob = globs.normalize_workspace_path(check.file)
        for directory in context.evidence.unlisted_directories:
            if globs.can_match_in_directory(glob, directory):
                return directory
    subject_paths = _list_subject_paths(check, context)
    for path in subject_paths:
        if path not in transcript.complete_paths:
            return path
    changes = list_visible_changes(context.evidence)
    written_paths = {change.path for change in changes if change.kind != "deleted"}
    for path in sorted(transcript.incomplete_paths):
        names = [posixpath.basename(path)]
        if path in written_paths and not subject_paths:
            names += _list_aliases(path)
        if any(has_word(statement, name) for name in names):
            return path
    return None


def has_word(text: str, word: str) -> bool:
    """Return whether `text` contains `word` or its plural at word boundaries, ignoring letter case."""
    if not word or word.lower() not in text.lower():
        return False
    return re.search(rf"(?<![\w.]){re.escape(word)}s?(?!\.?\w)|\s\.{re.escape(word)}\b", text, re.I) is not None


def _list_subject_paths(check: Check, context: CheckContext) -> list[str]:
    if not isinstance(check, ValuePredicate) or not check.file:
        return []
    paths = resolve_file_pattern(check.file, context, is_negated=check.negate)
    return [path for path in paths if not path.endswith("/")]


def _list_aliases(path: str) -> list[str]:
    """Return the words that can denote the output file `path`, such as "chart" and "png" for `sales-chart.png`."""
    words = re.split(r"[\W_]+", posixpath.basename(path))
    return ["file", *(word for word in words if len(word) >= _MIN_ALIAS_LENGTH)]
