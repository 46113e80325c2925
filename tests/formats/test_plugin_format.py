"""Tests for file formats that an installed distribution provides."""

import json
import subprocess
import sys
import textwrap

import pytest
from repo import posix_only

PLUGIN_SOURCE = """\
import tomllib

from skill_evals.case import Case
from skill_evals.checks.base import Predicate, TurnPredicate
from skill_evals.errors import InputError
from skill_evals.formats.base import FileFormat
from skill_evals.formats.cases_yaml import build_cases
from skill_evals.project.documents import Document


class QuizFormat(FileFormat):
    def matches_filename(self, listing, filename):
        return ".quiz." in filename

    def open_document(self, project, path, *, is_explicit):
        if path.endswith(".json"):
            return Document(project, path)
        try:
            data = tomllib.loads(project.read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError("syntax", path, error.msg, line=error.lineno) from None
        return Document.from_data(project, path, data, {("questions", 1): 7})

    def load_cases(self, context, document):
        return build_cases(context, document, document.data["questions"], key_path=("questions",))

    def list_protected_paths(self, document):
        return document.data.get("answer_files", [])


class NoStepsCheck(Predicate):
    type = "no_steps"

    def grade(self, context):
        return self.build_result(not context.evidence.steps, str)


def create_case(document, **fields):
    defaults = {"id": f"{document.file}/1", "suite": document.file, "kind": "", "origin": document.get_origin()}
    return Case(**defaults | {"prompt": "Go."} | fields)


class Format(QuizFormat):
"""
QUIZ = """\
[[questions]]
name = "sum"
prompt = "Add 1 and 2."
expected = {total = 3}
assertions.short = {type = "max_length", max = 50}
"""
QUIZ_PATH = "evals/math.quiz.toml"
PRINT_REFERENCES = "print(json.dumps(sorted(skill_evals.load_cases(sys.argv[1])[0].targets[0].references)))"
PRINT_PROTECTED_PATHS = """\
from skill_evals.formats.protected_paths import find_protected_paths
from skill_evals.project.files import Project
print(json.dumps(find_protected_paths(Project("."))))
"""


@pytest.fixture
def install_plugin(repo, monkeypatch):
    """A function that installs the distribution `quiz-format`, with `class_body` as the body of its class."""

    def install_distribution(class_body="pass", entry_point="Format"):
        site_directory = repo.parent_directory / "site"
        metadata_directory = site_directory / "quiz_format-1.0.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: quiz-format\nVersion: 1.0\n")
        (metadata_directory / "entry_points.txt").write_text(
            f"[skill_evals.formats]\nquiz = quiz:{entry_point}\n[skill_evals.checks]\nno_steps = quiz:NoStepsCheck\n"
        )
        (site_directory / "quiz.py").write_text(f"{PLUGIN_SOURCE}    {class_body}\n\nINSTANCE = Format()\n")
        monkeypatch.setenv("PYTHONPATH", str(site_directory))

    return install_distribution


def run_python(code, *arguments):
    """Run `code` in a new process, since a process scans the entry points only once. Return its output as JSON."""
    command = [sys.executable, "-c", f"import json, sys, skill_evals\n{textwrap.dedent(code)}", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def load_case_summaries(path):
    code = "print(json.dumps([[case.id, case.kind, case.fault and str(case.fault)] for case in cases]))"
    return run_python(f"cases = skill_evals.load_cases(sys.argv[1])\n{code}", path)


def count_entry_point_scans(path):
    code = """
        from importlib import metadata
        from unittest import mock
        with mock.patch.object(metadata, "distributions", wraps=metadata.distributions) as distributions:
            for _ in range(2):
                assert skill_evals.load_cases(sys.argv[1])
        print(distributions.call_count)
    """
    return run_python(code, path)


@pytest.mark.parametrize("entry_point", ["Format", "INSTANCE"])
def test_plugin_cases_are_run_and_graded(repo, install_plugin, entry_point):
    install_plugin(entry_point=entry_point)
    repo.write_file(QUIZ_PATH, QUIZ + '[[questions]]\nprompt = "Add 2 and 2."\nexpected = {total = 4}\n')
    result = repo.run_with_agent(repo.create_stub_agent({"total": 3}))
    assert [case["id"] for case in result.cases] == [f"{QUIZ_PATH}/sum", f"{QUIZ_PATH}/2"]
    assert result.statuses == ["PASS", "FAIL"]


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("docs/math.quiz.toml", QUIZ),
        ("docs/math.quiz.md", QUIZ),
        ("evals/math.quiz.json", {"questions": [{"name": "sum", "prompt": "Add 1 and 2."}]}),
        ("docs/math.quiz.json", {"questions": [{"name": "sum", "prompt": "Add 1 and 2."}]}),
    ],
)
def test_plugin_reads_file_whether_discovered_or_explicit(repo, install_plugin, path, content):
    install_plugin()
    repo.write_file(path, content)
    assert load_case_summaries(".") == load_case_summaries(path) == [[f"{path}/sum", "quiz", None]]


