"""One trial of a case: build its episode, call the agent, grade the capture, and send open checks to the judge."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from skill_evals.agents.base import Agent
from skill_evals.case import Case
from skill_evals.checks.base import EvidenceKind
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.checks.triggers import build_routing_instructions
from skill_evals.grading.judge import JudgeRequest, JudgeVerdict, list_pending_questions
from skill_evals.grading.trial import grade_trial, resolve_suspected_error
from skill_evals.model.episodes import EMPTY_SCENARIO, Capture, Episode, FailureKind
from skill_evals.model.results import ExperimentArm, Status, TrialResult
from skill_evals.model.runs import OLD_VARIANT
from skill_evals.model.target_texts import join_target_texts
from skill_evals.model.targets import Target
from skill_evals.pipeline.predicted_errors import predict_case_error
from skill_evals.pipeline.scheduler import CallRequest, Task
from skill_evals.pipeline.settings import Settings
from skill_evals.store.recorder import RunRecorder
from skill_evals.text.formatting import format_value

_TEXT_REPLY_EVIDENCE = frozenset({EvidenceKind.TEXT, EvidenceKind.USAGE})


class DeliveryMode(Enum):
    """How the targets of a case reach the agent."""

    INSTALL = auto()
    """They are installed in the workspace as skills."""
    TEXT_AND_FILES = auto()
    """Their text precedes the prompt, and their reference files are in the workspace."""
    TEXT = auto()
    """Their text precedes the prompt. This is for an agent with no workspace."""


class TrialRunner:
    """Creates the task of each trial in a run."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        judge: Agent | None,
        settings: Settings,
        recorder: RunRecorder,
        *,
        is_benchmark: bool = False,
    ) -> None:
        self.judge = judge
        self._agents = agents
        self._settings = settings
        self._recorder = recorder
        self._is_benchmark = is_benchmark
        self._duplicate_indexes = _index_duplicate_agents(agents)

    def build_agent_episode(self, case: Case, agent_name: str) -> Episode:
        """Return the episode that runs `case` on `agent_name`, under the run's settings."""
        # `--timeout` is the agent's own limit, and takes precedence over the case's timeout.
        timeout_seconds = None if self._settings.timeout else case.timeout
        delivery_mode = get_delivery_mode(self._agents.get(agent_name), self._settings)
        return build_episode(case, delivery_mode, no_tools=self._settings.no_tools, timeout_seconds=timeout_seconds)

    def get_unsupported_reason(self, case: Case, agent_name: str) -> str | None:
        """Return why `case` cannot run on `agent_name`, or None if it can."""
        if case.fault:
            return str(case.fault)
        if not self._agents:
            return None
        agent = self._agents[agent_name]
        reason = agent.get_unsupported_reason(self.build_agent_episode(case, agent_name))
        has_judge = self.judge is not None
        return reason or predict_case_error(case, agent, allow_exec=self._settings.allow_exec, has_judge=has_judge)

    def run_trial(self, case: Case, arm: ExperimentArm, repeat_number: int) -> Task[TrialResult]:
        """Run `case` on the agent of `arm`, and grade the capture. `case` must be that of the variant of `arm`."""
        episode = self.build_agent_episode(case, arm.agent)
        capture = yield from self._call_agent(case, arm, episode, repeat_number)
        trial = yield from self._grade_capture(case, capture, repeat_number)
        installed_skills_text = ""
        if episode.installs or any(target.references or target.linked_files for target in case.targets):
            installed_skills_text = join_target_texts(case.targets)
        trial = replace(
            trial,
            variant=arm.variant,
            repeat_number=repeat_number,
            instructions_digest=self._recorder.add_instructions(episode.system),
            installed_skills_digest=self._recorder.add_instructions(installed_skills_text),
        )
        if self._is_benchmark:
            # A benchmark aggregates its cases only at the end, and must not keep every reply in memory until then.
            return self._recorder.offload_evidence(trial)
        return trial

    def grade_saved_capture(self, case: Case, repeat_number: int, capture: Capture) -> Task[TrialResult]:
        """Grade `capture` as a trial of `case`, without calling an agent."""
        trial = yield from self._grade_capture(case, capture, repeat_number)
        instructions_digest = self._recorder.add_instructions(build_inline_system_prompt(case))
        return replace(trial, repeat_number=repeat_number, instructions_digest=instructions_digest)

    def _call_agent(self, case: Case, arm: ExperimentArm, episode: Episode, repeat_number: int) -> Task[Capture]:
        agent = self._agents[arm.agent]
        # The session has validated each case as it was written, but not the variants that a benchmark derives.
        if self._is_benchmark:
            unsupported_reason = self.get_unsupported_reason(case, arm.agent)
            if unsupported_reason:
                return Capture(error=unsupported_reason, failure_kind=FailureKind.OTHER)
        if self._settings.keep_workspaces:
            name_parts = [arm.agent, case.id, f"{arm.variant}-{repeat_number}"]
            episode = replace(episode, name="/".join(filter(None, name_parts)))
        capture: Capture = yield CallRequest(
            agent=agent,
            episode=episode,
            case_id=case.id,
            attempt_key=self._build_attempt_key(arm, repeat_number),
            is_reusable=partial(self._is_reusable, case),
            resolve_suspected_error=partial(resolve_suspected_error, case),
        )
        return capture

    def _build_attempt_key(self, arm: ExperimentArm, repeat_number: int) -> tuple[int, ...]:
        """Return the part of the cache key that distinguishes this trial from others with the same episode."""
        duplicate_index = self._duplicate_indexes[arm.agent]
        if arm.variant == OLD_VARIANT:
            # The old variant must not reuse the failures that prompted the edit, or any edit would appear to help.
            return repeat_number, duplicate_index, 1
        if duplicate_index:
            return repeat_number, duplicate_index
        return (repeat_number,)

    def _is_reusable(self, case: Case, capture: Capture) -> bool:
        """Return whether `capture` may be cached: it decides the trigger `case`, or else it has visible text."""
        if case.trigger:
            return self._run_checks(case, capture).status.is_verdict
        return bool(extract_visible_text(capture.text).strip())

    def _grade_capture(self, case: Case, capture: Capture, repeat_number: int) -> Task[TrialResult]:
        """Run the checks of `case` on `capture`, then call the judge if its verdicts can affect the result."""
        trial = self._run_checks(case, capture)
        # A benchmark scores every check, so it needs the judge's verdicts even for a trial that has failed.
        if self.judge and (self._is_benchmark or trial.status is not Status.FAIL):
            trial = yield from _grade_with_judge(self.judge, case, trial, repeat_number)
        return trial

    def _run_checks(self, case: Case, capture: Capture) -> TrialResult:
        settings = self._settings
        return grade_trial(case, capture, exact=settings.exact, deterministic_only=settings.deterministic_only)


