"""Locations in a project's files, and the problems found there. Paths are POSIX and relative to the project root."""

from typing import Literal

from msgspec import Struct, field

KeyPath = tuple[str | int, ...]


class SourceOrigin(Struct, frozen=True):
    """The location of a value: its file, and the keys and indexes that lead to it."""

    file: str
    key_path: KeyPath = field(name="keys", default=())


class ProblemLocation(Struct, frozen=True):
    """A further location at which the cause of a `Problem` occurs."""

    file: str
    line: int
    case_id: str | None = field(name="case")


class Problem(Struct, frozen=True):
    """An error or a warning about a suite. `rule` is the id of its lint rule, and `fix` suggests a correction."""

    rule: str
    file: str
    line: int
    message: str
    fix: str = ""
    severity: Literal["error", "warning"] = "error"
    case_id: str | None = field(name="case", default=None)
    other_locations: tuple[ProblemLocation, ...] = field(name="also", default=())

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}: {self.message}"
        return f"{text}. {self.fix}" if self.fix else text
