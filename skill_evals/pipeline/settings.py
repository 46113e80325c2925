"""The options of a run. The command-line options and the config file's keys are generated from these fields."""

import math
from functools import partial
from typing import Annotated, Literal

from msgspec import Struct

from skill_evals.errors import UsageError
from skill_evals.model.options import OptionMetadata

DEFAULT_TIMEOUT_SECONDS = 120.0
MAJORITY_VOTE_REPEAT_COUNT = 3
"""The default number of trials of a trigger case, or of a case in a benchmark."""
ALLOW_READ_VARIABLE = "SKILL_EVAL_ALLOW_READ"
ALLOW_HOST_VARIABLE = "SKILL_EVAL_ALLOW_HOST"

_POSITIVE_FIELDS = ("timeout", "grader_timeout", "jobs", "repeat", "min_passes", "max_cost", "keep_runs")

StringTuple = tuple[str, ...]

_selection_option = partial(OptionMetadata, group="Choosing cases")
_agent_option = partial(OptionMetadata, group="The agent")
_execution_option = partial(OptionMetadata, group="Cases that act", in_config=False)
_grading_option = partial(OptionMetadata, group="Grading")
_gate_option = partial(OptionMetadata, group="Gates")
_cost_option = partial(OptionMetadata, group="Cost")
_output_option = partial(OptionMetadata, group="Output")


class Selection(Struct, frozen=True, kw_only=True):
    """The options that select cases. Each field is the option of the same name; `k` is `-k`."""

    k: Annotated[
        StringTuple,
        _selection_option(
            "Select the cases with this name or, if there are none, with this text in their id or title.",
            "TEXT",
            ("-k", "--eval", "--probe"),
        ),
    ] = ()
    tag: Annotated[
        StringTuple,
        _selection_option("Select the cases with this tag. If repeated, all tags must match.", "TAG"),
    ] = ()
    exclude_tag: Annotated[
        StringTuple,
        _selection_option("Exclude the cases with this tag.", "TAG"),
    ] = ()
    skill: Annotated[
        StringTuple,
        _selection_option("Select the cases of these skills. Use `repository` for the project's rules.", "NAMES"),
    ] = ()
    category: Annotated[
        StringTuple,
        _selection_option("Select the cases in these categories.", "NAMES"),
    ] = ()
    severity: Annotated[
        StringTuple,
        _selection_option("Select the cases with these severities.", "NAMES"),
    ] = ()
    triggers_only: Annotated[
        bool,
        _selection_option("Select only trigger cases."),
    ] = False
    last_failed: Annotated[
        bool,
        _selection_option("Select only the cases that failed or had an error when they last ran."),
    ] = False
    changed_since: Annotated[
        str | None,
        _selection_option("Select only the cases whose prompt, skill text or checks differ from this git ref.", "REF"),
    ] = None
    shard: Annotated[
        str | None,
        _selection_option("Split the cases into N equal shards and select shard I.", "I/N"),
    ] = None
    root: Annotated[
        str | None,
        _selection_option(
            "The project root. Default: the git work tree, or else the current directory.", "DIR", in_config=False
        ),
    ] = None
    target: Annotated[
        str | None,
        _selection_option("The skill directory or rules file under test.", "PATH", in_config=False),
    ] = None


