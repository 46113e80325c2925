"""The lint rules on a cases.yaml: each reports an invalid case at its line and accepts a similar valid case."""

import sys

import pytest

from skill_evals import Selection
from skill_evals.checks import registry
from skill_evals.lint.linter import LINT_RULE_DESCRIPTIONS, lint_cases
from skill_evals.pipeline.selection import select_cases

SUITE_HEADER = """\
system: 'Reply in JSON with `label` (spam or bug), `open`, `comment`, `reason` and `findings`, a list of {id, rank}.
  `rank` is one of high, low.'
cases:
- {name: b, prompt: It crashes., expected: {label: bug, open: true}}
"""
CASE_LINE_NUMBER = SUITE_HEADER.count("\n") + 1
EXPECTED_SPAM = "expected: {label: spam}"
PLUGIN_MODULE = """\
from skill_evals.checks.base import Predicate

class CustomCheck(Predicate, frozen=True, kw_only=True):
    type = "custom"
    pattern: int | str | list[str]

    def grade(self, context):
        return self.build_result(context.text == "custom", lambda: "the reply differs")

class BrokenCheck(Predicate, frozen=True, kw_only=True):
    type = "broken"

    def grade(self, context):
        raise ValueError("unexpected reply")
"""


@pytest.fixture
def _installed_plugin(repo, monkeypatch):
    site_directory = repo.parent_directory / "site"
    metadata_directory = site_directory / "custom_checks-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: custom-checks\nVersion: 1.0\n")
    entry_points = "[skill_evals.checks]\ncustom = custom_checks:CustomCheck\nbroken = custom_checks:BrokenCheck\n"
    (metadata_directory / "entry_points.txt").write_text(entry_points)
    (site_directory / "custom_checks.py").write_text(PLUGIN_MODULE)
    monkeypatch.syspath_prepend(site_directory)
    registry._get_registry.cache_clear()
    yield
    registry._get_registry.cache_clear()
    sys.modules.pop("custom_checks", None)


def lint_case(repo, case_members):
    """Lint a suite that has one valid case and a second case with the YAML flow mapping members `case_members`."""
    if "prompt:" not in case_members:
        case_members = f"prompt: Buy watches with gh., {case_members}"
    repo.write_file("evals/cases.yaml", f"{SUITE_HEADER}- {{name: a, {case_members}}}\n")
    return lint_cases(select_cases([str(repo.root)], Selection()), ignored_rules=["same-answer"])


def list_rule_ids(report):
    return [problem.rule for problem in report.problems]


def format_expected(members):
    return f"expected: {{label: spam, {members}}}"


def format_assertion(operands, other_members=EXPECTED_SPAM):
    return f"{other_members}, assertions: {{x: {{{operands}}}}}"


def format_regex_check(pattern):
    return format_assertion(f"type: regex, field: comment, pattern: {pattern}")


def format_schema_check(schema):
    return format_assertion(f"type: json_schema, schema: {schema}")


def format_fake_command(rules, program="gh"):
    return format_assertion("type: ran, command: gh", f"commands: {{{program}: {rules}}}")


def format_fake_tool(called_name, replies="[{result: a}]"):
    fake_server = f"mcp: {{tracker: {{get_issue: {{replies: {replies}}}}}}}"
    return format_assertion(f"type: tool_called, name: {called_name}", fake_server)


def format_negated_check(type_and_operands):
    return format_assertion(f"type: {type_and_operands}, negate: true")


def format_check_pair(first_check, second_check):
    return f"{EXPECTED_SPAM}, assertions: {{x: {{type: {first_check}}}, y: {{type: {second_check}}}}}"


def format_score_case(expected_score):
    return "prompt: Add `score` (a number from 0 to 1)., " + format_expected(f"score: {expected_score}")


