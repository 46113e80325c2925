"""A YAML parser that preserves scalars as text, and converts them only where the expected type requires it.

`no`, `1.10` and `010` stay strings, so `substring: 1.10` keeps its value. Conversions follow YAML 1.2.
"""

import math
import re
from functools import cache
from typing import Any

import yaml
from msgspec import inspect

from skill_evals.errors import InputError
from skill_evals.model import limits
from skill_evals.model.diagnostics import KeyPath
from skill_evals.text.formatting import format_value

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_KEYWORD_VALUES: frozendict[str, bool | None] = frozendict(
    {
        **dict.fromkeys(("~", "null", "Null", "NULL"), None),
        **dict.fromkeys(("true", "True", "TRUE"), True),
        **dict.fromkeys(("false", "False", "FALSE"), False),
    }
)
# The length is limited because Python refuses to convert much longer integers.
_INTEGER_PATTERN = re.compile(r"[-+]?[0-9]{1,999}|0o[0-7]{1,999}|0x[0-9a-fA-F]{1,999}")
_FLOAT_PATTERN = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_NON_STRING_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
_ACCEPTING_TYPES: frozendict[type, tuple[type, ...]] = frozendict(
    {
        type(None): (inspect.NoneType,),
        bool: (inspect.BoolType,),
        int: (inspect.IntType, inspect.FloatType),
        float: (inspect.FloatType,),
    }
)
"""The msgspec types that accept a value of each Python type."""
_SYNTAX_ERROR_FIXES = (
    (r"^ *\t", "Indent with spaces, not tabs"),
    (r"^ *\xa0|[:-]\xa0", "Replace the no-break space with a regular space"),
    (r"^```", "Remove the Markdown fence"),
    (r'"[^"\n]*\\[^"\\nt]', "Use single quotes for a string that contains backslashes"),
    (r": [^\s{\['\"].*: |: [`@%*]", "Put the string in quotes"),
)


class UnquotedScalar(str):
    """A scalar that YAML 1.2 reads as a number, a boolean or null."""

    __slots__ = ()

    @property
    def parsed_value(self) -> Any:
        """The value under YAML 1.2. A number that overflows a float stays a string."""
        if self in _KEYWORD_VALUES:
            return _KEYWORD_VALUES[self]
        if _INTEGER_PATTERN.fullmatch(self):
            base = 0 if self.startswith(("0o", "0x")) else 10
            return int(self, base)
        number = float(self)
        return number if math.isfinite(number) else str(self)


def parse_yaml(
    text: str, file: str, *, infer_types: bool = False, verbatim_list_keys: frozenset[str] = frozenset()
) -> tuple[Any, dict[KeyPath, int]]:
    """Return the data in `text`, which is the content of `file`, and the line number of each value.

    With `infer_types`, a scalar that could be something other than a string becomes an `UnquotedScalar`. An item of a
    list under one of `verbatim_list_keys` is its source text, even if that parses as a mapping. Raise InputError if
    `text` is invalid.
    """
    parser = _YamlEventParser(text, file, infer_types, verbatim_list_keys)
    try:
        return parser.parse_document(), parser.line_numbers
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = _suggest_syntax_fix(text, line_number)
        raise InputError("syntax", file, f"invalid YAML: {error.problem}", fix, line_number) from None
    except yaml.YAMLError as error:
        raise InputError("syntax", file, f"invalid YAML: {str(error).splitlines()[0]}") from None


def coerce_scalars_to_text(value: Any) -> Any:
    """Return `value` with every `UnquotedScalar` converted to a plain string."""
    if isinstance(value, dict):
        return {key: coerce_scalars_to_text(member) for key, member in value.items()}
    if isinstance(value, list):
        return [coerce_scalars_to_text(item) for item in value]
    if isinstance(value, UnquotedScalar):
        return str(value)
    return value


def coerce_scalars_to_json(value: Any, text_keys: frozenset[str] = frozenset()) -> Any:
    """Return `value` with every `UnquotedScalar` parsed, except that those under one of `text_keys` become strings."""
    if isinstance(value, dict):
        members = {}
        for key, member in value.items():
            if key in text_keys:
                members[key] = coerce_scalars_to_text(member)
            else:
                members[key] = coerce_scalars_to_json(member, text_keys)
        return members
    if isinstance(value, list):
        return [coerce_scalars_to_json(item, text_keys) for item in value]
    if isinstance(value, UnquotedScalar):
        return value.parsed_value
    return value