def get_delivery_mode(agent: Agent | None, settings: Settings) -> DeliveryMode:
    """Return how targets reach `agent`. They are installed if it loads skills, unless `settings` requests inline."""
    if agent is None or not agent.has_workspace:
        return DeliveryMode.TEXT
    if agent.adapter.skills_directory is None or settings.deliver == "inline":
        return DeliveryMode.TEXT_AND_FILES
    return DeliveryMode.INSTALL


def build_episode(
    case: Case,
    delivery_mode: DeliveryMode = DeliveryMode.TEXT,
    *,
    no_tools: bool = False,
    timeout_seconds: float | None = None,
) -> Episode:
    """Return the episode that runs `case`, with its targets delivered by `delivery_mode`.

    `no_tools` has no effect on a case that may need tools.
    """
    if case.trigger:
        return _build_trigger_episode(case, case.trigger.skill or "", delivery_mode, no_tools, timeout_seconds)

    targets = [target.to_self_contained() for target in case.targets]
    if delivery_mode is DeliveryMode.INSTALL:
        installed_skills = (*targets, *case.distractors)
        inline_targets = []
    else:
        installed_skills = ()
        inline_targets = targets
    allows_tools = not no_tools or bool(installed_skills) or _is_action_case(case)

    references: dict[str, bytes] = {}
    if allows_tools and delivery_mode is DeliveryMode.TEXT_AND_FILES:
        for target in inline_targets:
            references.update(target.references)

    watched_programs: set[str] = set()
    end_commands = []
    for check in case.checks:
        requirements = check.get_requirements()
        watched_programs.update(requirements.watched_programs)
        if requirements.end_command:
            end_commands.append(requirements.end_command)

    return Episode(
        case.prompt,
        _build_system_prompt(case, inline_targets),
        files=case.files,
        installs=installed_skills,
        references=references,
        scenario=case.scenario,
        watched_programs=tuple(sorted(watched_programs)),
        end_commands=tuple(end_commands),
        names_sandbox=case.names_sandbox,
        allows_tools=allows_tools,
        timeout=timeout_seconds,
        uses_plain_sh=case.uses_plain_sh,
    )


