"""The allow list through which a reader consumes keys and files, so that none is dropped without a message.

A reader declares each key as applied, as metadata, or as unapplied (a limit, a threshold or a runner option that is
named in the run's output). Any other key or file is a leftover, which is an error for the cases that it affects.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from skill_evals.case import Case
from skill_evals.errors import InputError
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.text.formatting import format_suggestion
from skill_evals.text.paths import join_path
lazy from skill_evals.project.yaml_parser import coerce_scalars_to_json

_ANNOTATION_PREFIXES = ("_", "$", "x-")
_ANNOTATION_KEYS = frozenset({"description", "note", "notes", "comment", "comments", "metadata"})
_LEFTOVER_MESSAGE = "is not supported, and could change the prompt, the setup or a check"


class ExternalRecord(Struct, frozen=True):
    """A mapping in another tool's file. Its fields are the keys that the reader applies."""

    metadata_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that cannot affect a result."""
    unapplied_keys: ClassVar[tuple[str, ...]] = ()
    """The limits, thresholds and runner options that the reader does not apply."""


class LeftoverTracker:
    """Rejects the leftovers of one scope, such as a suite file or a case, and collects its unapplied settings."""

    def __init__(self, unapplied_settings: Iterable[str] = ()) -> None:
        self._unapplied_settings = set(unapplied_settings)

    def create_child(self) -> Self:
        """Return a tracker for a nested scope, which inherits the unapplied settings collected so far."""
        return type(self)(self._unapplied_settings)

    def read_record[R: ExternalRecord](
        self, document: Document, key_path: KeyPath, value: Any, record_type: type[R]
    ) -> R:
        """Consume the non-null members of `value`, at `key_path` in `document`, and convert them to `record_type`."""
        members = read_non_null_members(document, key_path, value)
        applied_members = self.consume_keys(
            document,
            key_path,
            members,
            applied=record_type.__struct_encode_fields__,
            metadata=record_type.metadata_keys,
            unapplied=record_type.unapplied_keys,
        )
        return document.convert_value(applied_members, key_path, record_type)

    def consume_keys(
        self,
        document: Document,
        key_path: KeyPath,
        members: Mapping[str, Any],
        *,
        applied: Collection[str],
        metadata: Collection[str] = (),
        unapplied: Collection[str] = (),
    ) -> dict[str, Any]:
        """Return the `members` whose keys are in `applied`, and record those whose keys are in `unapplied`.

        Raise InputError for any other key, unless it is in `metadata`, is an annotation, or has an empty value.
        """
        applied_members = {}
        for key, value in members.items():
            if key in applied:
                applied_members[key] = value
            elif key in metadata or _is_annotation_key(key) or value in (None, "", [], {}):
                continue
            elif key in unapplied:
                self.add_unapplied_setting(key)
            else:
                suggestion = format_suggestion(key, [*applied, *metadata, *unapplied]).rstrip(".")
                fix = suggestion or 'Remove it, or prefix it with "x-" if it is an annotation'
                raise document.create_error("unknown-key", (*key_path, key), _LEFTOVER_MESSAGE, fix)
        return applied_members

    def consume_files(
        self, directory: str, names: Iterable[str], *, applied: Collection[str], metadata: Collection[str] = ()
    ) -> None:
        """Raise InputError for the first of `names` in `directory` that is neither in `applied` nor in `metadata`.

        Hidden files, READMEs and names with an annotation prefix are always metadata.
        """
        for name in sorted(names):
            if name in applied or name in metadata or name.lower().startswith((".", "readme", *_ANNOTATION_PREFIXES)):
                continue
            fix = 'Move it, or prefix its name with "_" if it is an annotation'
            raise InputError("unknown-key", join_path(directory, name), _LEFTOVER_MESSAGE, fix)

    def add_unapplied_setting(self, name: str) -> None:
        """Record that the setting `name`, such as `scoring.threshold`, is declared but not applied."""
        self._unapplied_settings.add(name)

    def attach_unapplied_settings(self, case: Case) -> Case:
        """Return `case` with the collected settings added to its `unapplied_settings`."""
        names = self._unapplied_settings.union(case.unapplied_settings)
        return replace(case, unapplied_settings=tuple(sorted(names)))


def read_non_null_members(document: Document, key_path: KeyPath, value: Any) -> dict[str, Any]:
    """Return the members of the mapping `value`, without the keys whose value is null or omitted."""
    if value is None:
        return {}
    members = document.convert_value(value, key_path, dict[str, Any])
    return {key: member for key, member in members.items() if not _is_null(member)}


def _is_null(value: Any) -> bool:
    return not isinstance(value, dict | list) and coerce_scalars_to_json(value) is None


def _is_annotation_key(key: str) -> bool:
    return key in _ANNOTATION_KEYS or key.startswith(_ANNOTATION_PREFIXES)
