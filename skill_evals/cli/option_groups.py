"""The options that only the command line has. Those shared with the library are in `pipeline/settings.py`."""

import os
from functools import partial
from typing import Annotated

from msgspec import Struct

from skill_evals.model.options import OptionMetadata
lazy from skill_evals.pipeline.job import AgentSpecs, parse_agent_options

_JudgeCommandOption = Annotated[
    str | None,
    OptionMetadata(
        "The judge's command, for checks that need a reviewer.",
        "CMD",
        envvar="SKILL_EVAL_GRADER_CLI",
        group="Grading",
        in_config=False,
    ),
]


class SingleAgentOptions(Struct, frozen=True):
    """The commands of one agent and the judge. A config file cannot set them: a cloned repository could supply it."""

    cli: Annotated[
        str | None,
        OptionMetadata(
            "The agent's command. It gets the prompt on stdin, or as {prompt} or {prompt_file}.",
            "CMD",
            envvar="SKILL_EVAL_CLI",
            group="The agent",
            in_config=False,
        ),
    ] = None
    grader_cli: _JudgeCommandOption = None


class MultiAgentOptions(Struct, frozen=True):
    """The commands of several agents and the judge. A config file cannot set them."""

    cli: Annotated[
        tuple[str, ...],
        OptionMetadata(
            "The agent's command; or set SKILL_EVAL_CLI. It gets the prompt on stdin, or as {prompt} or {prompt_file}. "
            "Repeat it to compare agents.",
            "[NAME=]CMD",
            group="The agent",
            in_config=False,
        ),
    ] = ()
    grader_cli: _JudgeCommandOption = None

    @property
    def agents(self) -> AgentSpecs | None:
        """The agents that `--cli` names, or otherwise `SKILL_EVAL_CLI`."""
        # typer would split the variable of a repeatable option at its spaces, so it is read here.
        environment_command = os.environ.get("SKILL_EVAL_CLI")
        if not self.cli and environment_command:
            return parse_agent_options([environment_command])
        return parse_agent_options(self.cli)


_output_option = partial(OptionMetadata, group="Output")
_list_option = partial(OptionMetadata, group="Choosing cases", in_config=False)


class OutputOptions(Struct, frozen=True):
    """The verbosity of the terminal output, and the reports to write."""

    quiet: Annotated[bool, _output_option("Print only failures, errors and the totals.", flags=("-q", "--quiet"))] = (
        False
    )
    verbose: Annotated[
        bool, _output_option("Also print the final command and each conversation.", flags=("-v", "--verbose"))
    ] = False
    json: Annotated[bool, _output_option("Print one JSON document and nothing else.")] = False
    junit: Annotated[str | None, _output_option("Write a JUnit XML report.", "FILE")] = None
    html: Annotated[str | None, _output_option("Write a self-contained HTML report.", "FILE")] = None
    markdown: Annotated[str | None, _output_option("Write a short Markdown report.", "FILE")] = None

    @property
    def verbosity(self) -> int:
        """1 for `--verbose`, -1 for `--quiet`, and 0 for neither or both."""
        return int(self.verbose) - int(self.quiet)

    @property
    def report_paths_by_format(self) -> dict[str, str]:
        paths = {"junit": self.junit, "html": self.html, "markdown": self.markdown}
        return {report_format: path for report_format, path in paths.items() if path}

    @property
    def report_paths(self) -> list[str]:
        return list(self.report_paths_by_format.values())


class ListOptions(Struct, frozen=True):
    """The options that make `run` or `bench` list the selection and call no agent."""

    list: Annotated[bool, _list_option("List the cases and stop.")] = False
    list_tags: Annotated[bool, _list_option("List the tags and stop.")] = False

    @property
    def is_requested(self) -> bool:
        return self.list or self.list_tags
