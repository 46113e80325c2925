"""The `doctor` command."""

import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated

from skill_evals.agents.command_agent import CommandAgent
from skill_evals.agents.secrets import SecretMasker
from skill_evals.cli.option_groups import OutputOptions, SingleAgentOptions
from skill_evals.cli.options import include_only_fields
from skill_evals.cli.output import print_json
from skill_evals.doctor.agent_probe import check_agent
from skill_evals.doctor.diagnosis import Diagnosis, DiagnosisStatus
from skill_evals.doctor.sandbox_probe import check_sandbox
from skill_evals.errors import UsageError
from skill_evals.model.runs import ExitStatus
from skill_evals.pipeline.job import build_exec_permissions
from skill_evals.pipeline.settings import DEFAULT_TIMEOUT_SECONDS, Settings
from skill_evals.project.files import find_git_root
from skill_evals.reports.terminal.console import Console, TextStyle

_SETTINGS_FIELDS = ("agent", "timeout", "isolate_global", "sandbox", "pass_env", "allow_read", "allow_host")
_STYLE_BY_STATUS: Mapping[DiagnosisStatus, TextStyle] = {"ok": "green", "warning": "yellow", "failed": "red"}
_STATUS_WIDTH = 9
_SUBJECT_WIDTH = 11


def execute_doctor(
    *,
    agent_options: Annotated[SingleAgentOptions, include_only_fields(SingleAgentOptions, "cli")],
    settings: Annotated[Settings, include_only_fields(Settings, *_SETTINGS_FIELDS)],
    output: Annotated[OutputOptions, include_only_fields(OutputOptions, "json")],
) -> int:
    """Verify that an agent, its login and your toolchains work in the sandbox. Makes one call.

    \b
    skill-eval doctor --cli "claude -p"
    skill-eval doctor --cli ./agent.sh --pass-env MY_KEY --allow-host llm.example.com
    """
    if not agent_options.cli:
        raise UsageError('doctor needs the agent\'s command, as in --cli "claude -p"')
    permissions = build_exec_permissions(settings, str(find_git_root(Path.cwd()) or Path.cwd()))
    agent = CommandAgent(
        agent_options.cli,
        "agent",
        timeout_seconds=settings.timeout or DEFAULT_TIMEOUT_SECONDS,
        adapter_name=settings.agent,
        isolate=settings.isolate_global,
        permissions=permissions,
    )
    agent.validate_command()
    masker = SecretMasker([agent.argv], os.environ, agent.secret_values)
    console = Console()
    diagnoses = []
    for diagnosis in chain(check_agent(agent, permissions), check_sandbox(permissions)):
        masker.add_secrets(agent.observed_login_secrets)
        masked_diagnosis = masker.mask_secrets(diagnosis)
        diagnoses.append(masked_diagnosis)
        if not output.json:
            _print_diagnosis(console, masked_diagnosis)
    if output.json:
        print_json({"diagnoses": diagnoses})
    has_failed = any(diagnosis.status == "failed" for diagnosis in diagnoses)
    return ExitStatus.FAILED if has_failed else ExitStatus.OK


def _print_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    status = (diagnosis.status.ljust(_STATUS_WIDTH), _STYLE_BY_STATUS[diagnosis.status])
    first_line, _, further_lines = diagnosis.detail.partition("\n")
    console.print_line(status, diagnosis.subject.ljust(_SUBJECT_WIDTH), first_line)
    for text in filter(None, (further_lines, diagnosis.remedy)):
        console.print_block(text, _STATUS_WIDTH + _SUBJECT_WIDTH)
