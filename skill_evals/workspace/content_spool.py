"""Storage for file contents that are needed later and must not accumulate in memory."""

import os
import shutil
import tempfile
from typing import IO

from msgspec import Struct

from skill_evals.model.limits import MB

_MAX_RESIDENT_BYTES = MB // 2


class SpooledContent(Struct, frozen=True, gc=False):
    """The location of one content in a `ContentSpool`."""

    offset: int
    size: int


class ContentSpool:
    """An append-only buffer that moves to an anonymous temporary file when it grows. It is not thread-safe."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_RESIDENT_BYTES)  # noqa: SIM115
        self.size = 0

    def append(self, source: IO[bytes]) -> SpooledContent:
        """Store the rest of `source`, and return its location."""
        offset = self._file.seek(0, os.SEEK_END)
        shutil.copyfileobj(source, self._file)
        self.size = self._file.tell()
        return SpooledContent(offset, self.size - offset)

    def read_bytes(self, content: SpooledContent) -> bytes:
        """Return the bytes of `content`."""
        self._file.seek(content.offset)
        return self._file.read(content.size)

    def copy_content(self, content: SpooledContent, destination: IO[bytes]) -> None:
        """Write `content` to `destination` in chunks."""
        self._file.seek(content.offset)
        for remaining_bytes in range(content.size, 0, -MB):
            destination.write(self._file.read(min(remaining_bytes, MB)))

    def close(self) -> None:
        self._file.close()
