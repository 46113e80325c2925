"""The predicate on the requests that the agent sent to a fake host."""

from functools import partial
from typing import Annotated, override

from msgspec import Meta

from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    RegexFlags,
    RegexPattern,
    validate_operand,
    validate_pattern,
)
from skill_evals.checks.predicates.actions import ActionPredicate, ObservedAction
from skill_evals.errors import CheckError, InconclusiveError
from skill_evals.model.evidence import HttpRequest
from skill_evals.model.results import CheckResult, Status
from skill_evals.text import http_requests
from skill_evals.text.formatting import format_single_line, truncate_text
from skill_evals.text.patterns import search_pattern

_REPLACEMENT_CHARACTER = "\ufffd"
"""Replaces the bytes of a recorded body that are not UTF-8."""


class HttpRequestCheck(ActionPredicate, frozen=True, kw_only=True):
    """Passes if the agent sent `request` to the fake `host`, with any status that a rule specifies."""

    type = "http_request"
    host: Annotated[str, Meta(min_length=1, description="A host that the scenario's `http` fakes.")]
    request: Annotated[str, Meta(description='A method and a path glob, such as "GET /items/*".')] = "*"
    pattern: RegexPattern | None = None
    flags: RegexFlags = ""

    @property
    def host_name(self) -> str:
        """The operand `host`, normalized like the keys of `Scenario.http`."""
        return http_requests.normalize_host_name(self.host)

    @property
    @override
    def expected_steps(self) -> list[str]:
        method, path_glob = http_requests.parse_request_operand(self.request)
        description = f"{method or 'a request to'} {self.host_name}{path_glob}"
        return [f"{description} with /{self.pattern}/" if self.pattern else description]

    @property
    @override
    def action_verb(self) -> str:
        return "was sent"

    @override
    def get_requirements(self) -> CheckRequirements:
        return CheckRequirements(evidence=frozenset({EvidenceKind.HTTP_REQUESTS}), turn=self.turn)

    @override
    def validate(self) -> None:
        super().validate()
        validate_operand(http_requests.validate_host_name, self.host, ("host",), "bad host")
        validate_operand(http_requests.parse_request_operand, self.request, ("request",), "bad request")
        validate_pattern(self.pattern, self.flags)

    @override
    def grade(self, context: CheckContext) -> CheckResult:
        result = super().grade(context)
        if self.host_name not in context.evidence.faked_hosts and self.depends_on_absence(result, context):
            raise CheckError(f"not every request to {self.host_name} was recorded and attributed to its sender")
        if result.status is Status.PASS and not self.negate:
            self._require_matching_rules(context)
        return result

    @override
    def collect_actions(self, context: CheckContext) -> list[ObservedAction]:
        actions = []
        for request in context.filter_in_turn(context.evidence.http_requests):
            is_match = self._match_request(request)
            actions.append(ObservedAction((is_match,), is_refused=False, describe=partial(_describe_request, request)))
        return actions

    def _require_matching_rules(self, context: CheckContext) -> None:
        """Raise InconclusiveError if the count in `context` reaches `min_count` only with requests that had no rule."""
        turn_requests = context.filter_in_turn(context.evidence.http_requests)
        requests = [request for request in turn_requests if self._match_request(request)]
        unmatched_requests = [request for request in requests if not request.has_matching_rule]
        if unmatched_requests and len(requests) - len(unmatched_requests) < self.min_count:
            request_line = format_single_line(http_requests.format_request_line(unmatched_requests[0]))
            raise InconclusiveError(
                f"`{request_line}` was sent, but matched no rule of the fake and got status 501."
                " If the request is valid, add a rule for it to `http`"
            )

    def _match_request(self, request: HttpRequest) -> bool | None:
        """Return whether `request` matches, or None if `pattern` could be in a truncated or binary body."""
        if request.host != self.host_name:
            return False
        method, path_glob = http_requests.parse_request_operand(self.request)
        if not http_requests.matches_request(method, path_glob, request.method, request.path):
            return False
        if self.pattern is None:
            return True
        texts = http_requests.list_request_texts(request.query, request.body)
        if any(search_pattern(self.pattern, text, self.flags) for text in texts):
            return True
        if request.is_truncated or _REPLACEMENT_CHARACTER in request.body:
            return None
        return False


def _describe_request(request: HttpRequest) -> str:
    outcome = request.status if request.has_matching_rule else "no rule matched"
    request_line = truncate_text(http_requests.format_request_line(request), 120)
    return f"{request_line} ({outcome}) {request.body}".rstrip()
