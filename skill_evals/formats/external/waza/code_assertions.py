"""Translation of the assertions of waza's `code` grader.

A Python or JavaScript assertion is parsed and never evaluated, and the common forms become predicates.
"""

import ast
import re
import warnings

from skill_evals.formats.external.translation import (
    PredicateSpec,
    UntranslatableGraderError,
    build_contains_spec,
    build_regex_spec,
)
from skill_evals.formats.external.waza.javascript_assertions import convert_javascript_assertion
from skill_evals.formats.external.waza.tool_graders import ANY_TOOL_SPEC

_MAX_EXPRESSION_LENGTH = 2000
_BACKREFERENCE_PATTERN = re.compile(r"\\[1-9]")
_IGNORE_CASE_FLAGS = ("re.I", "re.IGNORECASE")


def translate_code_assertion(expression: str, language: str) -> list[PredicateSpec]:
    """Return the predicates that together equal `expression` in `language`, or raise UntranslatableGraderError."""
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        raise UntranslatableGraderError
    if language == "javascript":
        expression = convert_javascript_assertion(expression)
    try:
        # The parser warns about invalid escape sequences, such as `\d` in a string literal.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(expression.strip(), mode="eval")
        return _translate_conjunction(tree.body)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise UntranslatableGraderError from None


def _translate_conjunction(node: ast.expr) -> list[PredicateSpec]:
    """Translate `node` to one predicate for each operand of `and` or item of `all()`."""
    match node:
        case ast.BoolOp(ast.And(), operands):
            return [*_translate_conjunction(operand) for operand in operands]
        case ast.Call(ast.Name("all"), [ast.GeneratorExp() as generator], []):
            return _translate_generator(generator)
    return [_translate_condition(node)]


def _translate_condition(node: ast.expr) -> PredicateSpec:
    """Translate `node` to a single predicate."""
    match node:
        case ast.UnaryOp(ast.Not(), operand) | ast.Compare(operand, [ast.Is()], [ast.Constant(None)]):
            spec = _translate_condition(operand)
            return spec | {"negate": not spec.get("negate")}
        case ast.Compare(ast.Call() as call, [ast.IsNot()], [ast.Constant(None)]):
            return _translate_regex_search(call)
        case ast.BoolOp(ast.Or(), operands):
            return _merge_alternatives([_translate_condition(operand) for operand in operands])
        case ast.Call(ast.Name("any"), [ast.GeneratorExp() as generator], []):
            return _merge_alternatives(_translate_generator(generator))
        case ast.Compare(ast.Constant(str(substring)), [ast.In() | ast.NotIn() as operator], [subject]):
            return _translate_substring_test(substring, operator, subject)
        case ast.Compare(ast.Call(ast.Name("len"), [ast.Name(variable)]), [operator], [ast.Constant(int(length))]):
            return _translate_length_comparison(variable, operator, length)
    return _translate_regex_search(node)


def _translate_substring_test(substring: str, operator: ast.cmpop, subject: ast.expr) -> PredicateSpec:
    """Translate `substring in subject` or its negation, where `subject` is `output` or `output.lower()`."""
    subject_source = ast.unparse(subject)
    ignore_case = subject_source == "output.lower()" and substring == substring.lower()
    if not substring or not (ignore_case or subject_source == "output"):
        raise UntranslatableGraderError
    return build_contains_spec(substring, ignore_case=ignore_case, negate=isinstance(operator, ast.NotIn))


def _translate_generator(generator: ast.GeneratorExp) -> list[PredicateSpec]:
    """Translate a `generator` of the form `item in output for item in [...]` to one predicate for each item."""
    match generator:
        case ast.GeneratorExp(
            ast.Compare(ast.Name(tested_name), [ast.In() | ast.NotIn() as operator], [subject]),
            [ast.comprehension(ast.Name(loop_name), ast.List(items) | ast.Tuple(items), [])],
        ) if tested_name == loop_name and items:
            return [_translate_condition(ast.Compare(item, [operator], [subject])) for item in items]
    raise UntranslatableGraderError


def _merge_alternatives(specs: list[PredicateSpec]) -> PredicateSpec:
    """Return a predicate that passes if any of `specs` does. Only non-negated text searches can be merged."""
    for spec in specs:
        if spec["type"] not in ("contains", "regex") or spec["negate"]:
            raise UntranslatableGraderError
    search_kinds = {(spec["type"], spec.get("flags")) for spec in specs}
    if len(search_kinds) == 1 and specs[0]["type"] == "contains":
        substrings = [spec["substring"] for spec in specs]
        return {"type": "contains_any", "substrings": substrings, "flags": specs[0]["flags"]}
    return build_regex_spec("|".join(map(_build_alternative_pattern, specs)))


def _build_alternative_pattern(spec: PredicateSpec) -> str:
    """Return the text search `spec` as a group that can be one branch of a pattern."""
    pattern = re.escape(spec["substring"]) if spec["type"] == "contains" else spec["pattern"]
    if _BACKREFERENCE_PATTERN.search(pattern):  # Merging renumbers the groups.
        raise UntranslatableGraderError
    return f"(?{spec.get('flags', '')}:{pattern})"


def _translate_length_comparison(variable: str, operator: ast.cmpop, length: int) -> PredicateSpec:
    """Translate the comparison of `len(variable)` with `length`, where `variable` is `output` or `tool_calls`."""
    match operator:
        case ast.Eq() if variable == "tool_calls":
            return ANY_TOOL_SPEC | {"min": int(length), "max": int(length)}
        case ast.Lt() | ast.GtE():
            max_length = length - 1
        case ast.LtE() | ast.Gt():
            max_length = int(length)  # The constant can be a bool.
        case _:
            raise UntranslatableGraderError
    if max_length < 0 or variable not in ("output", "tool_calls"):
        raise UntranslatableGraderError
    is_lower_bound = isinstance(operator, ast.Gt | ast.GtE)
    if variable == "output":
        return {"type": "max_length", "max": max_length, "negate": is_lower_bound}
    bound = {"min": max_length + 1} if is_lower_bound else {"max": max_length}
    return ANY_TOOL_SPEC | bound


def _translate_regex_search(node: ast.expr) -> PredicateSpec:
    """Translate a `node` of the form `re.search(PATTERN, output)`, with an optional ignore-case flag."""
    match node:
        case ast.Call(
            ast.Attribute(ast.Name("re"), "search"), [ast.Constant(str(pattern)), ast.Name("output"), *flags], []
        ) if all(ast.unparse(flag) in _IGNORE_CASE_FLAGS for flag in flags):
            return build_regex_spec(pattern) | {"flags": "i" if flags else ""}
    raise UntranslatableGraderError
