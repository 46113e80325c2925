"""Tests for `pin`, on real files."""

import json

import pytest
from repo import posix_only

from skill_evals import Selection, grade, load_cases
from skill_evals.authoring.pin import PinSkipReason, propose_pins, write_pins
from skill_evals.errors import UsageError
from skill_evals.pipeline.selection import select_cases

PROMPT = "Prepare 4.2.1. See docs/trains.md."
REFERENCE = "Release 4.2.1 has no entry in trains.md."
VERSION_PATTERN = r"(?i)(?<![\w.\u2212-])(?<!\d[,:])v?4\.2\.1(?![.+-]?\w| ?%|,\d)"
FILENAME_PATTERN = r"(?i)(?<!\w[.-])\btrains\.md(?![.-]?\w)"
JSON_PIN = f'"$mentions": {json.dumps([VERSION_PATTERN, FILENAME_PATTERN])}'
YAML_PIN = f"$mentions: ['{VERSION_PATTERN}', '{FILENAME_PATTERN}']"
EXPECTED_PATH = "evals/s/case-1/expected.json"
CASES_PATH = "evals/cases.yaml"
TOML_PLUGIN_SOURCE = """\
import tomllib

from skill_evals.formats.base import FileFormat
from skill_evals.formats.cases_yaml import build_cases
from skill_evals.project.documents import Document


class QuizFormat(FileFormat):
    def matches_filename(self, listing, filename):
        return filename.endswith(".quiz")

    def open_document(self, project, path, *, is_explicit):
        return Document.from_data(project, path, tomllib.loads(project.read_text(path)))

    def load_cases(self, context, document):
        return build_cases(context, document, document.data["cases"], key_path=("cases",))

    def list_protected_paths(self, document):
        return []
"""


def build_pin_report(repo, path="evals", **selection):
    return propose_pins(select_cases([str(repo.root / path)], Selection(**selection)))


def pin_and_read(repo, file):
    """Write all pins, assert that pinning again would change nothing, and return the text of `file`."""
    write_pins(build_pin_report(repo))
    assert build_pin_report(repo).edits == []
    return (repo.root / file).read_bytes().decode()


def get_skip_reasons(report):
    return [decision.skip_reason for decision in report.skipped]


def grade_reason(repo, reason):
    """Return the status of each case for a reply whose "reason" field is `reason`."""
    return [grade(case, json.dumps({"reason": reason})).status for case in load_cases(repo.root / "evals")]


def test_pin_prints_diff_and_writes_only_with_write_option(repo):
    repo.write_case(expected={"reason": REFERENCE}, prompt=PROMPT)
    dry_run_result = repo.run_cli("pin", "evals")
    assert f"+    {JSON_PIN}," in dry_run_result.stdout
    assert "mentions, not meaning" in dry_run_result.stdout
    assert grade_reason(repo, "trains.md lacks 4.2.1") == ["MANUAL"]
    assert repo.run_cli("pin", "evals", "--write", "--json").json["pinned"][0]["cases"] == ["evals/s/case-1"]
    assert grade_reason(repo, "trains.md lacks 4.2.1") == ["PASS"]


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        (REFERENCE, "PASS"),
        ("`Trains.md` omits v4.2.1.", "PASS"),
        ("trains.md omits 4.2.10", "MANUAL"),
        ("trains.md omits 14.2.1", "MANUAL"),
        ("trains.md omits 4.2.1.5", "MANUAL"),
        ("constrains.md omits 4.2.1", "MANUAL"),
        ("trains.md omits 4.2.1-rc1", "MANUAL"),
        ("trains.md omits 4.2.1rc1", "MANUAL"),
        ("old-trains.md omits 4.2.1", "MANUAL"),
        ("trains.md.bak omits 4.2.1", "MANUAL"),
        ("4.2.1 is not in docs/trains.md.", "PASS"),
        ("4.2.1 is late", "MANUAL"),
        (None, "FAIL"),
    ],
)
def test_pin_requires_two_facts_at_word_boundaries(repo, reason, status):
    repo.write_case(expected={"reason": REFERENCE}, prompt=PROMPT)
    pin_and_read(repo, EXPECTED_PATH)
    assert grade_reason(repo, reason) == [status]