def test_plugin_check_is_guarded_when_format_constructs_it(repo, install_plugin):
    case_source = "create_case(document, prompt='Go.', checks=(NoStepsCheck(name='a'),))"
    install_plugin(f"def load_cases(self, context, document): yield {case_source}")
    repo.write_file(QUIZ_PATH, QUIZ)
    result = repo.run_with_agent(repo.create_stub_agent("done"))
    assert result.statuses == ["ERROR"]
    assert "does not list EvidenceKind.TOOLS" in json.dumps(result.cases)


def test_plugin_is_not_consulted_when_builtin_format_claims_file(repo, install_plugin):
    install_plugin("def open_document(self, project, path, *, is_explicit): raise AssertionError")
    path = "evals/math.quiz.cases.yaml"
    repo.write_file(path, {"cases": [{"prompt": "Go."}]})
    assert load_case_summaries(".") == load_case_summaries(path) == [[f"{path}/1", "cases", None]]
    assert run_python(PRINT_PROTECTED_PATHS) == ["evals"]


def test_plugin_file_is_loaded_when_its_directory_resembles_incomplete_case(repo, install_plugin):
    install_plugin()
    repo.write_file("evals/math/prompt.md", "Shared text.")
    repo.write_file("evals/math/a.quiz.toml", QUIZ)
    assert load_case_summaries(".") == [["evals/math/a.quiz.toml/sum", "quiz", None]]


def test_invalid_plugin_input_is_reported_at_its_line_and_does_not_affect_other_cases(repo, install_plugin):
    install_plugin()
    repo.write_file("evals/a.quiz.toml", "\n\nquestions = ]")
    repo.write_file("evals/b.quiz.toml", f'{QUIZ}\n[[questions]]\npromt = "Go."\n')
    syntax_error, no_error, key_error = [error for _, _, error in load_case_summaries(".")]
    assert syntax_error == "evals/a.quiz.toml:3: Invalid value"
    assert no_error is None
    assert key_error == 'evals/b.quiz.toml:7: questions[1].promt: unknown key. Did you mean "prompt"?'


def test_check_error_is_located_when_file_has_custom_syntax(repo, install_plugin):
    install_plugin()
    entry = '[[questions]]\nprompt = "Go."\nassertions.late = {type = "contains", substring = "x", turn = 2}\n'
    repo.write_file(QUIZ_PATH, f"{QUIZ}\n{entry}")
    _, _, error = load_case_summaries(".")[1]
    assert error.startswith(f"{QUIZ_PATH}:7: questions[1].assertions.late.turn: ")


def test_plugin_file_gets_warning_when_it_has_no_cases(repo, install_plugin):
    install_plugin()
    repo.write_case()
    repo.write_file(QUIZ_PATH, "questions = []")
    result = repo.run_cli("list")
    assert f"{QUIZ_PATH}:1: not loaded: format `quiz` from quiz-format 1.0 found no cases" in result.stdout


def test_changed_since_reads_plugin_file_at_ref(repo, install_plugin):
    install_plugin()
    repo.write_file(QUIZ_PATH, QUIZ)
    repo.commit()
    repo.write_file(QUIZ_PATH, QUIZ + '[[questions]]\nprompt = "Add 2 and 2."\nexpected = {total = 4}\n')
    result = repo.run_with_agent(repo.create_stub_agent({"total": 4}), "--changed-since", "HEAD")
    assert [case["id"] for case in result.cases] == [f"{QUIZ_PATH}/2"]


def test_plugin_files_are_protected_when_their_suite_is_not_selected(repo, install_plugin):
    install_plugin()
    repo.write_skill()
    repo.write_evals_json({"assertions": ["It goes."]})
    answer_files = ["./skills/deploy/answers/", "skills/deploy/key.txt"]
    repo.write_file("qa/a.quiz.toml", f"answer_files = {json.dumps(answer_files)}\n{QUIZ}")
    repo.write_file("skills/deploy/valid.quiz.toml", QUIZ)
    for name in ("invalid.quiz.toml", "answers/1.txt", "key.txt", "scripts/go.sh"):
        repo.write_file(f"skills/deploy/{name}", "]")
    assert run_python(PRINT_REFERENCES, "skills/deploy/evals") == ["scripts/go.sh"]
    protected_names = ("answers", "evals", "invalid.quiz.toml", "key.txt", "valid.quiz.toml")
    assert sorted(run_python(PRINT_PROTECTED_PATHS)) == ["qa", *(f"skills/deploy/{name}" for name in protected_names)]


@posix_only
def test_protected_file_is_not_installed_when_skill_links_to_it(repo, install_plugin):
    install_plugin()
    repo.write_skill()
    repo.write_file("skills/deploy/evals/a.quiz.toml", f'answer_files = ["answers"]\n{QUIZ}')
    repo.write_file("skills/deploy/notes.txt", "Public.")
    (repo.root / "skills/deploy/link.txt").symlink_to(repo.write_file("answers/key.txt", "3"))
    assert run_python(PRINT_REFERENCES, "skills/deploy") == ["notes.txt"]


