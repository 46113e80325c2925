"""The checks for Vally's negated file graders, which also pass if no file matches their path."""

from typing import override

from msgspec.structs import asdict

from skill_evals.checks.base import Check, CheckContext
from skill_evals.checks.predicates.base import resolve_file_pattern
from skill_evals.checks.predicates.text import ContainsCheck, RegexCheck, SearchPredicate
from skill_evals.model.results import CheckResult


class _OptionalFileContainsCheck(ContainsCheck, frozen=True, kw_only=True):
    digest_name = "OptionalFileContains"

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        return self.build_pass_result() if _is_file_missing(self, context) else super().grade(context)


class _OptionalFileRegexCheck(RegexCheck, frozen=True, kw_only=True):
    digest_name = "OptionalFileRegex"

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        return self.build_pass_result() if _is_file_missing(self, context) else super().grade(context)


def allow_missing_file(check: Check) -> Check:
    """Return `check`, changed to pass if its file is missing, provided that it is a negated search of a file."""
    if not (isinstance(check, ContainsCheck | RegexCheck) and check.file and check.negate):
        return check
    check_type = _OptionalFileContainsCheck if isinstance(check, ContainsCheck) else _OptionalFileRegexCheck
    return check_type(**asdict(check))


def _is_file_missing(check: SearchPredicate, context: CheckContext) -> bool:
    """Return whether no file in `context` matches `check.file`. Raise CheckError if the listing is incomplete."""
    return not resolve_file_pattern(check.file or "", context, is_negated=True, scope=check.file_scope)