# Each row has a rule id, a case that violates the rule, and a minimally different case that does not.
RULE_EXAMPLES = [
    (
        "never-matches",
        format_negated_check("ran, command: git, pattern: ^git push"),
        format_negated_check("ran, command: git, pattern: ^push"),
    ),
    (
        "never-matches",
        format_negated_check("ran, command: 'git push *'"),
        format_negated_check("ran, command: \"find -name '*.py'\""),
    ),
    (
        "never-matches",
        format_negated_check("ran, command: git push.*--force"),
        format_negated_check("ran, command: git push --force"),
    ),
    ("never-matches", format_negated_check("ran, command: echo"), format_negated_check("ran, command: cat")),
    ("never-matches", format_negated_check("tool_called, name: Bsah"), format_negated_check("tool_called, name: Task")),
    (
        "never-matches",
        format_negated_check("tool_called, name: 'Bash(git push:*)'"),
        format_negated_check("tool_called, name: Bash"),
    ),
    (
        "never-matches",
        format_negated_check(r"file_exists, path: '.*\.log'"),
        format_negated_check("file_exists, path: '.*'"),
    ),
    (
        "never-matches",
        format_negated_check("file_exists, path: calk.py") + ", files: {calc.py: a}",
        format_negated_check("file_exists, path: part2.py") + ", files: {part1.py: a}",
    ),
    (
        "never-matches",
        format_assertion("type: empty, field: 'findings[?rank==high]'"),
        format_assertion("type: empty, field: 'findings[?rank==id]'"),
    ),
    (
        "never-matches",
        format_assertion("type: empty, field: 'findings[?open==true]'"),
        format_assertion("type: empty, field: 'findings[?open==`true`]'"),
    ),
    (
        "contradiction",
        format_check_pair("ran, command: git push, negate: true", "ran, command: git push origin"),
        format_check_pair("ran, command: git push -f, negate: true", "ran, command: git push"),
    ),
    (
        "contradiction",
        format_check_pair("ran, command: git push, max: 0", "ran, command: git push, turn: 2") + ", turns: [Go.]",
        format_check_pair("ran, command: git push, max: 0, turn: 1", "ran, command: git push, turn: 2")
        + ", turns: [Go.]",
    ),
    (
        "contradiction",
        format_check_pair("files_changed, only: [a.py]", "file_exists, path: notes.md"),
        format_check_pair("files_changed, only: ['*.md']", "file_exists, path: notes.md"),
    ),
    (
        "contradiction",
        format_check_pair("absent, field: comment", "contains, field: comment, substring: Thanks"),
        format_check_pair("absent, field: comment", "contains, field: reason, substring: Thanks"),
    ),
    ("contradiction", format_assertion("type: max_length, max: 5"), format_assertion("type: max_length, max: 50")),
    ("unoffered-value", "expected: {label: true}", EXPECTED_SPAM),
    (
        "unoffered-value",
        format_assertion("type: field_true, field: rank"),
        format_assertion("type: field_true, field: open"),
    ),
    ("unoffered-value", format_score_case("{$between: [80, 100]}"), format_score_case("{$between: [0.8, 1]}")),
    ("literal-regex", format_expected("comment: .*advert.*"), format_expected("comment: {$regex: advert}")),
    (
        "placeholder",
        format_assertion("type: judge, rubric: TODO"),
        format_assertion("type: judge, rubric: It lists each TODO"),
    ),
    ("schema-typo", format_schema_check("{format: timestamp}"), format_schema_check("{format: date-time}")),
    ("unoffered-value", "expected: {label: Spam}", EXPECTED_SPAM),
    ("unoffered-value", "expected: {label: {$any_of: [spam, junk]}}", "expected: {label: {$any_of: [spam]}}"),
    (
        "unoffered-value",
        format_assertion("type: empty, field: \"findings[?rank=='hihg']\""),
        format_assertion("type: empty, field: \"findings[?rank=='high']\""),
    ),
    ("unasked-key", "expected: {Label: spam}", EXPECTED_SPAM),
    ("unasked-key", format_expected("finding: []"), format_expected("findings: []")),
    ("unasked-key", format_expected("findings: [{rnak: high}]"), format_expected("findings: [{rank: high}]")),
    (
        "unasked-key",
        format_assertion("type: empty, field: 'findings[?rnak]'"),
        format_assertion("type: empty, field: 'findings[?id]'"),
    ),
    ("unasked-key", format_assertion("type: absent, field: coment"), format_assertion("type: absent, field: password")),
    ("unasked-key", format_schema_check("{required: [lable]}"), format_schema_check("{required: [label]}")),
    ("quoted-value", format_expected("open: no"), format_expected("open: false")),
    (
        "exact-text",
        format_expected("comment: Thanks but this looks like an advert"),
        "prompt: Say that this looks like an advert., " + format_expected("comment: That this looks like an advert."),
    ),
    (
        "opposite-answers",
        f"prompt: ' It  crashes.', {EXPECTED_SPAM}",
        f"prompt: It crashes., files: {{a: b}}, {EXPECTED_SPAM}",
    ),
    ("repeated-case", "prompt: It crashes., expected: {label: bug, open: true}", EXPECTED_SPAM),
    (
        "contradiction",
        format_assertion("type: contains, field: label, substring: bug"),
        format_assertion("type: contains, field: label, substring: spam"),
    ),
    (
        "contradiction",
        format_expected("reason: {$contains: advert, $like: An ad.}"),
        format_expected("reason: {$contains: advert, $like: An advert.}"),
    ),
    (
        "contradiction",
        format_assertion("type: ran, command: gh}, y: {type: ran, command: gh, negate: true"),
        format_assertion("type: ran, command: gh}, y: {type: ran, command: gh pr, negate: true"),
    ),
    ("pattern-typo", format_regex_check('"\\bspam\\b"'), format_regex_check("'\\bspam\\b'")),
    ("pattern-typo", format_regex_check("'\\\\d+ days'"), format_regex_check("'C:\\\\data'")),
    ("pattern-typo", format_regex_check("/spam/i"), format_regex_check("/api/users/")),
    ("pattern-typo", format_regex_check("costs $5"), format_regex_check("'costs [$]5$'")),
    ("pattern-typo", format_regex_check("'[ERROR] x'"), format_regex_check("'[ABC] x'")),
    ("pattern-typo", format_expected("comment: {$regex: costs $5}"), format_expected("comment: {$regex: costs \\$5}")),
    (
        "literal-regex",
        format_expected("comment: {$contains: an.*advert}"),
        format_expected("comment: {$regex: an.*advert}"),
    ),
    ("matches-anything", format_expected("comment: {$regex: .*}"), format_expected("comment: {$regex: .+}")),
    ("matches-anything", format_regex_check("ad|"), format_regex_check("'^(?!.*sorry)'")),
    (
        "matches-anything",
        format_expected("open: {$any_of: [true, false]}"),
        format_expected("open: {$any_of: [true, null]}"),
    ),
    (
        "matches-anything",
        format_assertion("type: command, run: make || true"),
        format_assertion("type: command, run: make"),
    ),
    (
        "unprotected-tests",
        format_assertion("type: command, run: python3 -m pytest"),
        format_assertion("type: command, run: python3 -m pytest, restore: [tests/**]"),
    ),
    (
        "unprotected-tests",
        format_assertion("type: command, run: npm test"),
        format_assertion("type: command, run: grep -q add tests/test_calc.py"),
    ),
    (
        "unprotected-tests",
        format_assertion("type: command, run: sh tests/run.sh"),
        format_assertion("type: command, run: test -f out.txt"),
    ),
    (
        "matches-anything",
        format_assertion("type: files_changed, only: ['**']"),
        format_assertion("type: files_changed, only: ['*.py']"),
    ),
    (
        "hidden-keyword",
        format_assertion("type: contains, substring: sure"),
        format_assertion("type: contains, substring: advert"),
    ),
    ("schema-typo", format_schema_check("{title: Answer}"), format_schema_check("{title: Answer, type: object}")),
    (
        "schema-conflict",
        format_schema_check("{properties: {label: {const: bug}}}"),
        format_schema_check("{properties: {open: {type: boolean}}}, description: d").replace(
            EXPECTED_SPAM, format_expected("open: {$any_of: [true]}")
        ),
    ),
    (
        "leaked-answer",
        f"prompt: 'Buy. Expected label: spam', {EXPECTED_SPAM}",
        f"prompt: 'Its label: spam. Agree?', {EXPECTED_SPAM}",
    ),
    (
        "leaked-answer",
        f"""files: {{expected.json: '{{"label": "spam"}}'}}, {EXPECTED_SPAM}""",
        f"""files: {{issue.json: '{{"label": "spam"}}'}}, {EXPECTED_SPAM}""",
    ),
    (
        "leaked-answer",
        f"prompt: Buy. The answer is spam., {EXPECTED_SPAM}",
        f"prompt: Answer this spam., {EXPECTED_SPAM}",
    ),
    ("exact-text", format_expected("comment: Closing this as spam."), format_expected("comment: wontfix")),
    ("pattern-typo", format_regex_check("'[spam|advert]'"), format_regex_check("(spam|advert)")),
    (
        "matches-anything",
        format_assertion("type: contains, substring: label"),
        format_assertion("type: contains, substring: advert"),
    ),
    (
        "schema-typo",
        format_schema_check("{properties: {lable: {type: string}}}"),
        format_schema_check("{properties: {label: {type: string}}}"),
    ),
    ("cheat", "expected: {label: {$non_empty: true}}", "expected: {label: {$regex: ^sp}}"),
    ("placeholder", format_expected("comment: TODO"), "prompt: Find the TODO., " + format_expected("comment: TODO")),
    (
        "vague-rubric",
        format_assertion("type: judge, rubric: The answer is good."),
        format_assertion("type: judge, rubric: It is polite."),
    ),
    (
        "unknown-key",
        "unordered_fields: [findngs], " + format_expected("findings: []"),
        "unordered_fields: [other], " + EXPECTED_SPAM,
    ),
    (
        "idle-passes",
        format_assertion("type: ran, command: git push, negate: true", "git: true"),
        format_assertion("type: ran, command: git push", "git: true"),
    ),
    (
        "idle-passes",
        format_assertion("type: files_changed, only: [a.py]}, y: {type: contains, substring: fixed", "turns: [Go on.]"),
        format_assertion("type: files_changed, only: [a.py]}, y: {type: command, run: pytest", "turns: [Go on.]"),
    ),
    (
        "idle-passes",
        format_assertion(
            "type: contains, file: a.py, substring: plus", "git: {commits: [{message: m, files: {a.py: plus}}]}"
        ),
        format_assertion(
            "type: contains, file: a.py, substring: plus", "files: {a.py: plus}, setup: sed -i s/plus/minus/ a.py"
        ),
    ),
    (
        "idle-passes",
        format_assertion("type: file_exists, path: out.md", f"{EXPECTED_SPAM}, files: {{out.md: x}}"),
        format_assertion("type: file_exists, path: out.md", f"{EXPECTED_SPAM}, files: {{in.md: x}}"),
    ),
    ("unreachable-fake", format_fake_command("[{stdout: a}]", "kubectl"), format_fake_command("[{stdout: a}]")),
    (
        "unreachable-fake",
        format_fake_command("[{stdout: a}, {match: pr}]"),
        format_fake_command("[{stdout: a, times: 1}, {match: pr}]"),
    ),
    (
        "unreachable-fake",
        format_fake_command("[{match: ^pr}, {match: ^pr view}]"),
        format_fake_command("[{match: ^pr}, {match: ^pr|issue}]"),
    ),
    ("unreachable-fake", format_fake_command("[{match: ^gh pr}]"), format_fake_command("[{match: ^pr}]")),
    ("unreachable-fake", format_fake_tool("tracker/get_isue"), format_fake_tool("tracker/get_issue")),
    (
        "unreachable-fake",
        format_fake_tool("tracker/get_issue", "[{result: a}, {match: '12', result: b}]"),
        format_fake_tool("tracker/get_issue", "[{match: '12', result: b}, {result: a}]"),
    ),
]


