"""Translation of waza's `command_mocks` to fake programs, and of their `expect_calls` to checks."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from skill_evals.checks.base import NonNegativeInt
from skill_evals.formats.common.input_files import resolve_declared_path
from skill_evals.formats.common.specs import StrictSpec
from skill_evals.formats.external.records import reject_unsupported_fields
from skill_evals.formats.external.regex_dialects import translate_go_regex
from skill_evals.formats.external.translation import PredicateSpec
from skill_evals.model.diagnostics import KeyPath
from skill_evals.model.episodes import FakeCommandRule
from skill_evals.project.documents import Document
from skill_evals.project.yaml_parser import coerce_scalars_to_json
from skill_evals.text.formatting import format_value
from skill_evals.text.patterns import compile_pattern

_EXHAUSTED_RULE = FakeCommandRule(stderr="the sequence of this command mock is exhausted\n", exit=127)


class _WazaCommandOutputSpec(StrictSpec, frozen=True, kw_only=True):
    stdout: Any = None
    stderr: str = ""
    exit_code: Annotated[int, Meta(ge=0, le=255)] = 0
    fixture: str = ""


class _WazaCommandStepSpec(_WazaCommandOutputSpec, frozen=True, kw_only=True):
    delay_ms: NonNegativeInt = 0


class _WazaCommandResponseSpec(_WazaCommandOutputSpec, frozen=True, kw_only=True):
    args: tuple[str, ...] | None = None
    args_regex: tuple[str, ...] | None = None
    environment: dict[str, str] = {}  # noqa: RUF012
    workdir: str = ""
    sequence: tuple[_WazaCommandStepSpec, ...] = ()


class WazaCommandMockSpec(StrictSpec, frozen=True, kw_only=True):
    """An entry of `command_mocks`."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", description="The name of an executable")]
    responses: Annotated[tuple[_WazaCommandResponseSpec, ...], Meta(min_length=1)]
    expect_calls: NonNegativeInt | None = None


class WazaCommandMockReader:
    """Reads the `command_mocks` at `key_path` in `document`. Fixture paths are relative to `eval_document`."""

    def __init__(
        self, eval_document: Document, document: Document, key_path: KeyPath, mocks: tuple[WazaCommandMockSpec, ...]
    ) -> None:
        self._eval_document = eval_document
        self._document = document
        self._key_path = (*key_path, "command_mocks")
        self._mocks = mocks

    def read_rules(self) -> dict[str, tuple[FakeCommandRule, ...]]:
        """Return the rules of each fake program by its name."""
        rules_by_name = {}
        for mock_index, mock in enumerate(self._mocks):
            mock_key_path = (*self._key_path, mock_index)
            if mock.name in rules_by_name:
                message = f"{format_value(mock.name)} is mocked twice"
                raise self._document.create_error("schema", (*mock_key_path, "name"), message, "Merge the responses")
            rules: list[FakeCommandRule] = []
            for index, response in enumerate(mock.responses):
                rules += self._translate_response((*mock_key_path, "responses", index), response)
            rules_by_name[mock.name] = tuple(rules)
        return rules_by_name

    def iter_call_count_specs(self) -> Iterator[PredicateSpec]:
        """Yield a `ran` predicate for each mock with `expect_calls`. Failed calls count too."""
        for mock in self._mocks:
            call_count = mock.expect_calls
            if call_count is not None:
                yield {"type": "ran", "command": mock.name, "succeeded": "any", "min": call_count, "max": call_count}

    def _translate_response(self, key_path: KeyPath, response: _WazaCommandResponseSpec) -> list[FakeCommandRule]:
        """Return one rule for `response`, or one for each step of its `sequence` and one for any later call."""
        reason = "a fake program selects its response by the arguments"
        reject_unsupported_fields(self._document, key_path, response, environment=reason, workdir=reason)
        argument_patterns = self._translate_arguments(key_path, response)
        rules = [self._translate_output(key_path, response)]
        if response.sequence:
            if rules != [FakeCommandRule()]:
                message = "sequence excludes stdout, stderr, exit_code and fixture"
                raise self._document.create_error("schema", key_path, message)
            rules = [*self._translate_sequence(key_path, response.sequence), _EXHAUSTED_RULE]
        return [replace(rule, argument_patterns=argument_patterns) for rule in rules]

    def _translate_sequence(
        self, key_path: KeyPath, steps: tuple[_WazaCommandStepSpec, ...]
    ) -> Iterator[FakeCommandRule]:
        for index, step in enumerate(steps):
            step_key_path = (*key_path, "sequence", index)
            reject_unsupported_fields(self._document, step_key_path, step, delay_ms="a fake responds immediately")
            yield replace(self._translate_output(step_key_path, step), times=1)

    def _translate_arguments(self, key_path: KeyPath, response: _WazaCommandResponseSpec) -> tuple[str, ...]:
        """Return a pattern for each whole argument that `response` expects."""
        if (response.args is None) == (response.args_regex is None):
            raise self._document.create_error("schema", key_path, "requires exactly one of args and args_regex")
        patterns = [re.escape(argument) for argument in response.args or ()]
        for index, go_pattern in enumerate(response.args_regex or ()):
            pattern = translate_go_regex(go_pattern)
            try:
                compile_pattern(pattern)
            except ValueError as error:
                message = f"bad pattern {format_value(go_pattern)}: {error}"
                raise self._document.create_error("bad-pattern", (*key_path, "args_regex", index), message) from None
            patterns.append(pattern)
        return tuple(rf"\A(?:{pattern})\Z" for pattern in patterns)

    def _translate_output(self, key_path: KeyPath, output: _WazaCommandOutputSpec) -> FakeCommandRule:
        """Return an unconditional rule for `output`. A `stdout` that is not a string is printed as JSON."""
        stdout = coerce_scalars_to_json(output.stdout)
        if output.fixture:
            if stdout is not None:
                raise self._document.create_error("schema", key_path, "stdout and fixture are mutually exclusive")
            fixture_path = resolve_declared_path(self._eval_document, ("command_mocks",), output.fixture)
            stdout = self._document.project.read_text(fixture_path)
        if not isinstance(stdout, str | None):
            stdout = json.dumps(stdout, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return FakeCommandRule(stdout=stdout or "", stderr=output.stderr, exit=output.exit_code)
