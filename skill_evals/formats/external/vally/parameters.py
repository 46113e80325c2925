"""Expansion of Vally's `${NAME}` and `${NAME=default}` placeholders. `$${` is a literal `${`."""

import itertools
import math
import posixpath
import re
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker, read_non_null_members
from skill_evals.model.diagnostics import KeyPath
from skill_evals.project.documents import Document
from skill_evals.project.yaml_parser import UnquotedScalar
from skill_evals.text.formatting import format_value

_MAX_COMBINATION_COUNT = 100
_PLACEHOLDER_PATTERN = re.compile(r"\$\$\{|\$\{(?P<name>[^}=]*)(?:=(?P<default>[^}]*))?\}")
_NON_STRING_SCALAR_PATTERN = re.compile(r"-?\d{1,15}(?:\.\d+)?|true|false")
# The YAML parser drops the tag of a list, so the tagged keys are found in the text.
_ZIPPED_KEY_PATTERN = re.compile(r"""(\w+)["']?\s*:\s*!zip\b""")

_ParameterValues = dict[str, str | Annotated[tuple[str, ...], Meta(min_length=1)]]


class _VallyParametersFileSpec(ExternalRecord, frozen=True):
    params: Any = None
    name_suffix: str = ""


class VallyParameterSet(Struct, frozen=True):
    """One value for each parameter, and the suffix of the names of the cases that use these values."""

    values: dict[str, str] = {}
    name_suffix: str = ""

    def interpolate_value(self, document: Document, key_path: KeyPath, value: Any) -> Any:
        """Return `value`, at `key_path` in `document`, with the placeholders in its keys and strings replaced.

        Raise InputError for a placeholder that has neither a value nor a default.
        """
        if isinstance(value, list):
            return [self.interpolate_value(document, (*key_path, index), item) for index, item in enumerate(value)]
        if isinstance(value, dict):
            members = {}
            for key, member in value.items():
                interpolated_key = self.interpolate_value(document, key_path, key)
                members[interpolated_key] = self.interpolate_value(document, (*key_path, key), member)
            return members
        if not isinstance(value, str) or "${" not in value:
            return value
        text = _PLACEHOLDER_PATTERN.sub(partial(self._resolve_placeholder, document, key_path), value)
        return UnquotedScalar(text) if _NON_STRING_SCALAR_PATTERN.fullmatch(text) else text

    def _resolve_placeholder(self, document: Document, key_path: KeyPath, placeholder: re.Match[str]) -> str:
        if placeholder["name"] is None:
            return "${"
        value = self.values.get(placeholder["name"], placeholder["default"])
        if value is None or not placeholder["name"].isidentifier():
            filename = posixpath.basename(get_parameters_path(document.file))
            message = f"the placeholder {format_value(placeholder[0])} has no value"
            fix = f"Set it under params in {filename}, or write $${{ for a literal ${{"
            raise document.create_error("schema", key_path, message, fix)
        return str(value)


def get_parameters_path(eval_file: str) -> str:
    """Return the path of the parameters file of `eval_file`, such as eval.params.yaml for eval.yaml."""
    stem, extension = posixpath.splitext(eval_file)
    return f"{stem}.params{extension}"


def list_parameter_sets(document: Document, config: Document | None) -> list[VallyParameterSet]:
    """Return each combination of the parameters that the eval file `document` refers to.

    Its parameters file overrides `config`, which is the nearest .vally.yaml.
    """
    referenced_names = _find_placeholder_names(str(document.data))
    if not referenced_names:
        return [VallyParameterSet()]
    sources = [config] if config else []
    suffix_template = ""
    parameters_path = get_parameters_path(document.file)
    if document.project.is_file(parameters_path):
        source = Document(document.project, parameters_path, infer_types=True)
        suffix_template = LeftoverTracker().read_record(source, (), source.data, _VallyParametersFileSpec).name_suffix
        referenced_names |= _find_placeholder_names(suffix_template)
        sources.append(source)

    values: _ParameterValues = {}
    zipped_names: set[str] = set()
    for source in sources:
        declared_values = read_non_null_members(source, (), source.data).get("params", {})
        source_values = source.convert_value(declared_values, ("params",), _ParameterValues)
        values |= {name: value for name, value in source_values.items() if name in referenced_names}
        zipped_names -= source_values.keys()
        zipped_names.update(_ZIPPED_KEY_PATTERN.findall(source.text))

    scalars = {name: value for name, value in values.items() if isinstance(value, str)}
    lists = {name: value for name, value in values.items() if isinstance(value, tuple)}
    parameter_sets = []
    for combination in _list_combinations(document, lists, zipped_names):
        combined_values = scalars | combination
        suffix = VallyParameterSet(combined_values).interpolate_value(document, (), suffix_template)
        if combination and not suffix_template:
            assignments = ", ".join(f"{name}={value}" for name, value in combination.items())
            suffix = f" [{assignments}]"
        parameter_sets.append(VallyParameterSet(combined_values, suffix))
    return parameter_sets


def _find_placeholder_names(text: str) -> set[str]:
    return {placeholder["name"] for placeholder in _PLACEHOLDER_PATTERN.finditer(text) if placeholder["name"]}


def _list_combinations(
    document: Document, lists: dict[str, tuple[str, ...]], zipped_names: set[str]
) -> list[dict[str, str]]:
    """Return the Cartesian product of `lists`, in which the lists in `zipped_names` form a single axis."""
    axes = []
    zipped_columns = []
    for name, values in lists.items():
        column = [{name: value} for value in values]
        if name in zipped_names:
            zipped_columns.append(column)
        else:
            axes.append(column)
    if len(set(map(len, zipped_columns))) > 1:
        raise document.create_error("schema", (), "its !zip parameters have different lengths")
    if zipped_columns:
        axes.append([_merge_assignments(row) for row in zip(*zipped_columns, strict=True)])
    if math.prod(map(len, axes)) > _MAX_COMBINATION_COUNT:
        raise document.create_error("schema", (), f"its parameters have over {_MAX_COMBINATION_COUNT} combinations")
    return [_merge_assignments(row) for row in itertools.product(*axes)]


def _merge_assignments(assignments: tuple[dict[str, str], ...]) -> dict[str, str]:
    return {**assignment for assignment in assignments}