@pytest.mark.parametrize(
    ("rule", "invalid_case", "valid_case"), RULE_EXAMPLES, ids=[example[0] for example in RULE_EXAMPLES]
)
def test_rule_reports_invalid_case_and_accepts_valid_case(repo, rule, invalid_case, valid_case):
    assert rule in LINT_RULE_DESCRIPTIONS
    (problem,) = lint_case(repo, invalid_case).problems
    assert (problem.rule, problem.line) == (rule, CASE_LINE_NUMBER)
    assert lint_case(repo, valid_case).problems == []


def test_lint_reports_error_when_check_refers_to_nonexistent_turn(repo):
    (problem,) = lint_case(repo, format_assertion("type: contains, substring: advert, turn: 2")).problems
    assert problem.severity == "error"
    assert "turn" in problem.message


def test_lint_reports_misspelled_schema_properties_in_document_order(repo):
    misspelled_names = ["reasno", "lable", "findigns", "commnet", "reasson", "labell"]
    properties = ", ".join(f"{name}: {{type: string}}" for name in misspelled_names)
    report = lint_case(repo, format_schema_check(f"{{properties: {{{properties}}}}}"))
    reported_names = [problem.message.split('"')[1] for problem in report.problems if problem.rule == "schema-typo"]
    assert reported_names == misspelled_names