def coerce_scalars_to_type(value: Any, expected_type: Any) -> Any:
    """Return `value` with every `UnquotedScalar` converted as its position in `expected_type` requires.

    Scalars below an `Any` stay unconverted, for the caller to handle.
    """
    return _get_coercer(expected_type).coerce(value)


class _ScalarCoercer:
    """The conversion of scalars at one position in a type, and below it."""

    def __init__(self, expected_type: inspect.Type) -> None:
        alternatives = _flatten_union(expected_type)
        self._allowed_types = set(map(type, alternatives))
        self._item_coercer: _ScalarCoercer | None = None
        self._member_coercer: _ScalarCoercer | None = None
        self._field_coercers: dict[str, _ScalarCoercer] = {}
        for alternative in alternatives:
            if isinstance(alternative, inspect.CollectionType):
                self._item_coercer = _ScalarCoercer(alternative.item_type)
            elif isinstance(alternative, inspect.DictType):
                self._member_coercer = _ScalarCoercer(alternative.value_type)
            elif isinstance(alternative, inspect.StructType):
                self._field_coercers = {field.encode_name: _ScalarCoercer(field.type) for field in alternative.fields}

    def coerce(self, value: Any) -> Any:
        if isinstance(value, UnquotedScalar):
            return self._coerce_scalar(value)
        if isinstance(value, list) and self._item_coercer:
            return [self._item_coercer.coerce(item) for item in value]
        if isinstance(value, dict) and (self._member_coercer or self._field_coercers):
            return self._coerce_mapping(value)
        return value

    def _coerce_mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        members = {}
        for key, member in mapping.items():
            coercer = self._field_coercers.get(key, self._member_coercer)
            members[key] = coercer.coerce(member) if coercer else member
        return members

    def _coerce_scalar(self, scalar: UnquotedScalar) -> Any:
        if inspect.AnyType in self._allowed_types:
            return scalar
        value = scalar.parsed_value
        accepting_types = _ACCEPTING_TYPES.get(type(value), ())
        if inspect.StrType in self._allowed_types and self._allowed_types.isdisjoint(accepting_types):
            return str(scalar)
        return value


