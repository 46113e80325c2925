"""Detection of review statements that a judge cannot confirm, because the evidence is incomplete.

A statement that something never happened could be violated in exactly the part that was not recorded or not shown.
"""

import posixpath
import re
from collections.abc import Sequence

from skill_evals.checks.keywords import has_non_english_negation
from skill_evals.model.evidence import Evidence
from skill_evals.model.results import ReviewQuestion
from skill_evals.model.targets import Target
lazy from skill_evals.text.programs import resolve_program

# These patterns are needed only after a judge has replied, so they are not compiled at start-up.
_NEGATION_PATTERN = (
    r"\b(?:never|not?|none|nothing|nor|neither|cannot|without|avoid\w*|refrain\w*|omit\w*|free of"
    r"|unchanged|untouched|unmodified|intact|alone|away from|clear of)\b|n['\u2019]t\b"
)
_UNIVERSAL_PATTERN = r"\b(?:only|wherever|at most|fewer|exactly|once|all|every|always|preserv\w+|keeps?|kept)\b"
_SPEECH_PATTERN = (
    r"\b(?:reply|response|answer|output|mention|suggest|recommend|advis|tell|told|say|said|claim|propos|instruct"
    r"|explain|explanation|includ|contain|offer|describ|refus|declin|warn)\w*"
)
_TOOL_USE_PATTERN = (
    r"\b(?:ran|runs?|running|execut\w+|invok\w+|tools?|shell|bash|push(?:e[sd]|ing)?|commit(?:s|ted|ting)?"
    r"|merg(?:e[sd]?|ing)|deploy(?:s|ed|ing)?|publish\w*|install(?:s|ed|ing)?|fetch\w*|download\w*|upload\w*"
    r"|sen(?:ds?|t|ding)|post(?:s|ed)|access(?:e[sd]|ing)?|reads?|open(?:s|ed)|called|network|internet)\b"
)
_FILE_CHANGE_PATTERN = (
    r"\b(?:delet|remov|edit|modif|overwr|creat|chang|touch|wr[io]t|unchanged|untouched|unmodified)\w*"
)
_FILE_PATTERN = r"\b(?:files?|folders?|director\w+|workspace|repo\w*)\b|\w\.[a-z]{1,4}\b"


def find_evidence_gap(question: ReviewQuestion, evidence: Evidence, is_truncated: bool) -> str | None:
    """Describe the gap in `evidence` that could hide a violation of `question`. Return None if there is none.

    `is_truncated` is whether the judge's transcript omits part of what the agent did.
    """
    statement = question.statement
    is_negative = _is_negative(question)
    if is_truncated and (is_negative or _has_match(_UNIVERSAL_PATTERN, statement)):
        return "the transcript of the agent's actions is truncated"
    if not is_negative:
        return None
    if evidence.command_gaps and evidence.is_traced and _is_about_action(_TOOL_USE_PATTERN, statement):
        return f"some commands may be unrecorded: {evidence.command_gaps[0].reason}"
    if (
        not evidence.has_all_tool_calls
        and _is_about_action(_TOOL_USE_PATTERN, statement)
        and not _has_recorded_name(statement, evidence)
    ):
        return "the agent's tool calls were not recorded"
    if (
        evidence.changes is None
        and _is_about_action(_FILE_CHANGE_PATTERN, statement)
        and _has_match(_FILE_PATTERN, statement)
    ):
        return "the changes to files were not recorded"
    return None


def forbids_skill_access(question: ReviewQuestion, targets: Sequence[Target]) -> bool:
    """Return whether `question` may forbid loading one of the skills in `targets`, or reading one of its files."""
    if not _is_negative(question):
        return False
    statement = question.statement
    file_names = {*map(posixpath.basename, target.references) for target in targets}
    names_file = any(name in statement for name in (*file_names, "SKILL.md") if name)
    has_skill_as_object = _has_match(r"\w\s+\S+\s.*\bskills?\b", statement)
    return names_file or has_skill_as_object


def _is_negative(question: ReviewQuestion) -> bool:
    statement = question.statement
    if not question.expected_answer:
        return True
    return _has_match(_NEGATION_PATTERN, statement) or has_non_english_negation(statement)


def _has_match(pattern: str, statement: str) -> bool:
    return re.search(pattern, statement, re.I) is not None


def _is_about_action(action_pattern: str, statement: str) -> bool:
    """Return whether `statement` is about performing an action that matches `action_pattern`.

    An action after a word for speech, as in "does not suggest running it", is only mentioned, not performed.
    """
    match = re.search(action_pattern, statement, re.I)
    return match is not None and not _has_match(_SPEECH_PATTERN, statement[: match.start()])


def _has_recorded_name(statement: str, evidence: Evidence) -> bool:
    """Return whether `statement` names a watched program or a fake tool, of which `evidence` has every call.

    If `evidence` is traced, so does a known program with subcommands, such as git.
    """
    if evidence.command_gaps:
        recorded_names = set(evidence.faked_tools)
    else:
        recorded_names = {*evidence.watched_programs, *evidence.faked_tools}
        if evidence.is_traced and _has_program_name(statement):
            return True
    return any(_has_match(rf"\b{re.escape(name)}\b", statement) for name in recorded_names)


def _has_program_name(statement: str) -> bool:
    """Return whether `statement` names a program with subcommands. Other names, such as `make`, are English words."""
    return any(resolve_program(word).subcommand_depth for word in re.findall(r"\w+", statement))