@pytest.mark.parametrize(
    ("reference", "prompt", "correct_answer", "incorrect_answer"),
    [
        ("4 files exceed the limit of 3.", "4 changed, 3 allowed", "Four files, three allowed", "43 files"),
        ("The rate 0.16 is over 0.10.", "0.16 against 0.10", "16% is over 10 %", "0.165 is over 0.10"),
        ("Ticket 4711 went to Müller.", "Müller holds 4711", "müller has #4711", "Ticket 4711"),
        ("Build 812 lacks max_retries, so DEBUG is on.", "812 max_retries DEBUG", "812 runs in debug", "812 is bad"),
        (["#41 is closed", "#52 is locked"], "#41 and #52", ["52: locked", "41: closed"], ["#41 is closed"]),
    ],
)
def test_pin_accepts_paraphrase_with_same_facts(repo, reference, prompt, correct_answer, incorrect_answer):
    repo.write_case(expected={"reason": reference}, prompt=prompt)
    pin_and_read(repo, EXPECTED_PATH)
    assert [grade_reason(repo, answer) for answer in (reference, correct_answer, incorrect_answer)] == [
        ["PASS"],
        ["PASS"],
        ["MANUAL"],
    ]


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("Release 4.2.1 is not listed.", PinSkipReason.TOO_FEW_FACTS),
        ("Release 4.2.1 is not in plans.md.", PinSkipReason.TOO_FEW_FACTS),
        ([REFERENCE, "Nobody has signed."], PinSkipReason.TOO_FEW_FACTS),
        ({"why": REFERENCE}, PinSkipReason.STRUCTURED_VALUE),
    ],
)
def test_pin_skips_prose_with_too_few_facts_or_nested_structure(repo, reference, reason):
    repo.write_case(expected={"reason": reference}, prompt=PROMPT)
    assert get_skip_reasons(build_pin_report(repo)) == [reason]


@pytest.mark.parametrize(
    ("fact", "equivalent_facts", "different_facts"),
    [
        ("3", ["three", "(3)"], ["3,400", "1,3", "3.5", "-3", "3%", "3k", "twenty-three"]),
        ("5%", ["5 %", "5 percent"], ["-5%", "\u22125%", "0.5%", "15%", "5,000", "5", "five"]),
        ("-12", ["\u221212"], ["12", "-120"]),
        ("48h", ["48 hours"], ["48", "48s"]),
        ("2.1-beta", ["2.1-Beta"], ["2.1", "2.1-beta.2"]),
        ("src/auth/index.ts", ["./src/auth/index.ts"], ["src/ui/index.ts", "index.ts", "src/auth/index.tsx"]),
    ],
)
def test_pin_requires_review_when_fact_differs(repo, fact, equivalent_facts, different_facts):
    repo.write_case(expected={"reason": f"build.log reports {fact}."}, prompt=f"Find {fact} in build.log.")
    pin_and_read(repo, EXPECTED_PATH)
    expected_statuses = dict.fromkeys(equivalent_facts, "PASS") | dict.fromkeys(different_facts, "MANUAL")
    for text, expected_status in expected_statuses.items():
        assert grade_reason(repo, f"It is {text}, says build.log") == [expected_status], text


def test_pin_skips_prose_when_unselected_or_pinned_sibling_matches(repo):
    repo.write_case(expected={"reason": REFERENCE}, prompt=PROMPT)
    repo.write_case("case-2", {"reason": "4.2.1 is in trains.md, as train 77."}, prompt=f"{PROMPT} Train 77.")
    assert get_skip_reasons(build_pin_report(repo, "evals/s/case-1")) == [PinSkipReason.MATCHES_SIBLING]
    assert "77" in pin_and_read(repo, "evals/s/case-2/expected.json")
    assert grade_reason(repo, REFERENCE) == ["PASS", "MANUAL"]
    assert get_skip_reasons(build_pin_report(repo)) == [PinSkipReason.MATCHES_SIBLING]


