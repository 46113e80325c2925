"""Three-way merge of a file's contents."""

import tempfile
from pathlib import Path

from skill_evals.project.git import run_git


def merge_into_file(path: Path, base_content: bytes, new_content: bytes) -> bytes | None:
    """Return the content of `path` with the changes from `base_content` to `new_content` applied. Write nothing.

    Return None on a conflict, if `path` is unreadable, or if both sides have changed and git is not installed.
    """
    try:
        current_content = path.read_bytes()
        if current_content in (base_content, new_content):
            return new_content
        contents_by_name = {"current": current_content, "base": base_content, "new": new_content}
        with tempfile.TemporaryDirectory(prefix="skill-eval-merge-") as directory:
            for name, content in contents_by_name.items():
                Path(directory, name).write_bytes(content)
            run_git(directory, "merge-file", "--quiet", *contents_by_name)
            return Path(directory, "current").read_bytes()
    except OSError:
        return None
