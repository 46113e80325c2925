"""JMESPath evaluation with limits on time and size, which distinguishes a missing key from a null value.

The library does neither, so this module extends its interpreter, and pyproject.toml pins its version.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, override

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter
from msgspec import Struct

from skill_evals.errors import CheckError
from skill_evals.text.formatting import format_single_line, format_suggestion, format_value
from skill_evals.text.patterns import enforce_time_limit
from skill_evals.text.strict_json import get_json_children

JmespathNode = Any

UNQUOTED_LITERALS = frozenset({"true", "false", "null"})
"""JMESPath parses these as key names unless they are in backticks, although the author means a literal."""

_CONSTRUCTOR_NODE_TYPES = ("multi_select_list", "multi_select_dict", "function_expression")
_FALLBACK_NODE_TYPES = ("field", "subexpression", "index_expression", "or_expression")
_QUOTED_TEXT = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")
_FUNCTION_CALL = re.compile(r"(\w+)\s*\(")
# A constructed value may be this many characters, plus this many times the size of the answer.
_BASE_RESULT_SIZE = 1_000_000
_MAX_GROWTH_FACTOR = 8
_VISITS_PER_TIME_CHECK = 64


class JmespathResult(Struct, frozen=True):
    """The value of an expression, and what its evaluation observed."""

    value: Any
    has_missing_key: bool
    """Whether the expression names a key that is absent from every value to which it was applied."""
    has_projection: bool
    has_missing_key_comparison: bool
    """Whether a filter compares such a key, so that its selection is meaningless."""
    has_null_field: bool
    """Whether a key outside any filter has the value null."""


@lru_cache(maxsize=4096)
def compile_jmespath(expression: str) -> JmespathNode:
    """Return the syntax tree of `expression`. Raise ValueError if it is invalid or calls an unknown function."""
    try:
        tree = jmespath.compile(expression).parsed
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    unquoted_text = _QUOTED_TEXT.sub("", expression)
    for name in _FUNCTION_CALL.findall(unquoted_text):
        if name not in Functions.FUNCTION_TABLE:
            raise ValueError(f"there is no function {name}. {format_suggestion(name, Functions.FUNCTION_TABLE)}")
    return tree


def list_referenced_keys(expression: str) -> list[str]:
    """Return the keys of the answer that `expression` reads, excluding the keys that it defines itself."""
    tree = compile_jmespath(expression)
    defined_keys = {node["value"] for node in _iter_nodes_of_type(tree, "key_val_pair")}
    excluded_keys = defined_keys | UNQUOTED_LITERALS
    return [node["value"] for node in _iter_nodes_of_type(tree, "field") if node["value"] not in excluded_keys]


def iter_literal_comparisons(expression: str) -> Iterator[tuple[str, str]]:
    """Yield the key and the string of each comparison in `expression` between a key and a string literal."""
    for node in _iter_nodes_of_type(compile_jmespath(expression), "comparator"):
        operands_by_type = {operand["type"]: operand.get("value") for operand in node["children"]}
        if "field" in operands_by_type and isinstance(operands_by_type.get("literal"), str):
            yield operands_by_type["field"], operands_by_type["literal"]


def iter_key_comparisons(expression: str) -> Iterator[tuple[str, str]]:
    """Yield each pair of keys that `expression` compares with each other."""
    for node in _iter_nodes_of_type(compile_jmespath(expression), "comparator"):
        left, right = node["children"]
        if left["type"] == right["type"] == "field":
            yield left["value"], right["value"]


def evaluate_jmespath(expression: str, answer: Any) -> JmespathResult:
    """Evaluate `expression` on `answer`. Raise CheckError if that fails or exceeds a limit."""
    interpreter = _JmespathInterpreter(answer)
    tree = compile_jmespath(expression)
    try:
        value = interpreter.visit(tree, answer)
    except JMESPathTypeError, TypeError:  # A value in the answer does not have the type that the expression requires.
        value = None
    except (ValueError, RecursionError) as error:
        reason = format_single_line(str(error))
        raise CheckError(f"the field {format_value(expression)} cannot be evaluated: {reason}") from None
    missing_node_ids = interpreter.attempted_node_ids - interpreter.resolved_node_ids
    compared_node_ids = map(id, _iter_nodes_compared_in_filters(tree))
    return JmespathResult(
        value=value,
        has_missing_key=bool(missing_node_ids),
        has_projection=interpreter.has_projection,
        has_missing_key_comparison=bool(missing_node_ids) and not missing_node_ids.isdisjoint(compared_node_ids),
        has_null_field=interpreter.has_null_field,
    )


def _iter_nodes(node: JmespathNode) -> Iterator[JmespathNode]:
    yield node
    for child in node["children"]:
        if isinstance(child, dict):  # The children of a slice are integers.
            yield from _iter_nodes(child)


def _iter_nodes_of_type(tree: JmespathNode, *node_types: str) -> Iterator[JmespathNode]:
    for node in _iter_nodes(tree):
        if node["type"] in node_types:
            yield node


def _iter_nodes_compared_in_filters(tree: JmespathNode) -> Iterator[JmespathNode]:
    """Yield the operands of comparisons and calls in the filters of `tree`. A test such as `[?secret]` has none."""
    for filter_node in _iter_nodes_of_type(tree, "filter_projection"):
        condition = filter_node["children"][2]
        for node in _iter_nodes_of_type(condition, "comparator", "function_expression"):
            yield from _iter_nodes(node)


class _JmespathInterpreter(TreeInterpreter):
    """An interpreter that records which key and index lookups it attempted, and which of them ever succeeded."""

    def __init__(self, answer: Any) -> None:
        super().__init__()
        self.attempted_node_ids: set[int] = set()
        self.resolved_node_ids: set[int] = set()
        self.has_projection = False
        self.has_null_field = False
        self._answer = answer
        self._filter_depth = 0
        self._visit_count = 0
        self._size_cache: dict[int, tuple[int, Any]] = {}

    @override
    def visit(self, node: JmespathNode, *values: Any, **_: Any) -> Any:
        self._visit_count += 1
        if self._visit_count % _VISITS_PER_TIME_CHECK == 0:
            enforce_time_limit()
        result = super().visit(node, *values)
        if node["type"].endswith("projection"):
            self.has_projection = True
        if node["type"] in _CONSTRUCTOR_NODE_TYPES:
            max_size = _BASE_RESULT_SIZE + _MAX_GROWTH_FACTOR * self._estimate_size(self._answer)
            if self._estimate_size(result) > max_size:
                raise ValueError("its result is many times the size of the answer")
        return result

    @override
    def visit_field(self, node: JmespathNode, value: Any) -> Any:
        key = node["value"]
        is_present = isinstance(value, dict) and key in value
        self._record_lookup(node, is_present)
        if is_present and value[key] is None and not self._filter_depth:
            self.has_null_field = True
        return super().visit_field(node, value)

    @override
    def visit_index(self, node: JmespathNode, value: Any) -> Any:
        if not self._filter_depth:
            is_present = isinstance(value, list) and -len(value) <= node["value"] < len(value)
            self._record_lookup(node, is_present)
        return super().visit_index(node, value)

    @override
    def visit_filter_projection(self, node: JmespathNode, value: Any) -> Any:
        source, projection, condition = node["children"]
        items = self.visit(source, value)
        if not isinstance(items, list):
            return None
        self._filter_depth += 1
        results = []
        for item in items:
            if _is_false(self.visit(condition, item)):
                self._visit_skipped_branch(projection, item)
            else:
                results.append(self.visit(projection, item))
        self._filter_depth -= 1
        return [result for result in results if result is not None]

    @override
    def visit_and_expression(self, node: JmespathNode, value: Any) -> Any:
        left, right = node["children"]
        left_value = self.visit(left, value)
        if not _is_false(left_value):
            return self.visit(right, value)
        if self._filter_depth:
            self._visit_skipped_branch(right, value)
        return left_value

    @override
    def visit_or_expression(self, node: JmespathNode, value: Any) -> Any:
        left, right = node["children"]
        # Outside a filter, `a || b` expresses a fallback, so `a` may be missing.
        if not self._filter_depth and left["type"] in _FALLBACK_NODE_TYPES:
            left_value = self._visit_optional(left, value)
        else:
            left_value = self.visit(left, value)
        if _is_false(left_value):
            return self.visit(right, value)
        if self._filter_depth:
            self._visit_skipped_branch(right, value)
        return left_value

    @override
    def visit_function_expression(self, node: JmespathNode, value: Any) -> Any:
        if node["value"] != "not_null":
            return super().visit_function_expression(node, value)
        for argument in node["children"]:
            result = self._visit_optional(argument, value)
            if result is not None:
                return result
        return None

    def _record_lookup(self, node: JmespathNode, is_present: bool) -> None:
        self.attempted_node_ids.add(id(node))
        if is_present:
            self.resolved_node_ids.add(id(node))

    def _visit_skipped_branch(self, node: JmespathNode, value: Any) -> None:
        """Visit `node`, whose value is not needed, only to record whether its keys are present in `value`."""
        filter_depth = self._filter_depth
        with suppress(JMESPathTypeError, TypeError):
            self.visit(node, value)
        self._filter_depth = filter_depth

    def _visit_optional(self, node: JmespathNode, value: Any) -> Any:
        """Visit `node` without counting its failed lookups as missing keys."""
        attempted_node_ids = self.attempted_node_ids
        self.attempted_node_ids = set()
        try:
            return self.visit(node, value)
        finally:
            self.attempted_node_ids = attempted_node_ids

    def _estimate_size(self, value: Any) -> int:
        """Estimate the length of `value` as JSON. Its parts can be shared, so that may far exceed its memory size."""
        if isinstance(value, str):
            return 4 + len(value)
        if not isinstance(value, list | dict):
            return 4
        if id(value) not in self._size_cache:
            size = 4 + sum(map(self._estimate_size, get_json_children(value)))
            self._size_cache[id(value)] = size, value  # The reference prevents the reuse of the id.
        return self._size_cache[id(value)][0]


def _is_false(value: Any) -> bool:
    """Return whether JMESPath treats `value` as false. Unlike in Python, 0 is true."""
    return value is None or value is False or value in ("", [], {})
