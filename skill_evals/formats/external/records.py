"""Conversion of another tool's YAML documents to records."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from skill_evals.errors import InputError
from skill_evals.formats.common.keys import get_header
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text.strict_json import iter_json_values


def open_document_with_keys(project: Project, file: str, *required_keys: str) -> Document | None:
    """Return the document in `file` if its root mapping has all of `required_keys`, and None otherwise.

    A required key can list alternatives, as in `tasks|tasks_from`. Raise InputError if the text appears to have the
    keys but cannot be parsed.
    """
    try:
        content = project.read_bytes(file)
    except InputError:
        return None  # The file is reported among those that were not loaded.
    text = content.replace(b"\0", b"").decode(errors="replace")
    for key in required_keys:
        if not re.search(rf"""\b(?:{key})["']?\s?:""", text):
            return None
    document = Document(project, file, infer_types=True)
    root_mapping = get_header(document)
    for key in required_keys:
        if root_mapping.keys().isdisjoint(key.split("|")):
            return None
    return document


def list_record_keys(record_type: type[Struct]) -> list[str]:
    """Return the keys that the fields of `record_type` have in a document."""
    return list(record_type.__struct_encode_fields__)


def reject_unsupported_fields(document: Document, key_path: KeyPath, record: Struct, **reasons: str) -> None:
    """Raise InputError for the first field in `reasons` that is set in `record`, with its reason in the message."""
    field_values = asdict(record)
    for field_name, reason in reasons.items():
        if field_values[field_name]:
            raise document.create_error("schema", (*key_path, field_name), f"is not supported: {reason}")


def iter_strings_by_key(value: Any, key: str) -> Iterator[str]:
    """Yield each string that is under `key`, alone or in a list, at any depth of `value`, which can be malformed."""
    for node in iter_json_values(value):
        if not isinstance(node, dict):
            continue
        member = node.get(key)
        items = member if isinstance(member, list) else [member]
        for item in items:
            if isinstance(item, str):
                yield item
