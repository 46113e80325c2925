"""Predicates that search text."""

from typing import Annotated, Any, ClassVar, override

from msgspec import Meta

from skill_evals.checks.base import (
    CheckContext,
    NonEmptyText,
    NonEmptyTexts,
    NonNegativeInt,
    RegexFlags,
    RegexPattern,
    validate_pattern,
)
from skill_evals.checks.json_extraction import list_unescaped_variants
from skill_evals.checks.message_scope import (
    MessageScope,
    create_earlier_message_error,
    create_earlier_turn_error,
    list_earlier_turn_messages,
    require_earlier_turn_messages,
    select_messages,
    validate_scope,
)
from skill_evals.checks.predicates.base import ValueEvaluation, ValuePredicate
from skill_evals.checks.text_search import (
    TextMatch,
    count_phrase,
    find_pattern,
    find_phrase,
    is_specific_pattern,
    list_searchable_texts,
)
from skill_evals.model.results import CheckResult, Status
from skill_evals.text.formatting import format_count, format_list, format_value

_MAX_QUOTED_CHARACTERS = 400


class SearchPredicate(ValuePredicate, frozen=True, kw_only=True):
    """A predicate that searches the messages in `scope`, or every string of a value."""

    scope: MessageScope | None = None

    @property
    def is_text_forbidden(self) -> bool:
        """Whether the check requires the absence of a text."""
        return self.negate

    @property
    @override
    def is_one_file_sufficient(self) -> bool:
        return not self.negate

    @override
    def has_conclusive_match(self, result: CheckResult) -> bool:
        # A required text is not conclusive, because the missing message may be the last one.
        if self.field_path or self.scope == "last_message":
            return False
        return self.is_text_forbidden and result.status is Status.FAIL

    @override
    def validate(self) -> None:
        super().validate()
        validate_scope(self.scope, self.field_path or self.file)

    @override
    def grade_reply_text(self, context: CheckContext) -> CheckResult:
        result = self.grade_messages(select_messages(context, self.scope, is_forbidden=self.is_text_forbidden))
        if self.scope is None:
            self._require_unambiguous_scope(result, context)
        elif self.scope == "all_messages" and not self.has_conclusive_match(result):
            require_earlier_turn_messages(context)
        return result

    def _require_unambiguous_scope(self, result: CheckResult, context: CheckContext) -> None:
        """Raise InconclusiveError if a message of `context` outside the default scope contradicts `result`."""
        if self.is_text_forbidden:
            if result.status is Status.PASS and context.evidence.turn_count > 1:
                all_messages = [*list_earlier_turn_messages(context), *context.messages]
                if self.grade_messages(all_messages).status is Status.FAIL:
                    raise create_earlier_turn_error()
                require_earlier_turn_messages(context)
        elif result.status is Status.FAIL and len(context.messages) > 1:
            turn_result = self.grade_messages(context.messages)
            if turn_result.status is Status.PASS:
                raise create_earlier_message_error()

    def search_texts(self, texts: list[str], displayed_value: Any) -> ValueEvaluation:
        """Search `texts`. If nothing is found, the description quotes `displayed_value`."""
        raise NotImplementedError

    @override
    def grade_messages(self, messages: list[str]) -> CheckResult:
        texts = [*list_unescaped_variants(message) for message in messages]
        return self.build_evaluation_result(self.search_texts(texts, messages[-1]))

    @override
    def evaluate_value(self, value: Any) -> ValueEvaluation:
        return self.search_texts(list_searchable_texts(value), value)


class RegexCheck(SearchPredicate, frozen=True, kw_only=True):
    """Passes if the regular expression `pattern` matches anywhere in the text."""

    type = "regex"
    digest_name = "Regex"
    pattern: RegexPattern
    flags: RegexFlags = ""

    @override
    def is_content_specific(self) -> bool:
        return not self.negate and is_specific_pattern(self.pattern, self.flags)

    @override
    def validate(self) -> None:
        super().validate()
        validate_pattern(self.pattern, self.flags)

    @override
    def search_texts(self, texts: list[str], displayed_value: Any) -> ValueEvaluation:
        match = find_pattern(self.pattern, texts, self.flags)
        if match:
            return ValueEvaluation(True, lambda: _append_match(f"matches /{self.pattern}/{self.flags}", match))
        return ValueEvaluation(
            False, lambda: _append_value(f"does not match /{self.pattern}/{self.flags}", displayed_value)
        )