class Settings(Struct, frozen=True, kw_only=True):
    """The options that control how cases are run and graded. Each field is the option of the same name."""

    agent: Annotated[
        str | None,
        _agent_option(
            "The CLI that a wrapper command runs: claude, codex, copilot, gemini, opencode, llm, ollama, or plain.",
            "NAME",
        ),
    ] = None
    cli_cwd: Annotated[
        str | None,
        _agent_option("Run the agent in this directory instead of an empty workspace.", "DIR"),
    ] = None
    deliver: Annotated[
        Literal["install", "inline"] | None,
        _agent_option("Install the skill in the workspace, or prepend its text to the prompt."),
    ] = None
    timeout: Annotated[
        float | None,
        _agent_option(
            f"Timeout for each turn. Default: the case's timeout, or else {DEFAULT_TIMEOUT_SECONDS:g}.", "SECONDS"
        ),
    ] = None
    retries: Annotated[
        int,
        _agent_option("Maximum retries of a call after a rate limit or an overload.", "N"),
    ] = 3
    jobs: Annotated[
        int | None,
        _agent_option(
            "Concurrent calls to each agent. Default: 8 if memory allows, or 1 for a local model.",
            "N",
            ("-j", "--jobs"),
        ),
    ] = None
    isolate_global: Annotated[
        bool,
        _agent_option("Isolate the agent from your global skills, rules, memory, hooks and MCP servers."),
    ] = True
    scheduler: Annotated[
        str | None,
        _agent_option("Run the calls on the Dask cluster with this scheduler.", "ADDRESS", in_config=False),
    ] = None

    allow_exec: Annotated[
        bool,
        _execution_option(
            "Let cases run their programs, and give the agent a shell, in a sandbox.", envvar="SKILL_EVAL_ALLOW_EXEC"
        ),
    ] = False
    sandbox: Annotated[
        bool,
        _execution_option("Use a sandbox with --allow-exec. Disable it only on a disposable machine."),
    ] = True
    pass_env: Annotated[
        StringTuple,
        _execution_option("Pass this secret environment variable into the sandbox.", "NAME"),
    ] = ()
    allow_read: Annotated[
        StringTuple,
        _execution_option("Let the sandbox read this file or directory.", "PATH", envvar=ALLOW_READ_VARIABLE),
    ] = ()
    allow_host: Annotated[
        StringTuple,
        _execution_option(
            "Let the sandbox reach this host, which may be a glob.", "HOST[:PORT]", envvar=ALLOW_HOST_VARIABLE
        ),
    ] = ()
    keep_workspaces: Annotated[
        str | None,
        _execution_option("Keep each trial's workspace in this directory.", "DIR"),
    ] = None

    grader_timeout: Annotated[
        float,
        _grading_option("Timeout for each call to the judge.", "SECONDS"),
    ] = 120.0
    exact: Annotated[
        bool,
        _grading_option("Require an exact match for prose fields too."),
    ] = False
    deterministic_only: Annotated[
        bool,
        _grading_option("Skip the checks that need a reviewer."),
    ] = False
    repeat: Annotated[
        int | None,
        _grading_option("Trials of each case. Default: 1, or up to 3 for trigger cases and benchmarks.", "N"),
    ] = None

    strict: Annotated[
        bool,
        _gate_option("Also exit 1 on a MANUAL case, and on an xfail case that passes."),
    ] = False
    min_pass_rate: Annotated[
        float | None,
        _gate_option("Exit 1 on a FAIL only if the pass rate is below this percentage.", "PERCENT"),
    ] = None
    min_passes: Annotated[
        int | None,
        _gate_option("Pass a case when this many of its trials pass. Requires --repeat.", "K"),
    ] = None
    baseline: Annotated[
        str | None,
        _gate_option("Exit 1 only if a case, or the suite as a whole, regressed since this run.", "RUN"),
    ] = None
    fail_fast: Annotated[
        bool,
        _gate_option("Start no more calls after a FAIL, PARTIAL or ERROR."),
    ] = False

    cache: Annotated[
        bool,
        _cost_option("Reuse stored replies to unchanged requests."),
    ] = False
    resume: Annotated[
        bool,
        _cost_option("Finish the last run of this command, making only the missing calls."),
    ] = False
    no_tools: Annotated[
        bool,
        _cost_option("Disable the agent's tools for cases that need only a text reply."),
    ] = False
    price: Annotated[
        StringTuple,
        _cost_option("Dollars per million tokens, for a CLI that does not report cost.", "MODEL=IN,OUT[,CACHED]"),
    ] = ()
    max_cost: Annotated[
        float | None,
        _cost_option("Start no more calls once the total cost reaches this amount.", "USD"),
    ] = None

    label: Annotated[
        str | None,
        _output_option("A name for this run, which `skill-eval runs` shows.", "TEXT"),
    ] = None
    keep_runs: Annotated[
        int,
        _output_option("The number of stored runs to keep.", "N"),
    ] = 100
    save_outputs: Annotated[
        str | None,
        _output_option("Write each reply to a file in this directory, for `grade`.", "DIR"),
    ] = None

    @property
    def is_install_delivery(self) -> bool:
        """Whether `--deliver install` was requested explicitly."""
        return self.deliver == "install"

    def __post_init__(self) -> None:
        """Raise UsageError if a number is out of range."""
        for field_name in _POSITIVE_FIELDS:
            value = getattr(self, field_name)
            if value is not None and not 0 < value < math.inf:
                option_name = field_name.replace("_", "-")
                raise UsageError(f"--{option_name} must be more than 0 and finite, got {value}")
        if self.retries < 0:
            raise UsageError(f"--retries must be 0 or more, got {self.retries}")
        if self.min_pass_rate is not None and not 0 <= self.min_pass_rate <= 100:
            raise UsageError(f"--min-pass-rate must be a percentage from 0 to 100, got {self.min_pass_rate}")
        if self.min_passes and self.min_passes > (self.repeat or 0):
            raise UsageError(f"--min-passes {self.min_passes} requires --repeat {self.min_passes} or more")