def build_inline_system_prompt(case: Case) -> str:
    """Return the text that precedes the prompt of `case` when no skill is installed.

    For a trigger case, it asks the agent which of the skills it would choose.
    """
    if case.trigger:
        routing_instructions = build_routing_instructions((*case.targets, *case.distractors))
        return "\n\n".join([*case.framing, routing_instructions])
    targets = [target.to_self_contained() for target in case.targets]
    return _build_system_prompt(case, targets)


def _build_system_prompt(case: Case, inline_targets: Iterable[Target]) -> str:
    """Join the texts of `inline_targets`, then the excerpts and the framing of `case`."""
    target_texts = [target.text for target in inline_targets if target.text]
    excerpt_texts = [excerpt.text for excerpt in case.excerpts if excerpt.text not in ("", *target_texts)]
    return "\n\n".join([*target_texts, *excerpt_texts, *case.framing])


def _build_trigger_episode(
    case: Case, skill_name: str, delivery_mode: DeliveryMode, no_tools: bool, timeout_seconds: float | None
) -> Episode:
    """Return the episode that shows whether the prompt of `case` triggers the skill `skill_name`."""
    episode = Episode(case.prompt, files=case.files, scenario=case.scenario, timeout=timeout_seconds)
    if delivery_mode is DeliveryMode.INSTALL:
        skills = (*case.targets, *case.distractors)
        return replace(episode, system="\n\n".join(case.framing), installs=skills, stop_at_skill=skill_name)
    allows_tools = not no_tools or _has_files_or_scenario(case)
    return replace(episode, system=build_inline_system_prompt(case), allows_tools=allows_tools)


def _has_files_or_scenario(case: Case) -> bool:
    return bool(case.files) or case.scenario != EMPTY_SCENARIO


def _is_action_case(case: Case) -> bool:
    """Return whether `case` involves more than a text reply."""
    return _has_files_or_scenario(case) or not case.required_evidence <= _TEXT_REPLY_EVIDENCE


def _index_duplicate_agents(agents: Mapping[str, Agent]) -> dict[str, int]:
    """Return, for each name in `agents`, the number of earlier agents with the same fingerprint.

    One command under two names is two independent samples, which must not share cached replies.
    """
    fingerprint_counts: Counter[str] = Counter()
    duplicate_indexes = {}
    for name, agent in agents.items():
        fingerprint = agent.fingerprint
        duplicate_indexes[name] = fingerprint_counts[fingerprint]
        fingerprint_counts[fingerprint] += 1
    return duplicate_indexes


def _grade_with_judge(judge: Agent, case: Case, trial: TrialResult, repeat_number: int) -> Task[TrialResult]:
    """Return `trial` with the verdicts of `judge` on its open checks. An incomplete reply is retried once."""
    if not list_pending_questions(trial.checks):
        return trial
    request = JudgeRequest(case, trial)
    episode = Episode(request.prompt)
    first_verdicts: dict[int, JudgeVerdict] = {}

    def merge_verdicts(reply: Capture) -> dict[int, JudgeVerdict]:
        """Return the verdicts in `reply` and `first_verdicts`, which take precedence."""
        reply_verdicts = {} if reply.error else request.parse_reply(reply.text)
        return reply_verdicts | first_verdicts

    def has_any_verdict(reply: Capture) -> bool:
        return bool(merge_verdicts(reply))

    def has_all_verdicts(reply: Capture) -> bool:
        return len(merge_verdicts(reply)) == request.question_count

    def clear_error_if_parsable(reply: Capture) -> Capture:
        if request.parse_reply(reply.text):
            return reply.with_error_cleared()
        return reply

    # The first reply is cached if it has any verdict, and the second only if it has all the remaining ones.
    reply = yield CallRequest(judge, episode, case.id, (repeat_number, 1), has_any_verdict, clear_error_if_parsable)
    if not reply.error and not has_all_verdicts(reply):
        first_verdicts = merge_verdicts(reply)
        reply = yield CallRequest(
            judge, episode, case.id, (repeat_number, 2), has_all_verdicts, clear_error_if_parsable
        )
    error_message = reply.error or f"no true or false verdict after 2 attempts: {format_value(reply.text.strip())}"
    return request.apply_verdicts(merge_verdicts(reply), f"the judge failed: {error_message}")