class _YamlEventParser:
    """Builds data from parser events, the only API that gives a value's source span and allows a depth limit."""

    def __init__(self, text: str, file: str, infer_types: bool, verbatim_list_keys: frozenset[str]) -> None:
        self.line_numbers: dict[KeyPath, int] = {}
        self._text = text
        self._file = file
        self._infer_types = infer_types
        self._verbatim_list_keys = verbatim_list_keys
        self._events = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        """The value and the expanded size of each anchor."""
        self._expanded_size = 0
        self._value_end_index = 0
        """The index in the text at which the last parsed value ends."""

    def parse_document(self) -> Any:
        """Return the data of the only non-empty document, or None if there is none."""
        data = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            value = self._parse_value(next(self._events), ())
            if data is None:
                data = value
            elif value is not None:
                raise self._create_error(event, "the file contains more than one YAML document")
        return data

    def _parse_value(self, event: Any, key_path: KeyPath) -> Any:
        self.line_numbers.setdefault(key_path, _get_line_number(event))
        if len(key_path) > limits.MAX_NESTING_DEPTH:
            raise self._create_error(event, f"YAML is nested more than {limits.MAX_NESTING_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event)
        size_before = self._expanded_size
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._parse_scalar(event)
            self._expanded_size += len(event.value) + 1
            if event.end_mark:
                self._value_end_index = event.end_mark.index
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._parse_sequence(key_path)
        else:
            value = self._parse_mapping(key_path)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._expanded_size - size_before + 1)
        return value

    def _parse_scalar(self, event: Any) -> str | None:
        if not event.value and not event.style:
            return None
        text: str = event.value
        can_have_type = event.tag in _NON_STRING_TAGS if event.tag else not event.style
        if self._infer_types and can_have_type and _is_non_string_scalar(text):
            return UnquotedScalar(text)
        return text

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._create_error(event, f"*{event.anchor} refers to an undefined anchor; quote it if it is text")
        value, size = self._anchors[event.anchor]
        self._expanded_size += size
        if self._expanded_size > limits.MAX_INPUT_FILE_BYTES:
            raise self._create_error(event, "aliases expand the file past the size limit")
        return value

    def _parse_sequence(self, key_path: KeyPath) -> list[Any]:
        is_verbatim = bool(key_path) and key_path[-1] in self._verbatim_list_keys
        items: list[Any] = []
        event = next(self._events)
        while not isinstance(event, yaml.SequenceEndEvent):
            item = self._parse_value(event, (*key_path, len(items)))
            if is_verbatim and (isinstance(item, dict | list) or self._has_accidental_property(event)):
                item = self._get_source_text(event)
            items.append(item)
            event = next(self._events)
        self._record_collection_end(event)
        return items

    def _parse_mapping(self, key_path: KeyPath) -> dict[str, Any]:
        members: dict[str, Any] = {}
        event = next(self._events)
        while not isinstance(event, yaml.MappingEndEvent):
            parsed_key = self._parse_value(event, (*key_path, ""))
            key = str(parsed_key) if isinstance(parsed_key, str) else self._get_source_text(event)
            if key in members:
                raise self._create_error(event, f"the key {format_value(key)} is repeated")
            member_path = (*key_path, key)
            self.line_numbers[member_path] = _get_line_number(event)
            members[key] = self._parse_value(next(self._events), member_path)
            event = next(self._events)
        self._record_collection_end(event)
        if "<<" in members:
            return self._apply_merge_key(members, key_path)
        return members

    def _apply_merge_key(self, members: dict[str, Any], key_path: KeyPath) -> dict[str, Any]:
        merge_value = members.pop("<<")
        merged_mappings = merge_value if isinstance(merge_value, list) else [merge_value]
        for defaults in merged_mappings:
            if not isinstance(defaults, dict):
                line_number = self.line_numbers[*key_path, "<<"]
                raise InputError("syntax", self._file, "<< merges only mappings", line=line_number)
            members = defaults | members
        return members

    def _record_collection_end(self, event: Any) -> None:
        # Only a closing bracket has a width. The end event of a block collection lies after any trailing comment.
        if event.end_mark.index > event.start_mark.index:
            self._value_end_index = event.end_mark.index

    def _has_accidental_property(self, event: Any) -> bool:
        """Return whether a scalar starts with text that YAML drops as a tag or an anchor: `!Ref name`, `&mut self`."""
        if not isinstance(event, yaml.ScalarEvent):
            return False
        if event.tag and event.tag.startswith("!"):
            return True
        return bool(event.anchor) and f"*{event.anchor}" not in self._text

    def _get_source_text(self, start_event: Any) -> str:
        """Return the source of the last parsed value, so that `type: oci` in a keyword list is one keyword."""
        return self._text[start_event.start_mark.index : self._value_end_index].strip()

    def _create_error(self, event: Any, message: str) -> InputError:
        return InputError("syntax", self._file, message, line=_get_line_number(event))


@cache
def _get_coercer(expected_type: Any) -> _ScalarCoercer:
    return _ScalarCoercer(inspect.type_info(expected_type))


def _flatten_union(type_info: inspect.Type) -> list[inspect.Type]:
    """Return the alternatives of `type_info`, without metadata and nested unions."""
    if isinstance(type_info, inspect.Metadata):
        return _flatten_union(type_info.type)
    if isinstance(type_info, inspect.UnionType):
        return [*_flatten_union(member) for member in type_info.types]
    return [type_info]


def _is_non_string_scalar(text: str) -> bool:
    return text in _KEYWORD_VALUES or bool(_FLOAT_PATTERN.fullmatch(text) or _INTEGER_PATTERN.fullmatch(text))


def _get_line_number(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _suggest_syntax_fix(text: str, line_number: int) -> str:
    """Return a fix for a common mistake on `line_number` or the line before. The parser's message rarely names it."""
    nearby_lines = text.split("\n")[max(0, line_number - 2) : line_number]
    nearby_text = "\n".join(nearby_lines)
    for pattern, fix in _SYNTAX_ERROR_FIXES:
        if re.search(pattern, nearby_text, re.MULTILINE):
            return fix
    return ""
