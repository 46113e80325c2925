"""The records that the native file formats are validated against.

The JSON Schemas are generated from these records, so each docstring is also a schema's title or description.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field

from skill_evals.checks.base import NonEmptyText

NonEmptyStrings = tuple[NonEmptyText, ...]
PositiveInt = Annotated[int, Meta(ge=1)]
TagList = Annotated[NonEmptyStrings, Meta(description="Selected with --tag.")]
XFailReason = Annotated[
    NonEmptyText,
    Meta(description="Why the case is expected to fail. A FAIL is then an XFAIL, which does not fail the run."),
]
SkipReason = Annotated[NonEmptyText, Meta(description="Why the case is skipped.")]
ProseFieldNames = Annotated[
    NonEmptyStrings, Meta(description="Additional keys whose values are prose and may be paraphrased.")
]
UnorderedFieldNames = Annotated[NonEmptyStrings, Meta(description="Keys whose lists may be in any order.")]
SectionHeading = Annotated[
    NonEmptyText, Meta(description='The heading line of the only section to send, such as "## Step 1".')
]


class StrictSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A record in which an unknown key is an error."""


class CaseMetadataSpec(Struct, frozen=True, kw_only=True):
    """case-meta.json: the labels of a case"""

    schema: str = field(default="", name="$schema")
    tags: TagList = ()
    description: str = ""
    category: str = ""
    severity: str = ""
    xfail: XFailReason | UnsetType = UNSET
    skip: SkipReason | UnsetType = UNSET


class StepConfigSpec(StrictSpec, frozen=True, kw_only=True):
    """step-config.json: the instructions that a suite tests"""

    schema: str = field(default="", name="$schema")
    skill: Annotated[NonEmptyText, Meta(description="A complete skill, with its scripts and references.")] | None = None
    skill_md: Annotated[NonEmptyText, Meta(description="A file to send as text.")] | None = None
    step_heading: SectionHeading | None = None
    also_include_headings: Annotated[
        NonEmptyStrings, Meta(description="Additional sections of skill_md. All sections are sent in document order.")
    ] = ()
    also_include: Annotated[NonEmptyStrings, Meta(description="Additional files to send after the section.")] = ()
    description: str = ""


class GradingSchemaSpec(StrictSpec, frozen=True, kw_only=True):
    """grading-schema.json: how fields are compared"""

    schema: str = field(default="", name="$schema")
    prose_fields: ProseFieldNames = ()
    unordered_fields: UnorderedFieldNames = ()
    description: str = ""


class CorpusItem(Struct, frozen=True):
    """An item of corpus.json. The items replace the placeholder {corpus}"""

    number: int | str
    title: str
    body: str


class CommitSpec(StrictSpec, frozen=True, kw_only=True):
    """A commit after the initial commit, which contains the input files"""

    message: NonEmptyText
    files: Annotated[dict[str, str | None], Meta(description="The text of each path, or null to delete it.")] = {}


class GitSpec(StrictSpec, frozen=True, kw_only=True):
    """A repository on `main`, with a local `origin`"""

    commits: tuple[CommitSpec, ...] | UnsetType = UNSET


class RuleSpec(StrictSpec, frozen=True, kw_only=True):
    """The conditions that a rule of any fake can have, and the state that it sets"""

    match: str = ""
    times: PositiveInt | None = None
    if_state: Annotated[NonEmptyText, Meta(description="A state that a rule must have set.")] | UnsetType = UNSET
    set_state: Annotated[NonEmptyText, Meta(description="A state to set for all fakes.")] | UnsetType = UNSET


class CommandRuleSpec(RuleSpec, frozen=True, kw_only=True):
    """The response of a fake program if the regex `match` is found in its joined arguments"""

    stdout: str = ""
    stderr: str = ""
    exit: Annotated[int, Meta(ge=0, le=255)] = 0
    passthrough: Annotated[bool, Meta(description="Runs the real program instead.")] = False


class HttpRuleSpec(RuleSpec, frozen=True, kw_only=True):
    """The response of a fake host to `request`, if the regex `match` is found in the query or the body"""

    request: Annotated[str, Meta(description='A method and a path glob, such as "GET /items/*".')] = "*"
    status: Annotated[int, Meta(ge=200, le=599)] = 200
    headers: dict[str, str] = {}
    body: str | UnsetType = UNSET
    json: Any = UNSET


class ToolRuleSpec(RuleSpec, frozen=True, kw_only=True):
    """The response of a fake tool if the regex `match` is found in its JSON-encoded arguments"""

    result: Annotated[str | dict[str, Any] | list[Any], Meta(description="Text, or data to send as JSON.")] = ""
    error: NonEmptyText | None = None


class ToolSpec(StrictSpec, frozen=True, kw_only=True):
    """A fake MCP tool"""

    description: str = ""
    input_schema: dict[str, Any] = {}
    replies: tuple[ToolRuleSpec, ...] = ()


class ScenarioSpec(StrictSpec, frozen=True, kw_only=True):
    """scenario.yaml: the environment that the agent of a case runs in"""

    schema: str | UnsetType = field(default=UNSET, name="$schema")
    git: bool | GitSpec | UnsetType = UNSET
    setup: (
        Annotated[NonEmptyText | NonEmptyStrings, Meta(description="Shell commands to run before the agent.")]
        | UnsetType
    ) = UNSET
    env: dict[str, str] | UnsetType = UNSET
    commands: Annotated[dict[str, tuple[CommandRuleSpec, ...]], Meta(description="Fake programs.")] | UnsetType = UNSET
    mcp: Annotated[dict[str, dict[str, ToolSpec]], Meta(description="Fake tools, by server.")] | UnsetType = UNSET
    http: Annotated[dict[str, tuple[HttpRuleSpec, ...]], Meta(description="Fake hosts.")] | UnsetType = UNSET
    trace: Annotated[bool, Meta(description="false disables the tracer, for a debugger.")] | UnsetType = UNSET
    turns: Annotated[NonEmptyStrings, Meta(description="User messages after the prompt.")] | UnsetType = UNSET
