"""Delta encoding of the successive versions of a file in a trial's file changes."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from skill_evals.model.evidence import FileChange

_MIN_ENCODED_LENGTH = 500

TextDelta = list[str | tuple[int, int]]
"""The parts of a text, in order. Each is a literal, or the start and end offsets of a slice of the base text."""

type _TextMapper = Callable[[int, str | None, str], tuple[str | None, str | None]]
"""Takes a text's index, the text and its base. Returns the replacement text and the base of the next version."""


def encode_change_texts(changes: Sequence[FileChange]) -> tuple[tuple[FileChange, ...], dict[str, TextDelta]]:
    """Remove from `changes` each long text that has an earlier version. Return the rest, and the deltas by index."""
    deltas: dict[str, TextDelta] = {}

    def encode_text(index: int, text: str | None, base_text: str) -> tuple[str | None, str | None]:
        if text is None or not base_text or len(text) < _MIN_ENCODED_LENGTH:
            return text, text
        deltas[str(index)] = _compute_delta(base_text, text)
        return None, text

    return _map_texts(changes, encode_text), deltas


def decode_change_texts(changes: Sequence[FileChange], deltas: Mapping[str, TextDelta]) -> tuple[FileChange, ...]:
    """Reverse `encode_change_texts`, which returned `changes` and `deltas`."""

    def decode_text(index: int, text: str | None, base_text: str) -> tuple[str | None, str | None]:
        if str(index) in deltas:
            text = _apply_delta(base_text, deltas[str(index)])
        return text, text

    return _map_texts(changes, decode_text)


def _map_texts(changes: Sequence[FileChange], map_text: _TextMapper) -> tuple[FileChange, ...]:
    """Apply `map_text` to the `previous_text` and then the `text` of each of `changes`, counting them from 0."""
    base_texts_by_path: dict[str, str] = {}
    mapped_changes = []
    for change_index, change in enumerate(changes):
        mapped_texts = []
        for index, text in enumerate((change.previous_text, change.text), 2 * change_index):
            mapped_text, next_base_text = map_text(index, text, base_texts_by_path.get(change.path, ""))
            mapped_texts.append(mapped_text)
            if next_base_text:
                base_texts_by_path[change.path] = next_base_text
        mapped_changes.append(replace(change, previous_text=mapped_texts[0], text=mapped_texts[1]))
    return tuple(mapped_changes)


def _compute_delta(base_text: str, text: str) -> TextDelta:
    """Return `text` as a delta of `base_text`. Lines are matched greedily, in linear time, unlike in difflib."""
    if text.startswith(base_text):
        return [(0, len(base_text)), text[len(base_text) :]]
    offsets_by_line: dict[str, int] = {}
    offset = 0
    for line in base_text.splitlines(keepends=True):
        offsets_by_line.setdefault(line, offset)
        offset += len(line)
    delta: TextDelta = []
    for line in text.splitlines(keepends=True):
        last_part = delta[-1] if delta else ""
        if isinstance(last_part, tuple) and base_text.startswith(line, last_part[1]):
            delta[-1] = (last_part[0], last_part[1] + len(line))
        elif line in offsets_by_line:
            start = offsets_by_line[line]
            delta.append((start, start + len(line)))
        else:
            delta.append(line)
    return delta


def _apply_delta(base_text: str, delta: TextDelta) -> str:
    fragments = [part if isinstance(part, str) else base_text[slice(*part)] for part in delta]
    return "".join(fragments)