def test_pin_matches_enumerated_choice_exactly(repo):
    repo.write_case(expected={"reason": "late"}, prompt="Give `reason`: late or red.")
    pin_and_read(repo, EXPECTED_PATH)
    assert [grade_reason(repo, answer) for answer in ("late", "red")] == [["PASS"], ["FAIL"]]


JSON_LAYOUTS = {
    "one line": ('{"a":1,"reason":"W"}', '{"a":1,"reason":{PIN, "$like": "W"}}'),
    "tabs": ('{\n\t"reason" : "W"\n}\n', '{\n\t"reason" : {\n\t\tPIN,\n\t\t"$like": "W"\n\t}\n}\n'),
    "nested list": (
        '{\n  "a": [\n    {\n      "reason": [\n        "W"\n      ]\n    }\n  ]\n}',
        '{\n  "a": [\n    {\n      "reason": {\n        PIN,\n        "$like": [\n          "W"\n        ]\n      }\n'
        "    }\n  ]\n}",
    ),
    "escapes": ('{"\\u00e9":"\\"}","reason":"W"}', '{"\\u00e9":"\\"}","reason":{PIN, "$like": "W"}}'),
}
YAML_LAYOUTS = {
    "plain": ("    reason: W  # why\n", "    reason:\n      PIN\n      $like: W  # why\n"),
    "flow": ("    {reason: 'W', n: 1}\n", "    {reason: {PIN, $like: 'W'}, n: 1}\n"),
    "folded": (
        "    reason: >-\n      W\n\n      É.\n    n: 1\n",
        "    reason:\n      PIN\n      $like: >-\n        W\n\n        É.\n    n: 1\n",
    ),
    "list": (
        "    reason:  # a\n    - W\n    # b\n    n: 1\n",
        "    reason:\n      PIN\n      $like:  # a\n      - W\n    # b\n    n: 1\n",
    ),
    "next line": ('    "reason":\n      W', '    "reason":\n      PIN\n      $like:\n        W'),
    "anchor": ("    reason: &why W\n", "    reason: &why\n      PIN\n      $like: W\n"),
}
FILE_ENCODINGS = {"plain": ("", "\n"), "windows": ("\ufeff", "\r\n"), "old mac": ("", "\r")}


@pytest.mark.parametrize("encoding", FILE_ENCODINGS)
@pytest.mark.parametrize("layout", [*JSON_LAYOUTS, *YAML_LAYOUTS])
def test_pin_changes_only_pinned_value(repo, layout, encoding):
    if layout in JSON_LAYOUTS:
        repo.write_case(prompt=PROMPT)
        file, header, matcher = EXPECTED_PATH, "", JSON_PIN
    else:
        file, header, matcher = CASES_PATH, f"# Café 🚂\ncases:\n- prompt: {PROMPT}\n  expected:\n", YAML_PIN
    byte_order_mark, line_break = FILE_ENCODINGS[encoding]

    def render_template(template):
        text = (header + template).replace("W", REFERENCE).replace("PIN", matcher)
        return byte_order_mark + text.replace("\n", line_break)

    before, after = map(render_template, (JSON_LAYOUTS | YAML_LAYOUTS)[layout])
    repo.write_file(file, before)
    assert pin_and_read(repo, file) == after


SHARED_VALUE_TEMPLATES = {
    "default": "expected: {{reason: {0}}}\ncases:\n- prompt: {1}\n- prompt: {2}\n",
    "alias": "cases:\n- {{prompt: {1}, expected: {{reason: &r {0}}}}}\n- {{prompt: {2}, expected: {{reason: *r}}}}\n",
    "merge": "cases:\n- {{prompt: {1}, expected: &e {{reason: {0}}}}}\n- {{prompt: {2}, expected: {{<<: *e}}}}\n",
}