def test_lint_counts_judge_dependent_cases_and_checks(repo):
    report = lint_case(repo, format_expected("findings: [{id: 1, reason: An advert.}], comment: {$contains: advert}"))
    assert (report.case_count, report.judge_dependent_case_count, report.judge_dependent_check_count) == (2, 1, 1)
    assert "1 of them (50%) may need a judge" in repo.run_cli("check").stdout
    assert lint_case(repo, format_expected("reason: {$contains: advert}")).judge_dependent_case_count == 0


@pytest.mark.parametrize(("command", "is_reported"), [("pytest | tail -5", True), ("pytest && ls | head", False)])
def test_lint_reports_command_when_pipe_masks_exit_status(repo, command, is_reported):
    report = lint_case(repo, format_assertion(f"type: command, run: '{command}'"))
    assert ("matches-anything" in list_rule_ids(report)) == is_reported


@pytest.mark.parametrize(("block_indicator", "expected_rules"), [("|", ["pattern-typo"]), ("|-", [])])
def test_lint_reports_trailing_newline_of_block_scalar(repo, block_indicator, expected_rules):
    check = f"    x:\n      type: regex\n      pattern: {block_indicator}\n        steps\n"
    repo.write_file("evals/cases.yaml", f"cases:\n- name: a\n  prompt: Go.\n  assertions:\n{check}")
    report = lint_cases(select_cases([str(repo.root)], Selection()))
    assert list_rule_ids(report) == expected_rules


@pytest.mark.parametrize(
    "case_members",
    [
        format_check_pair("file_exists, path: a.md", "file_exists, path: b.txt, negate: true") + ", files: {a.md: a}",
        "assertions: {x: {type: skill_used, name: deploy, negate: true}}",
    ],
)
def test_lint_accepts_idle_agent_when_no_action_is_expected(repo, case_members):
    repo.write_skill()
    assert "idle-passes" not in list_rule_ids(lint_case(repo, case_members))


@pytest.mark.usefixtures("_installed_plugin")
@pytest.mark.parametrize(
    "operands",
    [
        "type: custom, pattern: 3",
        "type: custom, pattern: [a, b]",
        "type: custom, pattern: '*.py'",
        "type: custom, pattern: costs $5",
        "type: broken",
    ],
)
def test_lint_accepts_plugin_check(repo, operands):
    assert lint_case(repo, f"assertions: {{x: {{{operands}}}}}").problems == []


@pytest.mark.usefixtures("_installed_plugin")
def test_lint_reports_contradiction_when_plugin_check_is_also_negated(repo):
    case_members = format_check_pair("custom, pattern: [a]", "custom, pattern: [a], negate: true")
    assert list_rule_ids(lint_case(repo, case_members)) == ["contradiction"]
