"""The `digest` of a `FileChange` to a symbolic link. It contains the target, so that checks can resolve the link."""

from skill_evals.model.evidence import FileChange

_LINK_PREFIX = "link:"


def format_link_digest(target: str) -> str:
    """Return the digest that records a symbolic link to `target`."""
    return _LINK_PREFIX + target


def get_link_target(change: FileChange) -> str:
    """Return the target of the symbolic link that `change` records, or an empty string if it records none."""
    if not change.digest.startswith(_LINK_PREFIX):
        return ""
    return change.digest.removeprefix(_LINK_PREFIX)