@pytest.mark.parametrize("sharing_style", SHARED_VALUE_TEMPLATES)
def test_pin_edits_shared_prose_once_with_facts_of_all_prompts(repo, sharing_style):
    repo.write_file(CASES_PATH, SHARED_VALUE_TEMPLATES[sharing_style].format(REFERENCE, PROMPT, "Prepare 4.2.1."))
    assert get_skip_reasons(build_pin_report(repo, k=("1",))) == [PinSkipReason.TOO_FEW_FACTS]
    repo.write_file(CASES_PATH, SHARED_VALUE_TEMPLATES[sharing_style].format(REFERENCE, PROMPT, f"Again. {PROMPT}"))
    assert pin_and_read(repo, CASES_PATH).count("$mentions") == 1
    assert grade_reason(repo, "trains.md lacks 4.2.1") == ["PASS", "PASS"]


@pytest.mark.parametrize(
    "text",
    [
        f"cases:\n- prompt: {PROMPT}\n  expected: {{reason: &r {REFERENCE}, title: *r}}\n",
        f"expected: {{reason: {REFERENCE}}}\ncases:\n- prompt: {PROMPT}\n- promt: Other.\n",
    ],
)
def test_pin_skips_value_shared_with_other_field_or_invalid_case(repo, text):
    repo.write_file(CASES_PATH, text)
    assert get_skip_reasons(build_pin_report(repo)) == [PinSkipReason.SHARED_VALUE]


def test_write_pins_refuses_changed_file(repo):
    repo.write_case(expected={"reason": REFERENCE}, prompt=PROMPT)
    pins = build_pin_report(repo)
    edited_file = repo.write_file(EXPECTED_PATH, "{}")
    with pytest.raises(UsageError, match="has changed"):
        write_pins(pins)
    assert edited_file.read_text() == "{}"


@posix_only
def test_write_pins_preserves_symlink_and_file_mode(repo):
    repo.write_case(expected={"reason": REFERENCE}, prompt=PROMPT)
    (repo.root / EXPECTED_PATH).chmod(0o640)
    link = repo.write_file("evals/s/case-2/prompt.md", f"Again. {PROMPT}").with_name("expected.json")
    link.symlink_to("../case-1/expected.json")
    assert pin_and_read(repo, EXPECTED_PATH).count("$mentions") == 1
    assert (link.is_symlink(), link.stat().st_mode & 0o777) == (True, 0o640)


def test_pin_reports_invalid_file_and_fails(repo):
    repo.write_case(expected='{"reason": "A",}', prompt=PROMPT)
    result = repo.run_cli("pin", "evals")
    assert result.exit_code == 1
    assert f"{EXPECTED_PATH}:1: invalid JSON" in result.stdout


@pytest.mark.parametrize("is_symlink", [False, pytest.param(True, marks=posix_only)])
def test_pin_skips_plugin_file_when_syntax_is_not_json_or_yaml(repo, monkeypatch, is_symlink):
    site_directory = repo.parent_directory / "site"
    metadata_directory = site_directory / "quiz_format-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: quiz-format\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[skill_evals.formats]\nquiz = quiz:QuizFormat\n")
    (site_directory / "quiz.py").write_text(TOML_PLUGIN_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    content = f'[[cases]]\nprompt = "{PROMPT}"\nexpected.reason = "{REFERENCE}"\n'
    suite_file = repo.write_file("evals/release.quiz", content)
    if is_symlink:
        suite_file.rename(suite_file.with_name("source.toml"))
        suite_file.symlink_to("source.toml")
    result = repo.run_cli("pin", "evals", "--write", "--json")
    assert result.exit_code == 0, result.stderr
    assert [decision["reason"] for decision in result.json["left"]] == ["layout"]
    assert suite_file.read_text() == content
