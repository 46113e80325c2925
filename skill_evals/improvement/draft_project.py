"""The temporary copy of a project in which `improve` tests edits."""

import os
from collections.abc import Mapping
from typing import override

from msgspec.structs import replace

from skill_evals.model.input_files import InputFile
from skill_evals.project.files import Project


class DraftProject(Project):
    """A copy-on-read view of the project at `root`, with edits that exist only in memory.

    A draft and those derived from it read each file once, so a concurrent save cannot be mistaken for an edit's effect.
    `original_contents` and `edited_contents` are keyed by real absolute path.
    """

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.original_contents: dict[str, bytes] = {}
        self.edited_contents: dict[str, bytes] = {}

    def with_edits(self, contents_by_path: Mapping[str, bytes]) -> DraftProject:
        """Return a draft that also has `contents_by_path`, which is keyed by project path."""
        draft = DraftProject(self.root)
        draft.original_contents = self.original_contents
        draft.edited_contents = self.edited_contents.copy()
        for path, content in contents_by_path.items():
            self.read_bytes(path)  # Record the base of the merge.
            draft.edited_contents[self._to_real_path(path)] = content
        return draft

    @override
    def read_bytes(self, path: str) -> bytes:
        real_path = self._to_real_path(path)
        if real_path not in self.original_contents:
            self.original_contents[real_path] = super().read_bytes(path)
        return self.edited_contents.get(real_path, self.original_contents[real_path])

    @override
    def read_head(self, path: str, size: int) -> bytes:
        if self._is_edited(path):
            return self.read_bytes(path)[:size]
        return super().read_head(path, size)

    @override
    def read_input_file(self, path: str, max_resident_bytes: int) -> InputFile:
        input_file = super().read_input_file(path, max_resident_bytes)
        if self._is_edited(path):
            return replace(input_file, source=self.read_bytes(path))
        return input_file

    def _is_edited(self, path: str) -> bool:
        return self._to_real_path(path) in self.edited_contents

    def _to_real_path(self, path: str) -> str:
        return os.path.realpath(self.to_absolute_path(path))