def test_plugin_file_is_not_copied_with_input_directory(repo, install_plugin):
    install_plugin()
    repo.write_file("evals/cases.yaml", {"cases": [{"prompt": "Go.", "files": "app"}]})
    repo.write_file("app/main.py", "")
    repo.write_file("app/a.quiz.toml", QUIZ)
    repo.write_file("app/node_modules/b.quiz.toml", QUIZ)
    assert run_python("print(json.dumps(sorted(skill_evals.load_cases('evals')[0].files)))") == ["main.py"]


@pytest.mark.parametrize(
    ("method_name", "statement", "expected_message"),
    [
        ("matches_filename", "return 1 / 0", "ZeroDivisionError: division by zero"),
        ("matches_filename", "return None", "expected a bool, got None"),
        ("open_document", "raise SystemExit(0)", "SystemExit: 0"),
        ("open_document", "return {}", "expected a Document or None, got {}"),
        ("open_document", "return Document.from_data(args[0], 'other', {})", "expected `Document.file` to be"),
        ("load_cases", "pass", "expected an iterable of Case, got None"),
        ("load_cases", "yield create_case(args[1]); raise KeyError('late')", "KeyError: 'late'"),
        ("load_cases", "return [{'prompt': 'Go.'}]", "expected each item to be a Case"),
        ("load_cases", "return [create_case(args[1], prompt=None)]", "expected `Case.prompt` to be of type str"),
        ("load_cases", "return [create_case(args[1], checks=({},))]", "expected `Case.checks` to be of type tuple"),
        (
            "load_cases",
            "return [create_case(args[1], files={'a': 'b'})]",
            "expected `Case.files` to be of type",
        ),
        ("load_cases", "return [create_case(args[1], prompt=' ')]", "expected `Case.prompt` not to be blank"),
        ("load_cases", "return [create_case(args[1], id='1')]", "expected `Case.id` to start with"),
        ("load_cases", "return [create_case(args[1], timeout=5)] * 2", "expected `Case.id` to be unique"),
        ("load_cases", "return [create_case(args[1], repeat=-1)]", "`Case.repeat` to be at least 1, got -1"),
        ("load_cases", "return [create_case(args[1], timeout=0)]", "`Case.timeout` to be positive and finite, got 0"),
        ("load_cases", "return [create_case(args[1], checks=(TurnPredicate(turn=0),))]", "from 1 to 1, got 0"),
        ("load_cases", "return [create_case(args[1], checks=(TurnPredicate(turn=2),))]", "from 1 to 1, got 2"),
        ("load_cases", "return build_cases(*args, [{'tags': ('a',)}])", "TypeError: `entries` must contain only JSON"),
        ("list_protected_paths", "return 'key.txt'", "expected an iterable of str, got 'key.txt'"),
        ("list_protected_paths", "return [None]", "expected each item to be a str, got None"),
        ("list_protected_paths", "return ['a/../../key.txt']", "expected a relative path below the project root"),
        ("list_protected_paths", "return ['missing.txt']", "expected an existing path relative to the project root"),
        ("list_protected_paths", "raise InputError('schema', 'a', 'is invalid')", "InputError: a:1: is invalid"),
    ],
)
def test_plugin_defect_is_usage_error_with_file_and_distribution(
    repo, install_plugin, method_name, statement, expected_message
):
    install_plugin(f"def {method_name}(self, *args, **kwargs): {statement}")
    repo.write_file(QUIZ_PATH, QUIZ)
    if method_name == "list_protected_paths":  # Only the files of a skill make `list` call this method.
        repo.write_file("SKILL.md", "Rules.")
        repo.write_file("notes.txt", "")
    result = repo.run_cli("list")
    assert result.exit_code == 2
    assert f"{QUIZ_PATH}: format `quiz` from quiz-format 1.0 failed in {method_name}(): " in result.stderr
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("entry_point", "expected_message"),
    [("Case", "expected a FileFormat subclass or instance"), ("FileFormat", "abstract methods")],
)
def test_entry_point_is_rejected_when_it_is_not_complete_format(repo, install_plugin, entry_point, expected_message):
    install_plugin(entry_point=entry_point)
    repo.write_file(QUIZ_PATH, QUIZ)
    result = repo.run_cli("list")
    assert result.exit_code == 2
    assert "quiz-format 1.0" in result.stderr
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("path", "expected_count"),
    [("evals", 0), ("skills/deploy", 0), ("skills/deploy/evals/evals.json", 0), ("qa/cases.yaml", 0), (".", 1)],
)
def test_entry_points_are_scanned_once_and_only_when_file_is_unclaimed(repo, path, expected_count):
    repo.write_case()
    repo.write_file("evals/s/system-prompt.md", "Rules.")
    repo.write_skill()
    repo.write_evals_json({"assertions": ["It goes."]})
    repo.write_file("qa/cases.yaml", {"cases": [{"prompt": "Go."}]})
    repo.write_file("README.md", "")
    repo.write_file("src/main.py", "")
    assert count_entry_point_scans(path) == expected_count
