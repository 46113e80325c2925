"""The case: the request to an agent, and the expectations on its response."""

from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from skill_evals.checks.base import Check, EvidenceKind
from skill_evals.checks.triggers import TriggerCheck
from skill_evals.model.diagnostics import Problem, SourceOrigin
from skill_evals.model.episodes import EMPTY_SCENARIO, Scenario
from skill_evals.model.input_files import compute_files_digest
from skill_evals.model.serialization import compute_digest
from skill_evals.model.targets import InstructionExcerpt, Target

_NO_ORIGIN = SourceOrigin("")


class Case(Struct, frozen=True, kw_only=True):
    """A prompt, the environment in which it is sent, and the checks on the response. Every format loads to cases.

    `fault` is the error that prevented loading the case. Such a case is reported as ERROR and never run.
    `kind` names the format for display, and no behaviour depends on it.

    A format plugin should create its cases with `build_cases`, which validates them and finds the skill under test.
    To construct one directly, set `suite` to the path of its file, `id` to a unique `SUITE/NAME`, and `origin` to
    `document.get_origin(...)`. The `kind` of the plugin's format replaces the case's `kind`.
    """

    id: str
    suite: str
    kind: str
    origin: SourceOrigin
    prompt: str = ""
    checks: tuple[Check, ...] = ()
    excerpts: tuple[InstructionExcerpt, ...] = ()
    """Sections of the instructions under test, which are always sent as text."""
    framing: tuple[str, ...] = ()
    """The text that precedes the prompt in every variant."""
    targets: tuple[Target, ...] = ()
    """The instructions under test. They are installed if the agent loads skills, and otherwise sent as text."""
    distractors: tuple[Target, ...] = field(name="rivals", default=())
    """Other skills, installed with the targets so that the agent has a choice."""
    files: Mapping[str, bytes] = {}
    """The input files by workspace path. Accessing a value can read it from disk."""
    scenario: Scenario = EMPTY_SCENARIO
    names_sandbox: bool = False
    """Whether `{sandbox}` in the prompt is replaced by the path of the workspace."""
    repeat: int | None = None
    """The number of trials that the case's file declares. `--repeat` overrides it."""
    timeout: float | None = None
    """The timeout in seconds that the case's file declares. `--timeout` overrides it."""
    xfail: str = ""
    skip: str = ""
    title: str = ""
    guidance: str = ""
    expects_refusal: bool = False
    tags: tuple[str, ...] = ()
    skill: str = ""
    category: str = ""
    severity: str = ""
    fault: Problem | None = None
    is_from_other_tool: bool = False
    """Whether the case comes from another tool's suite, whose scripts expect that tool's shell options."""
    unapplied_settings: tuple[str, ...] = ()
    """The names of the limits and thresholds that the case's suite declares and that are not applied."""

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def trigger(self) -> TriggerCheck | None:
        """The check of a trigger case, which tests which skill the prompt selects, by a majority of trials."""
        if self.checks and isinstance(self.checks[0], TriggerCheck):
            return self.checks[0]
        return None

    @property
    def uses_plain_sh(self) -> bool:
        """Whether the case has a setup, `env` or a `command` check that must behave as in the tool it comes from."""
        if not self.is_from_other_tool:
            return False
        return bool(self.scenario.setup or self.scenario.env) or EvidenceKind.END_STATE in self.required_evidence

    @property
    def task_digest(self) -> str:
        """The digest of the request, excluding the instructions under test."""
        return compute_digest(self.prompt, self.framing, compute_files_digest(self.files), self.scenario)

    @property
    def checks_digest(self) -> str:
        """The digest of the checks and the guidance, excluding their locations in the file."""
        named_checks = [(check.digest_name, replace(check, origin=_NO_ORIGIN)) for check in self.checks]
        return compute_digest(named_checks, self.guidance)

    @property
    def required_evidence(self) -> frozenset[EvidenceKind]:
        """The kinds of evidence that the checks read."""
        return frozenset().union(*(check.get_requirements().evidence for check in self.checks))
