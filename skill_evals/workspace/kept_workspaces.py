"""The copies of workspaces that --keep-workspaces saves, with their secrets masked."""

import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from skill_evals.model.limits import MB
from skill_evals.project.files import KEPT_WORKSPACE_MARKER
from skill_evals.workspace.files import clear_destination, make_directory_writable
lazy from skill_evals.workspace.git_repository import format_remote_url

_MAX_DIRECTORY_PREFIX_LENGTH = 60
_PATH_MASK = b"_" if os.name == "nt" else b"*"
_LOOSE_OBJECT_PATTERN = re.compile(r"[/\\]objects[/\\][0-9a-f]{2}[/\\][0-9a-f]{38,62}$")


def create_kept_workspace_directory(parent_directory: str, episode_name: str) -> str:
    """Create and return a unique directory in `parent_directory`, whose name is derived from `episode_name`."""
    os.makedirs(parent_directory, exist_ok=True)
    slug = "-".join(re.findall(r"\w+", episode_name))
    prefix = slug[-_MAX_DIRECTORY_PREFIX_LENGTH:].lstrip("-") or "trial"
    directory = tempfile.mkdtemp(prefix=f"{prefix}-", dir=parent_directory)
    # The marker excludes the directory from discovery, and from the files of a skill that contains it.
    Path(directory, KEPT_WORKSPACE_MARKER).touch()
    return directory


def copy_workspace(directory: str, destination: str, agent_directory: str, secret_values: Collection[str]) -> None:
    """Copy `directory` to `destination`. Preserve symlinks, and skip whatever cannot be copied.

    `agent_directory` is the path at which the agent saw `directory`. Each of `secret_values` is overwritten with
    asterisks, in contents, paths and symlink targets. A loose git object that contains one is left out, because
    masking would corrupt it.
    """
    secrets = sorted((os.fsencode(value) for value in secret_values if value), key=len, reverse=True)
    copy_file = partial(_copy_masked_file, secrets)
    with suppress(shutil.Error, FileNotFoundError, RecursionError):
        shutil.copytree(directory, destination, symlinks=True, copy_function=copy_file, dirs_exist_ok=True)
    if secrets:
        _mask_paths(destination, secrets)
    # The git config contains the path of the remote, which is inside the workspace and has moved with it.
    config_path = Path(os.path.realpath(destination), ".git", "config")
    if config_path.is_file() and config_path.resolve() == config_path:
        with suppress(OSError):
            config = config_path.read_bytes()
            config_path.write_bytes(config.replace(format_remote_url(agent_directory), format_remote_url(destination)))


def _mask_paths(root: str, secrets: list[bytes]) -> None:
    """Mask `secrets` in the paths and the symlink targets below `root`."""
    for path in _list_leaf_paths(root):
        if path.is_symlink():
            _mask_link_target(path, secrets)
        relative_path = path.relative_to(root).as_posix()
        masked_path = _mask_path(relative_path, secrets)
        if masked_path == relative_path:
            continue
        while os.path.lexists(os.path.join(root, masked_path)):
            masked_path += "~"
        # This also removes the parent directories that become empty, whose names may contain the secret.
        os.renames(path, clear_destination(root, masked_path))


def _list_leaf_paths(root: str) -> list[Path]:
    """Return the files, symlinks and empty directories below `root`, and make every directory writable."""
    paths = []
    for directory, directory_names, filenames in Path(root).walk():
        make_directory_writable(str(directory))
        paths += [directory / filename for filename in filenames]
        if not directory_names and not filenames:
            paths.append(directory)
    return paths


def _mask_link_target(link_path: Path, secrets: list[bytes]) -> None:
    target = os.readlink(link_path)
    masked_target = _mask_path(target, secrets)
    if masked_target != target:
        link_path.unlink()
        link_path.symlink_to(masked_target)


def _mask_path(path: str, secrets: list[bytes]) -> str:
    """Return `path` with `secrets` masked. A slash in a secret stays, so that no name becomes longer."""
    encoded_path = os.fsencode(path)
    for secret in secrets:
        encoded_path = encoded_path.replace(secret, re.sub(rb"[^/]", _PATH_MASK, secret))
    return os.fsdecode(encoded_path)


def _copy_masked_file(secrets: list[bytes], source: str, destination: str) -> None:
    if not stat.S_ISREG(os.lstat(source).st_mode):
        return
    if not secrets:
        shutil.copy2(source, destination)
        return
    if _LOOSE_OBJECT_PATTERN.search(source) and _has_compressed_secret(source, secrets):
        return
    with open(source, "rb") as source_file, open(destination, "wb") as destination_file:
        chunks = iter(partial(source_file.read, MB), b"")
        destination_file.writelines(_iter_masked_chunks(chunks, secrets))
    shutil.copystat(source, destination)


def _iter_masked_chunks(chunks: Iterable[bytes], secrets: list[bytes]) -> Iterator[bytes]:
    """Yield the bytes of `chunks` with `secrets` masked, also where one spans two chunks. The longest is first."""
    overlap_length = len(secrets[0])
    pending = b""
    for chunk in chunks:
        pending += chunk
        for secret in secrets:
            pending = pending.replace(secret, b"*" * len(secret))
        yield pending[:-overlap_length]
        pending = pending[-overlap_length:]
    yield pending


def _has_compressed_secret(path: str, secrets: list[bytes]) -> bool:
    """Return whether the zlib stream in the file `path` contains one of `secrets`. The longest is first."""
    decompressor = zlib.decompressobj()
    window = b""
    with open(path, "rb") as file, suppress(zlib.error):
        # A small input bounds the output, because zlib expands by a factor of at most about 1,000.
        while chunk := file.read(16 * 1024):
            window = window[-len(secrets[0]) :] + decompressor.decompress(chunk)
            if any(secret in window for secret in secrets):
                return True
    return False
