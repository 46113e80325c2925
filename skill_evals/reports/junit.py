"""The JUnit XML report, conforming to junit-10.xsd. A run with a non-zero exit status has a failure or an error."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from skill_evals.analysis.findings import Findings
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import ExitStatus, Run
from skill_evals.reports.content.benchmark import describe_effect, format_benchmark_verdict, get_verdict_subject
from skill_evals.reports.content.messages import (
    append_rerun_command,
    format_run_totals,
    list_case_badges,
    list_case_warnings,
)
from skill_evals.reports.content.next_steps import suggest_grading_step
from skill_evals.reports.content.summary import iter_gate_messages
from skill_evals.text.formatting import escape_unprintable, format_single_line, truncate_text

_TAGS_BY_STATUS = frozendict(
    {
        Status.FAIL: "failure",
        Status.PARTIAL: "failure",
        Status.ERROR: "error",
        Status.MANUAL: "skipped",
        Status.SKIP: "skipped",
        Status.XFAIL: "skipped",
    }
)
_COUNT_ATTRIBUTES_BY_TAG = frozendict(testcase="tests", failure="failures", error="errors", skipped="skipped")
# The limit on the replies of one case, which its trials share equally.
_MAX_REPLY_CHARACTERS = 20_000


def render_junit(findings: Findings) -> bytes:
    """Render `findings` as JUnit XML, with a `testsuite` element for each suite and agent."""
    run = findings.run
    root = Element("testsuites", name="skill-eval", time=f"{run.termination.duration_seconds:.3f}")
    timestamp = run.plan.started_at.rstrip("Z")
    suite_elements: dict[str, Element] = {}
    for case in run.cases:
        # JUnit viewers identify a test by class and name, so both the suite name and the class name include the agent.
        suite_name = f"{case.suite} [{case.agent}]" if case.agent else case.suite
        if suite_name not in suite_elements:
            suite_elements[suite_name] = _add_element(root, "testsuite", name=suite_name, timestamp=timestamp)
        _add_test_case(suite_elements[suite_name], suite_name, run, case)
    _add_skill_verdicts(root, findings)
    if _needs_run_failure(root, findings):
        _add_run_failure(root, findings)
    _set_count_attributes(root, ["testcase", "failure", "error"])
    for suite_element in root:
        _set_count_attributes(suite_element, ["testcase", "failure", "error", "skipped"])
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _add_test_case(suite_element: Element, class_name: str, run: Run, case: CaseResult) -> None:
    captures = [trial.capture for trial in case.get_trials() if trial.capture]
    duration_seconds = sum(capture.duration_seconds for capture in captures)
    name = case.id.removeprefix(f"{case.suite}/")
    element = _add_element(suite_element, "testcase", classname=class_name, name=name, time=f"{duration_seconds:.3f}")
    tag, message = _get_outcome(run, case)
    if tag:
        outcome_element = _add_element(element, tag, message=format_single_line(message), type=case.status)
        outcome_element.text = escape_unprintable(append_rerun_command(message, run.plan, case))
    paragraphs = [", ".join(list_case_badges(case)), *list_case_warnings(case)]
    if case.status.is_failure_or_error:
        paragraphs += [truncate_text(capture.text, _MAX_REPLY_CHARACTERS // len(captures)) for capture in captures]
    output = "\n\n".join(filter(None, paragraphs))
    if output:
        _add_element(element, "system-out").text = escape_unprintable(output)


def _get_outcome(run: Run, case: CaseResult) -> tuple[str | None, str]:
    """Return the tag and the message of the outcome element of `case`. The tag is None for a pass."""
    if case.status is Status.XFAIL:
        return "skipped", f"expected to fail ({case.xfail}): {case.message}"
    if case.is_tolerated_failure and "baseline" in run.plan.options:
        # As a failure, it would make a JUnit viewer fail a build that passed the gate.
        return "skipped", f"no regression ({case.baseline_status}): {case.message}"
    if case.baseline_status and case.status is Status.MANUAL:
        tag = "failure" if case.is_regression else "error"
        return tag, f"a check that passed in the baseline is now MANUAL: {case.message}"
    if case.is_unexpected_pass and run.plan.options.get("strict"):
        return "failure", f"passed, though it is expected to fail ({case.xfail})"
    return _TAGS_BY_STATUS.get(case.status), case.message


def _add_skill_verdicts(root: Element, findings: Findings) -> None:
    """Add a test case to `root` for each skill of a comparison of several skills. It fails if the skill hurts."""
    for agent, comparison in findings.benches.items():
        if not comparison.effects_by_skill:
            continue
        suite_name = f"skill verdicts [{agent}]" if agent else "skill verdicts"
        suite_element = _add_element(root, "testsuite", name=suite_name)
        for skill, effect in comparison.effects_by_skill.items():
            message = describe_effect(effect, get_verdict_subject(findings))
            element = _add_element(suite_element, "testcase", classname=suite_name, name=skill)
            if effect.verdict == "hurts":
                _add_element(element, "failure", message=message)
            else:
                _add_element(element, "system-out").text = message


def _needs_run_failure(root: Element, findings: Findings) -> bool:
    """Return whether the run stopped or failed for a reason that the test cases in `root` do not show."""
    if findings.run.termination.stop_reason or _is_failed_by_paired_test(findings):
        return True
    if findings.exit_status is ExitStatus.OK:
        return False
    return root.find(".//failure") is None and root.find(".//error") is None


def _is_failed_by_paired_test(findings: Findings) -> bool:
    """Return whether the paired test decides `findings.exit_status`. No single test case would explain that."""
    return findings.exit_status is ExitStatus.FAILED and findings.run.fails_paired_test


def _add_run_failure(root: Element, findings: Findings) -> None:
    """Add a test case to `root` that represents the entire run and explains its exit status."""
    message = f"{format_run_totals(findings.run)}: {_describe_run_failure(findings)}"
    suite_element = _add_element(root, "testsuite", name="skill-eval")
    case_element = _add_element(suite_element, "testcase", classname="skill-eval", name="run")
    tag = "failure" if findings.exit_status is ExitStatus.FAILED else "error"
    _add_element(case_element, tag, message=message)


def _describe_run_failure(findings: Findings) -> str:
    run = findings.run
    stop_reason = run.termination.stop_reason
    if stop_reason and _is_failed_by_paired_test(findings):
        return " ".join([*iter_gate_messages(run), f"Stopped: {stop_reason}"])
    return (
        stop_reason
        or format_benchmark_verdict(findings)
        or " ".join(iter_gate_messages(run))
        or suggest_grading_step(run)
        or "incomplete"
    )


def _set_count_attributes(element: Element, tags: Iterable[str]) -> None:
    """Set an attribute of `element` to the number of its descendants with each of `tags`."""
    for tag in tags:
        descendant_count = sum(1 for _ in element.iter(tag))
        element.set(_COUNT_ATTRIBUTES_BY_TAG[tag], str(descendant_count))


def _add_element(parent: Element, tag: str, **attributes: str) -> Element:
    """Append an element to `parent`. Characters that XML forbids are escaped in the values of `attributes`."""
    escaped_attributes = {name: escape_unprintable(value) for name, value in attributes.items()}
    return SubElement(parent, tag, escaped_attributes)
