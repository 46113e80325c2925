"""Parsed files whose values can be validated, with errors that give the line number of the invalid value."""

import json
from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec
lazy from jsonschema import Draft202012Validator

from skill_evals.errors import InputError
from skill_evals.model.diagnostics import KeyPath, Problem, SourceOrigin
from skill_evals.project.files import Project
from skill_evals.text import strict_json
from skill_evals.text.formatting import find_closest_match, format_key_path, format_value
lazy from skill_evals.project.schema_violations import SchemaViolation, select_violation
lazy from skill_evals.project.yaml_parser import coerce_scalars_to_type, parse_yaml


class Document:
    """A parsed file of `project`. `file` is its project path and `data` is its content, as JSON values.

    `Document(project, file)` parses a `.yaml` or `.yml` file as YAML and any other file as JSON. It raises InputError
    if the file is unreadable or malformed. For another syntax, parse the file yourself and call `from_data`.

    A `key_path` is the tuple of keys and indexes that leads from `data` to a value, such as `("cases", 0, "prompt")`.
    Pass it to `convert_value` or `create_error`, so that the user sees the line of that value.

    Every YAML scalar is a string in `data`. With `infer_types`, `convert_value` converts an unquoted scalar to a
    number, a boolean or None where the expected type allows that. Items of a YAML list under one of
    `verbatim_list_keys` keep their source text.
    """

    data: Any

    def __init__(
        self,
        project: Project,
        file: str,
        *,
        infer_types: bool = False,
        verbatim_list_keys: frozenset[str] = frozenset(),
        _preparsed: tuple[Any, dict[KeyPath, int]] | None = None,
    ) -> None:
        self.project = project
        self.file = file
        is_yaml = file.endswith((".yaml", ".yml"))
        self.has_inferred_types = infer_types and is_yaml
        preparsed = _preparsed or project.preparsed_files.get(file)
        if preparsed is not None:
            self.data, self._line_numbers = preparsed
        elif is_yaml:
            self.data, self._line_numbers = parse_yaml(
                self.text, file, infer_types=infer_types, verbatim_list_keys=verbatim_list_keys
            )
        else:
            self.data = self._parse_json()

    @classmethod
    def from_data(
        cls, project: Project, file: str, data: Any, line_numbers: Mapping[KeyPath, int] | None = None
    ) -> Self:
        """Return the document for `file`, which the caller has parsed into `data`.

        `data` is converted to JSON values, so a tuple becomes a list and a date becomes a string. `line_numbers` maps
        key paths to line numbers. A value without an entry has the line of its nearest ancestor with one, or line 1.
        """
        json_data = json.loads(json.dumps(msgspec.to_builtins(data)))
        preparsed = (json_data, dict(line_numbers or {}))
        # Later stages reopen the file to find line numbers. JSON and YAML files are left out, because the built-in
        # formats open them too and must see their real content.
        if not file.endswith((".json", ".yaml", ".yml")):
            project.preparsed_files[file] = preparsed
        return cls(project, file, _preparsed=preparsed)

    @cached_property
    def text(self) -> str:
        """The source text of the file."""
        return self.project.read_text(self.file)

    def get_line_number(self, key_path: KeyPath) -> int:
        """Return the line of the value at `key_path`, or of its nearest ancestor if the file has no such value."""
        while key_path and key_path not in self._line_numbers:
            key_path = key_path[:-1]
        return self._line_numbers[key_path] if key_path else 1

    def get_origin(self, *key_path: str | int) -> SourceOrigin:
        """Return the location of the value at `key_path`, for the `origin` of a case or a check."""
        return SourceOrigin(self.file, key_path)

    def get_root_mapping(self) -> dict[str, Any]:
        """Return `data`. Raise InputError if it is not a mapping."""
        if isinstance(self.data, dict):
            return self.data
        return self.convert_value(self.data, (), dict[str, Any])

    def create_error(self, rule: str, key_path: KeyPath, message: str, fix: str = "") -> InputError:
        """Return an error about the value at `key_path`. `rule` is a rule id of `check`, usually "schema"."""
        if key_path:
            message = f"{format_key_path(key_path)}: {message}"
        return InputError(rule, self.file, message, fix, self.get_line_number(key_path))

    def report_problem(self, rule: str, key_path: KeyPath, message: str, fix: str, *, is_error: bool = False) -> None:
        """Record a problem with the value at `key_path` that does not prevent any case from running."""
        line_number = self.get_line_number(key_path)
        problem = Problem(rule, self.file, line_number, message, fix, severity="error" if is_error else "warning")
        self.project.load_problems.append(problem)

    def report_unknown_keys(self, keys: Iterable[str], key_path: KeyPath, valid_keys: Collection[str]) -> None:
        """Warn about each of `keys` that looks like a misspelling of one of `valid_keys`.

        `keys` belong to the mapping at `key_path`. Other unknown keys are ignored, for formats that allow any key.
        """
        for key in keys:
            if key in valid_keys:
                continue
            closest_key = _find_closest_key(key, tuple(valid_keys))
            if closest_key:
                fix = f"Did you mean {format_value(closest_key)}?"
                self.report_problem("unknown-key", (*key_path, key), f"{format_value(key)} is not read", fix)

    def convert_value[T](self, value: Any, key_path: KeyPath, expected_type: type[T]) -> T:
        """Convert `value`, located at `key_path`, to `expected_type`, which is any type that msgspec supports.

        Raise InputError if `value` does not match the type.
        """
        if self.has_inferred_types:
            value = coerce_scalars_to_type(value, expected_type)
        try:
            return msgspec.convert(value, expected_type)
        except (msgspec.ValidationError, UnicodeEncodeError) as error:  # A lone surrogate causes UnicodeEncodeError.
            violation = _find_type_violation(value, expected_type)
            if violation is None:
                raise self.create_error("schema", key_path, str(error)) from None
            raise self._create_violation_error(key_path, violation) from None

    def validate_value(self, value: Any, key_path: KeyPath, schema_name: str, *definition_names: str) -> None:
        """Raise InputError if `value`, located at `key_path`, violates the bundled schema `schema_name`.

        With `definition_names`, validate against those definitions of the schema instead.
        """
        for definition_name in definition_names or (None,):
            validator = _get_schema_validator(schema_name, definition_name)
            violation = select_violation(validator.iter_errors(value))
            if violation is not None:
                raise self._create_violation_error(key_path, violation)

    @cached_property
    def _line_numbers(self) -> dict[KeyPath, int]:
        """The line of each value of a JSON file. For other files, the constructor sets this attribute."""
        return dict(strict_json.iter_key_path_lines(self.text))

    def _create_violation_error(self, key_path: KeyPath, violation: SchemaViolation) -> InputError:
        return self.create_error(violation.rule, (*key_path, *violation.key_path), violation.message, violation.fix)

    def _parse_json(self) -> Any:
        text = self.text
        try:
            return strict_json.parse_strict_json(text)
        except json.JSONDecodeError as error:
            message = f"invalid JSON: {strict_json.describe_json_error(error)} (column {error.colno})"
            raise InputError("syntax", self.file, message if text.strip() else "is empty", line=error.lineno) from None
        except strict_json.DuplicateKeyError as error:
            raise InputError("syntax", self.file, str(error), "Keep one", self._find_duplicate_key_line()) from None
        except ValueError as error:
            raise InputError("syntax", self.file, str(error)) from None

    def _find_duplicate_key_line(self) -> int:
        seen_key_paths = set()
        for key_path, line_number in strict_json.iter_key_path_lines(self.text):
            if key_path in seen_key_paths:
                return line_number
            seen_key_paths.add(key_path)
        return 1


