"""Detection of the files to which this process's standard output and standard error are redirected."""

import os
from contextlib import suppress

_OUTPUT_DESCRIPTORS = (1, 2)


def is_redirected_output(path: str | os.PathLike[str]) -> bool:
    """Return whether the file system path `path` is this process's standard output or standard error."""
    try:
        return is_redirected_output_status(os.stat(path))
    except OSError:
        return False


def is_redirected_output_status(file_status: os.stat_result) -> bool:
    """Return whether `file_status` is that of this process's standard output or standard error."""
    for descriptor in _OUTPUT_DESCRIPTORS:
        with suppress(OSError):
            if os.path.samestat(file_status, os.fstat(descriptor)):
                return True
    return False