class SubstringPredicate(SearchPredicate, frozen=True, kw_only=True):
    """A predicate that searches for literal phrases, ignoring typography."""

    flags: Annotated[
        str, Meta(pattern="^i*$", description="This type accepts only the flag i, which ignores letter case")
    ] = ""

    requires_all: ClassVar[bool] = True
    """Whether every phrase must be found. Otherwise one is sufficient."""

    @property
    def search_phrases(self) -> tuple[str, ...]:
        raise NotImplementedError

    @override
    def is_content_specific(self) -> bool:
        return not self.negate and any(character.isalnum() for character in "".join(self.search_phrases))

    @override
    def search_texts(self, texts: list[str], displayed_value: Any) -> ValueEvaluation:
        matches_by_phrase = {}
        missing_phrases = []
        for phrase in self.search_phrases:
            match = find_phrase(phrase, texts, ignore_case=bool(self.flags))
            if match:
                matches_by_phrase[phrase] = match
            else:
                missing_phrases.append(phrase)
        if not matches_by_phrase or (self.requires_all and missing_phrases):
            return ValueEvaluation(False, lambda: _describe_missing_phrases(missing_phrases, displayed_value))
        return ValueEvaluation(True, lambda: _describe_matched_phrases(matches_by_phrase))


class ContainsCheck(SubstringPredicate, frozen=True, kw_only=True):
    """Passes if the text contains `substring`."""

    type = "contains"
    digest_name = "Contains"
    substring: NonEmptyText

    @property
    @override
    def search_phrases(self) -> tuple[str, ...]:
        return (self.substring,)


class ContainsAllCheck(SubstringPredicate, frozen=True, kw_only=True):
    """Passes if the text contains every one of `substrings`."""

    type = "contains_all"
    digest_name = "ContainsAll"
    substrings: NonEmptyTexts

    @property
    @override
    def search_phrases(self) -> tuple[str, ...]:
        return self.substrings


class ContainsAnyCheck(ContainsAllCheck, frozen=True, kw_only=True):
    """Passes if the text contains at least one of `substrings`."""

    type = "contains_any"
    digest_name = "ContainsAny"
    requires_all = False


class OccurrenceCountCheck(ContainsCheck, frozen=True, kw_only=True):
    """Passes if `substring` occurs exactly `count` times in the text."""

    type = "count"
    digest_name = "Occurrences"
    count: NonNegativeInt

    @property
    @override
    def is_text_forbidden(self) -> bool:
        return self.count == 0 and not self.negate

    @property
    @override
    def is_one_file_sufficient(self) -> bool:
        return False

    @override
    def is_content_specific(self) -> bool:
        return super().is_content_specific() and self.count > 0

    @override
    def grade_messages(self, messages: list[str]) -> CheckResult:
        return self.grade_value("\n\n".join(messages))

    @override
    def evaluate_value(self, value: Any) -> ValueEvaluation:
        actual_count = count_phrase(self.substring, value, ignore_case=bool(self.flags))
        return ValueEvaluation(actual_count == self.count, lambda: self._describe_count(actual_count, value))

    def _describe_count(self, actual_count: int, value: Any) -> str:
        summary = f"has {format_value(self.substring)} {format_count(actual_count, 'time')} (count is {self.count})"
        return _append_value(summary, value)


def _describe_matched_phrases(matches_by_phrase: dict[str, TextMatch]) -> str:
    first_match, *_ = matches_by_phrase.values()
    return _append_match(f"contains {format_list(map(format_value, matches_by_phrase))}", first_match)


def _describe_missing_phrases(phrases: list[str], value: Any) -> str:
    return _append_value(f"does not contain {format_list(map(format_value, phrases))}", value)


def _append_match(summary: str, match: TextMatch) -> str:
    """Append a line to `summary` that quotes the text around `match`."""
    return f"{summary}\n  text {match.format_excerpt()}"


def _append_value(summary: str, value: Any) -> str:
    """Append a line to `summary` that quotes the start of `value`."""
    return f"{summary}\n  text {format_value(value, _MAX_QUOTED_CHARACTERS)}"