def read_struct_file[T](project: Project, file: str, expected_type: type[T]) -> T:
    """Parse `file` and convert its content to `expected_type`. Raise InputError if either step fails."""
    document = Document(project, file)
    return document.convert_value(document.data, (), expected_type)


@cache
def load_schema(name: str) -> dict[str, Any]:
    """Return the bundled JSON Schema `name`."""
    package_directory = Path(__file__).parent.parent
    schema_directory = package_directory / "schemas"
    # A wheel has the directory inside the package. A checkout has it next to the package.
    if not schema_directory.is_dir():
        schema_directory = package_directory.parent / "schemas"
    schema: dict[str, Any] = json.loads((schema_directory / f"{name}.schema.json").read_bytes())
    return schema


def _find_type_violation(value: Any, expected_type: Any) -> SchemaViolation | None:
    """Return why msgspec rejected `value`. It gives the reason only as prose, so the slower jsonschema is used."""
    return select_violation(_get_type_validator(expected_type).iter_errors(value))


@cache
def _get_schema_validator(schema_name: str, definition_name: str | None) -> Draft202012Validator:
    schema = load_schema(schema_name)
    return Draft202012Validator(schema["$defs"][definition_name] if definition_name else schema)


@cache
def _get_type_validator(expected_type: Any) -> Draft202012Validator:
    return Draft202012Validator(msgspec.json.schema(expected_type))


@lru_cache(maxsize=256)
def _find_closest_key(key: str, valid_keys: tuple[str, ...]) -> str | None:
    return find_closest_match(key.lower(), valid_keys, cutoff=0.85)
