"""The JUnit XML report."""

from xml.etree import ElementTree

import junitparser
from repo import SHIP_REPLY
from reports.rendering import INJECTION_REPLY

# The subset of junit-10.xsd that the report uses: the allowed attributes and the allowed children of each element.
SCHEMA_BY_TAG = {
    "testsuites": ({"name", "time", "tests", "failures", "errors"}, {"testsuite"}),
    "testsuite": ({"name", "timestamp", "tests", "failures", "errors", "skipped"}, {"testcase"}),
    "testcase": ({"classname", "name", "time"}, {"failure", "error", "skipped", "system-out"}),
    "failure": ({"message", "type"}, set()),
    "error": ({"message", "type"}, set()),
    "skipped": ({"message", "type"}, set()),
    "system-out": (set(), set()),
}


def assert_matches_schema(root):
    for element in root.iter():
        allowed_attributes, allowed_children = SCHEMA_BY_TAG[element.tag]
        assert element.attrib.keys() <= allowed_attributes
        assert {child.tag for child in element} <= allowed_children


def run_and_read_outcomes(repo, *arguments):
    """Run the CLI with `arguments`. Return the tag and type of each outcome element, by class name and test name."""
    repo.run_cli(*arguments, "--junit", "r.xml")
    root = ElementTree.parse(repo.root / "r.xml").getroot()
    assert_matches_schema(root)
    outcomes = {}
    for test_case in root.iter("testcase"):
        key = (test_case.get("classname"), test_case.get("name"))
        outcomes[key] = [(child.tag, child.get("type")) for child in test_case if child.tag != "system-out"]
    return outcomes


def test_junit_maps_each_status_to_its_element(repo):
    repo.write_cases(3)
    repo.write_case("case-3", {"has_plan": True})
    agent = repo.create_agent(
        f"print({INJECTION_REPLY!r}) if 'action 1' in prompt else say({SHIP_REPLY}); sys.exit('action 2' in prompt)"
    )
    repo.run_with_agent(agent, "--junit", "out/r.xml")
    (suite,) = junitparser.JUnitXml.fromfile("out/r.xml")
    result_types = [list(map(type, test_case.result)) for test_case in suite]
    assert result_types == [[], [junitparser.Failure], [junitparser.Error], [junitparser.Skipped]]
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (4, 1, 1, 1)


def test_junit_has_error_when_nothing_was_verified(repo):
    repo.write_case(expected={})
    assert repo.run_with_agent(repo.create_stub_agent("Hi"), "--junit", "r.xml").exit_code == 3
    assert junitparser.JUnitXml.fromfile("r.xml").errors == 1


def test_junit_skips_xfail_and_skip_and_fails_unexpected_pass_when_strict(repo):
    repo.write_cases(3)
    for index, metadata in enumerate([{"xfail": "No rule yet."}, {"xfail": "Fixed."}, {"skip": "Too slow."}]):
        repo.write_file(f"evals/s/case-{index}/case-meta.json", metadata)
    agent = repo.create_agent(f"say({{}} if 'action 0' in prompt else {SHIP_REPLY})")
    outcomes = run_and_read_outcomes(repo, "--cli", agent, "--repeat", 2)
    assert list(outcomes.values()) == [[("skipped", "XFAIL")], [], [("skipped", "SKIP")]]
    strict_outcomes = run_and_read_outcomes(repo, "report", "--strict")
    assert strict_outcomes["evals/s", "case-1"] == [("failure", "PASS")]


def test_junit_class_name_includes_agent(repo):
    repo.write_case()
    passing_agent = repo.create_stub_agent(SHIP_REPLY)
    failing_agent = repo.create_stub_agent({})
    outcomes = run_and_read_outcomes(repo, "--cli", f"good={passing_agent}", "--cli", f"bad={failing_agent}")
    assert outcomes == {
        ("evals/s [good]", "case-1"): [],
        ("evals/s [bad]", "case-1"): [("failure", "FAIL")],
    }


def test_junit_skips_failure_when_baseline_also_failed(repo):
    repo.write_case()
    agent = repo.create_stub_agent({})
    repo.run_with_agent(agent)
    outcomes = run_and_read_outcomes(repo, "--cli", agent, "--baseline", "last")
    assert list(outcomes.values()) == [[("skipped", "FAIL")]]
