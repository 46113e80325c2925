"""The JSON report. It contains the entire run, so that `report` and `compare` can load it."""

from typing import BinaryIO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skill_evals.analysis.benchmark import SectionEffect
from skill_evals.analysis.causes import FailureCause, rank_failure_causes
from skill_evals.analysis.findings import Findings
from skill_evals.analysis.paired import PairedComparison
from skill_evals.analysis.scores import (
    AgentDisagreement,
    AgentLead,
    AgentMetrics,
    AgentScore,
    CategoryScore,
    RepeatMetrics,
    TriggerMetrics,
)
from skill_evals.model.paired_test import PairedTest
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import SCHEMA_VERSION, RunPlan, RunTermination, Usage
from skill_evals.model.serialization import encode_json
from skill_evals.reports.content.summary import iter_gate_messages
from skill_evals.store.blobs import extract_setup_texts


class JsonReportSummary(Struct, frozen=True, rename={"passed": "pass"}):
    """The number of results in each status, the number of agent calls, and the exit status of a run."""

    total: int
    passed: int
    fail: int
    partial: int
    manual: int
    error: int
    xfail: int
    skip: int
    passed_despite_xfail: int
    not_run: int
    agent_calls: int
    exit_status: int


class JsonReport(Struct, frozen=True, omit_defaults=True):
    """The JSON report of a run, as `--json` prints it."""

    schema_version: int
    summary: JsonReportSummary
    cases: list[CaseResult]
    plan: RunPlan
    usage: Usage = msgspec.field(name="spend")
    termination: RunTermination = msgspec.field(name="ending")
    instructions: dict[str, str]
    inputs: dict[str, dict[str, str | None]] = {}
    setup_texts: dict[str, str] = msgspec.field(name="set_up_texts", default={})
    """The long texts that setup steps created, keyed by the `digest` of a file change."""
    gates: list[str] = []
    """The conclusion of each gate, as the other reports print it."""
    paired_tests: dict[str, PairedTest] = {}
    """The paired test of `--baseline`, by agent."""
    causes: list[FailureCause] = []
    agents: list[AgentScore] = []
    disagreements: list[AgentDisagreement] = []
    lead: AgentLead | None = None
    repeats: RepeatMetrics | None = None
    triggers: TriggerMetrics | None = None
    categories: list[CategoryScore] | None = None
    scores: dict[str, AgentMetrics] = {}
    """Replaces `repeats`, `triggers` and `categories` when there are several agents."""
    bench: PairedComparison | None = None
    benches: dict[str, PairedComparison] = {}
    """Replaces `bench` when there are several agents."""
    sections: list[SectionEffect] | None = None


def write_json_report(findings: Findings, stream: BinaryIO) -> None:
    """Write the report of `findings` to `stream`, one case at a time, because a large run keeps its replies on disk."""
    report = _build_report(findings)
    prefix, _ = _encode_without_cases(report)
    stream.write(prefix + b'"cases":[')
    setup_texts: dict[str, str] = {}
    separator = b""
    for case in report.cases:
        encoded_case = encode_json(extract_setup_texts(case, setup_texts))
        stream.writelines([separator, encoded_case])
        separator = b","
    _, suffix = _encode_without_cases(replace(report, setup_texts=setup_texts))
    stream.write(b"]" + suffix + b"\n")
    stream.flush()


def _build_report(findings: Findings) -> JsonReport:
    run = findings.run
    matrix = findings.matrix
    return JsonReport(
        schema_version=SCHEMA_VERSION,
        summary=_build_summary(findings),
        cases=run.cases,
        plan=run.plan,
        usage=run.spend,
        termination=run.termination,
        instructions=run.instructions,
        inputs=run.inputs,
        gates=list(iter_gate_messages(run)),
        paired_tests=run.compute_paired_tests(),
        causes=rank_failure_causes(run.cases),
        agents=[] if run.plan.mode == "preview" else matrix.agents,
        disagreements=matrix.disagreements,
        lead=matrix.lead,
        repeats=findings.repeats,
        triggers=findings.triggers,
        categories=findings.categories or None,
        scores=findings.scores if len(findings.scores) > 1 else {},
        bench=findings.bench,
        benches=findings.benches if len(findings.benches) > 1 else {},
        sections=findings.sections or None,
    )


def _build_summary(findings: Findings) -> JsonReportSummary:
    run = findings.run
    counts = run.counts_by_status
    return JsonReportSummary(
        total=run.plan.planned_result_count,
        passed=counts[Status.PASS],
        fail=counts[Status.FAIL],
        partial=counts[Status.PARTIAL],
        manual=counts[Status.MANUAL],
        error=counts[Status.ERROR],
        xfail=counts[Status.XFAIL],
        skip=counts[Status.SKIP],
        passed_despite_xfail=sum(1 for case in run.cases if case.is_unexpected_pass),
        not_run=run.not_run_count,
        agent_calls=run.spend.agent_calls,
        exit_status=int(findings.exit_status),
    )


def _encode_without_cases(report: JsonReport) -> tuple[bytes, bytes]:
    """Return the JSON of `report` that precedes its `cases` member, and the JSON that follows it."""
    encoded_report = encode_json(replace(report, cases=[]))
    # Only numbers precede `cases`, so the first match is the top-level key.
    prefix, _, suffix = encoded_report.partition(b'"cases":[]')
    return prefix, suffix
