"""The keys of a waza eval file and of a task."""

from typing import Annotated, Any

from msgspec import Meta

from skill_evals.checks.base import NonEmptyText, NonNegativeInt
from skill_evals.formats.common.leftovers import ExternalRecord
from skill_evals.formats.common.specs import PositiveInt, StrictSpec
from skill_evals.formats.external.waza.command_mocks import WazaCommandMockSpec
from skill_evals.formats.external.waza.mocks import WazaMockServerSpec

NonNegativeSeconds = Annotated[float, Meta(ge=0)]


class WazaConfigSpec(ExternalRecord, frozen=True):
    """The `config` of an eval file."""

    metadata_keys = ("parallel", "workers", "max_workers", "group_by")
    unapplied_keys = (
        "executor",
        "model",
        "reasoning_effort",
        "judge_model",
        "judge_reasoning_effort",
        "first_event_timeout_seconds",
        "fail_fast",
        "max_attempts",
    )

    trials_per_task: NonNegativeInt = 0
    timeout_seconds: NonNegativeSeconds = 0
    skill_directories: tuple[NonEmptyText, ...] = ()
    required_skills: tuple[NonEmptyText, ...] = ()
    disabled_skills: tuple[NonEmptyText, ...] = ()
    instruction_files: tuple[NonEmptyText, ...] = ()
    mcp_servers: dict[str, Any] = {}  # noqa: RUF012
    inject_skill_body: bool = False


class WazaHookSpec(StrictSpec, frozen=True, kw_only=True):
    """A command that runs before or after a run or a task."""

    command: NonEmptyText
    working_directory: str = "."
    exit_codes: tuple[int, ...] = (0,)
    error_on_fail: bool = False


class WazaLifecycleHooksSpec(StrictSpec, frozen=True, kw_only=True):
    """The `hooks` of an eval file."""

    before_run: tuple[WazaHookSpec, ...] = ()
    before_task: tuple[WazaHookSpec, ...] = ()
    after_task: tuple[WazaHookSpec, ...] = ()
    after_run: tuple[WazaHookSpec, ...] = ()


class WazaEvalSpec(ExternalRecord, frozen=True):
    """The root mapping of an eval file."""

    metadata_keys = ("name", "version", "schemaVersion", "scenario")
    unapplied_keys = ("metrics", "baseline", "adversarial", "range")

    skill: str = ""
    config: Any = None
    hooks: WazaLifecycleHooksSpec = WazaLifecycleHooksSpec()
    mcp_mocks: tuple[WazaMockServerSpec, ...] = ()
    command_mocks: tuple[WazaCommandMockSpec, ...] = ()
    inputs: dict[str, str] = {}  # noqa: RUF012
    graders: tuple[Any, ...] = ()
    tasks: tuple[Any, ...] = ()
    tasks_from: str = ""


class WazaInputFileSpec(StrictSpec, frozen=True, kw_only=True):
    """An input file of a task. It is read from `path` if `content` is None."""

    path: NonEmptyText
    content: str | None = None


class WazaTaskInputsSpec(StrictSpec, frozen=True, kw_only=True):
    """The `inputs` of a task."""

    prompt: str = ""
    prompt_file: str = ""
    context: dict[str, Any] = {}  # noqa: RUF012
    files: tuple[NonEmptyText | WazaInputFileSpec, ...] = ()
    environment: dict[str, str] = {}  # noqa: RUF012
    follow_up_prompts: tuple[NonEmptyText, ...] = ()
    responder: Any = None


class WazaCheckpointSpec(StrictSpec, frozen=True, kw_only=True):
    """The graders that apply to one turn."""

    after_turn: PositiveInt
    graders: tuple[Any, ...] = ()
    on_failure: str = "continue"


class WazaTaskSpec(ExternalRecord, frozen=True):
    """A task, in a task file or inline in the eval file."""

    metadata_keys = ("requirements",)
    unapplied_keys = ("first_event_timeout_seconds",)

    id: str = ""
    name: str = ""
    tags: tuple[str, ...] = ()
    enabled: bool = True
    golden: bool = False
    timeout_seconds: NonNegativeSeconds = 0
    context_dir: str = "fixtures"
    skill_directories: tuple[NonEmptyText, ...] = ()
    instruction_files: tuple[NonEmptyText, ...] = ()
    mcp_mocks: tuple[WazaMockServerSpec, ...] = ()
    command_mocks: tuple[WazaCommandMockSpec, ...] | None = None
    """If it is set, even to an empty list, it replaces the list of the eval file."""
    inputs: Any = None
    expected: Any = None
    graders: tuple[Any, ...] = ()
    checkpoints: tuple[WazaCheckpointSpec, ...] = ()
