"""Paths and globs in a workspace. `*` stays within a directory, `**` crosses directories, and both match dotfiles."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product

lazy from wcmatch import glob as wcmatch

from skill_evals.text import patterns
from skill_evals.text.formatting import normalize_unicode

_WILDCARD = re.compile(r"[*?\[{]")
_MAX_GLOB_VARIANTS = 1001
"""One more than the limit of wcmatch, so that it rejects a longer list."""
_OUTSIDE_WORKSPACE = re.compile(r"/|~/|\.\.(?:/|$)|\w:/")


def normalize_workspace_path(path: str) -> str:
    """Return `path` as a normalized POSIX path, without a leading `{sandbox}/`."""
    posix_path = path.removeprefix("{sandbox}/").replace("\\", "/")
    return normalize_unicode(posixpath.normpath(posix_path))


def is_glob(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def matches_glob(glob: str, path: str) -> bool:
    """Return whether `glob` matches `path`. Both are normalized workspace paths.

    A glob that ends in a literal name also matches everything in a directory of that name. Brackets match both as
    a character class and literally, as in the route `app/[id]`.
    """
    if path == glob or path.startswith(f"{glob}/") or glob == ".":
        return True
    if not is_glob(glob):
        return False
    return patterns.search_pattern(_translate_glob(glob), path) is not None


def can_match_in_directory(glob: str, directory: str) -> bool:
    """Return whether `glob` could match a path below `directory`."""
    glob_segments = glob.split("/")
    directory_segments = directory.split("/")
    for glob_segment, name in zip(glob_segments, directory_segments, strict=False):
        has_slash_in_braces = glob_segment.count("{") != glob_segment.count("}")
        if glob_segment == "**" or has_slash_in_braces:
            return True
        if not matches_glob(glob_segment, name):
            return False
    return len(glob_segments) > len(directory_segments)


def remove_matching_prefix(glob: str, path: str) -> str | None:
    """Return `glob` without the leading segments that match `path`, or None if they do not match or contain `**`."""
    segments = glob.split("/")
    depth = path.count("/") + 1
    prefix_segments = segments[:depth]
    if len(segments) < depth or "**" in prefix_segments or glob == ".":
        return None
    if not matches_glob("/".join(prefix_segments), path):
        return None
    return "/".join(segments[depth:])


def validate_workspace_glob(path: str) -> None:
    """Raise ValueError if the path or glob `path` is invalid or lies outside the workspace."""
    if path.startswith("!"):
        raise ValueError(
            "a leading ! does not exclude paths. List the paths to match, and forbid others in a separate check with"
            f" `negate: true`. For a name that starts with !, write ./{path}"
        )
    glob = normalize_workspace_path(path)
    if _OUTSIDE_WORKSPACE.match(glob):
        raise ValueError("it leads outside the workspace")
    if is_glob(glob):
        patterns.compile_pattern(_translate_glob(glob))


@lru_cache(maxsize=1024)
def _translate_glob(glob: str) -> str:
    """Return a regular expression for `glob`. Raise ValueError if it expands to too many alternatives."""
    variants = list(islice(_iter_glob_variants(glob), _MAX_GLOB_VARIANTS))
    flags = wcmatch.GLOBSTAR | wcmatch.DOTGLOB | wcmatch.BRACE | wcmatch.FORCEUNIX | wcmatch.CASE
    try:
        alternatives, _ = wcmatch.translate(variants, flags=flags)
    except Exception as error:  # wcmatch does not export the exception class for its limit on brace expansion.
        raise ValueError(str(error)) from None
    return "|".join(alternatives)


def _iter_glob_variants(glob: str) -> Iterator[str]:
    """Yield `glob` with each segment's brackets unescaped and escaped, and with `/**` after a literal name."""
    segment_variants = [dict.fromkeys((segment, segment.replace("[", r"\["))) for segment in glob.split("/")]
    for segments in product(*segment_variants):
        variant = "/".join(segments)
        yield variant
        if not is_glob(segments[-1].replace(r"\[", "")):
            yield f"{variant}/**"
