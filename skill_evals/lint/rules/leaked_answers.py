"""The rule `leaked-answer`: cases whose prompt, input files or instructions reveal the expected answer."""

import json
import re
from collections.abc import Iterator
from typing import Any

from skill_evals.case import Case
from skill_evals.lint.context import LintContext
from skill_evals.lint.expectations import ExpectedLeaf, build_literal_answer, iter_case_leaves
from skill_evals.model.diagnostics import Problem
from skill_evals.text.formatting import format_key_path, format_value

_ANSWER_FILE_PATH = re.compile("expected|answer|solution")
_MIN_DISTINCTIVE_PROMPT_LENGTH = 60


def find_leaked_answers(context: LintContext) -> Iterator[Problem]:
    """Report the first leak of each case: in its prompt, in an input file, or as an example in the instructions."""
    removal_fix = "Remove it, so that the agent must derive the answer"
    for case in context.valid_cases:
        if leaf := _find_leaked_leaf(case):
            field_label = format_key_path(leaf.key_path)
            message = f"the prompt states that {format_value(leaf.value)} is the answer for {field_label}"
            yield context.create_warning("leaked-answer", case, message, removal_fix)
        elif path := _find_answer_file(case):
            message = f"the input file {path} contains the expected answer"
            yield context.create_warning("leaked-answer", case, message, removal_fix)
        elif _is_prompt_in_instructions(context, case):
            message = "the prompt occurs verbatim in the instructions under test"
            yield context.create_warning("leaked-answer", case, message, "Use a prompt that they do not quote")


def _find_leaked_leaf(case: Case) -> ExpectedLeaf | None:
    for leaf in iter_case_leaves(case):
        if _is_labeled_as_answer(leaf, case.prompt):
            return leaf
    return None


def _is_labeled_as_answer(leaf: ExpectedLeaf, prompt: str) -> bool:
    """Return whether `prompt` labels the value of `leaf` as the answer.

    An occurrence without a label is not a leak, because the task may be to extract that value from `prompt`.
    """
    if len(leaf.key_path) > 1 or not leaf.is_literal or not isinstance(leaf.value, str | int | float):
        return False
    value_text = leaf.value if isinstance(leaf.value, str) else json.dumps(leaf.value)
    if not value_text or value_text not in prompt:
        return False
    key_label = rf"\b(?:expected|correct|right|answer)\b[^\n.]{{0,80}}?\b{re.escape(leaf.check.name)}\b"
    generic_label = r"\b(?:the|expected|correct|right) answer\b"
    pattern = rf"(?:{key_label}|{generic_label})\W{{1,6}}(?:is\W{{1,3}})?{re.escape(value_text)}(?![\w-])"
    return re.search(pattern, prompt, re.IGNORECASE) is not None


def _find_answer_file(case: Case) -> str | None:
    """Return the path of an input file of `case` that is named like an answer and equals the expected one."""
    if not case.files:
        return None
    answer = build_literal_answer(case)
    if not answer:
        return None
    for path in case.files:
        if _ANSWER_FILE_PATH.search(path) and _parse_json_or_none(case.files[path]) == answer:
            return path
    return None


def _parse_json_or_none(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        return None


def _is_prompt_in_instructions(context: LintContext, case: Case) -> bool:
    prompt = case.prompt.strip()
    if len(prompt) < _MIN_DISTINCTIVE_PROMPT_LENGTH:
        return False
    return any(prompt in shared_text.text for shared_text in context.get_instructions(case).shared_texts)
