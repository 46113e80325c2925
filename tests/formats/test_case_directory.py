"""Tests for the reader of case directories: the prompt that is sent, and the errors for an invalid case."""

import subprocess
import sys

import pytest
from repo import SHIP_REPLY, posix_only

import skill_evals
from skill_evals.pipeline.trials import build_episode

SKILL_TEXT = (
    "---\nname: x\n---\n# Top\n## Étape 1\nOne.\n```sh\n## not a heading\n```\n### Under\nDeep.  \n\n## Two\nNo.\n"
)
SECTION_TEXT = "## Étape 1\nOne.\n```sh\n## not a heading\n```\n### Under\nDeep."


def load_only_case(path="evals"):
    (case,) = skill_evals.load_cases(path)
    return case


def load_full_prompt():
    return build_episode(load_only_case()).full_prompt


def encode_with_bom_and_crlf(text):
    return ("\ufeff" + text.replace("\n", "\r\n")).encode()


@pytest.mark.parametrize("encode_text", [str.encode, encode_with_bom_and_crlf])
def test_magpie_layout_builds_prompt_from_all_files(repo, encode_text):
    files = {
        "SKILL.md": SKILL_TEXT,
        "docs/more.md": "\n More. \n",
        "evals/s/fixtures/step-config.json": '{"skill_md": "SKILL.md", "step_heading": "##  E\u0301tape 1 ",\n'
        '"also_include": ["docs/more.md"]}',
        "evals/s/fixtures/output-spec.md": "Spec.\n",
        "evals/s/fixtures/trusted-context.md": "The suite's.",
        "evals/s/fixtures/user-prompt-template.md": "{corpus}|{roster}|{{x}} {other}\n{report}",
        "evals/s/fixtures/corpus.json": '[{"number": 7, "title": "It\'s", "body": "B"}]',
        "evals/s/fixtures/case-1/trusted-context.md": "The case's.",
        "evals/s/fixtures/case-1/report.md": "{roster} {{kept}}",
        "evals/s/fixtures/case-1/expected.json": "{}\n",
    }
    for name, text in files.items():
        repo.write_file(name, encode_text(text))
    system_prompt = f"{SECTION_TEXT}\n\nMore.\n\nSpec.\n\n\n## Trusted repository context\n\nThe case's."
    user_prompt = '#7 | "It\'s"\nBody: B\n|(none)|{x} {other}\n{roster} {{kept}}'
    assert load_full_prompt() == f"{system_prompt}\n\n{user_prompt}"
    assert load_only_case().id == load_only_case("evals/s/fixtures/case-1").id == "evals/s/case-1"


def test_short_layout_builds_prompt_without_template(repo):
    repo.write_case(prompt="Ask {this}.")
    assert load_full_prompt() == "Ask {this}."
    repo.write_file("evals/s/system-prompt.md", "Rules.")
    (repo.root / "evals/s/case-1/prompt.md").rename(repo.root / "evals/s/case-1/report.md")
    assert load_full_prompt() == "Rules.\n\nAsk {this}.\n\nReturn JSON only.\n"


def test_suite_predicates_apply_only_when_expected_json_names_them(repo):
    suite_predicate = {"type": "empty", "field": "suite"}
    case_predicate = {"type": "empty", "field": "case"}
    repo.write_file("evals/s/assertions.json", dict.fromkeys(("a", "b", "unused"), suite_predicate))
    repo.write_case(expected={"a": [], "b": ["x"]}, b=case_predicate, c=case_predicate)
    checks = [(check.name, check.field, not check.negate) for check in load_only_case().checks]
    assert checks == [("a", "suite", False), ("b", "case", True), ("c", "case", True)]


@pytest.mark.parametrize(
    ("file", "content", "expected_message"),
    [
        ("case-1/expected.json", '{\n"a": 1,\n,}', "expected.json:3: invalid JSON"),
        ("case-1/expected.json", '{"a": 1,\n"b": {"a": 1},\n"a": 2}', 'expected.json:3: the key "a" is repeated'),
        ("case-1/expected.json", "[]", "must be of type object"),
        ("case-1/expected.json", "", "is empty"),
        ("case-1/expected.json", '{"a":' * 300 + "1" + "}" * 300, "nested more than 200"),
        ("case-1/prompt.md", "ok\ncafé".encode("latin-1"), "prompt.md:2: is not UTF-8"),
        ("case-1/prompt.md", "ok".encode("utf-16-le"), "is not UTF-8"),
        ("case-1/prompt.md", b" " * (17 << 20), "over the limit of 16 MB"),
        ("case-1/assertion.json", {}, "Rename it to assertions.json"),
        ("output_schema.json", {}, "Rename it to output-schema.json"),
        ("case-1/report.md", "Twice.", "has both"),
        ("assertions.json", {"p": {"type": "empty", "field": "lenght(a)"}}, 'Did you mean "length"'),
        ("case-1/output-schema.json", {}, "Move it up"),
        (
            "assertions.json",
            {"p": {"type": "contain"}},
            'json:3: p.type: unknown value "contain". Did you mean "contains"',
        ),
        (
            "assertions.json",
            {"p": {"type": "regex", "patern": "x"}},
            'json:4: p.patern: not an operand of this type. Did you mean "pattern"',
        ),
        ("assertions.json", {"p": {"type": "empty", "pattern": "x"}}, "not an operand"),
        ("assertions.json", {"p": {"type": "regex"}}, '"pattern" is missing'),
        ("assertions.json", {"p": {"type": "regex", "pattern": "[", "flags": "i"}}, "json:4: p.pattern: bad pattern"),
        ("assertions.json", {"p": {"type": "regex", "pattern": "x", "flags": "g"}}, 'unknown value "g"'),
        ("assertions.json", {"p": {"type": "empty", "field": "a[?"}}, "nor JMESPath"),
        ("assertions.json", {"action": {"type": "empty"}}, "must be true or false"),
        ("output-schema.json", {"type": "objekt"}, "invalid JSON Schema"),
        ("step-config.json", {"skill_md": "SKILL.md", "step_heading": "## Too"}, 'The nearest is "## Two"'),
        ("step-config.json", {"skill_md": "../calls.log"}, "is not found between"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_is_reported_with_location_and_cause(repo, file, content, expected_message):
    repo.write_case()
    repo.write_file("SKILL.md", SKILL_TEXT)
    repo.write_file(f"evals/s/{file}", content)
    assert expected_message in str(load_only_case().fault)


@posix_only
def test_case_is_error_when_link_or_absolute_path_leaves_project(repo):
    outside_directory = repo.parent_directory / "case"
    outside_directory.mkdir()
    outside_file = outside_directory / "prompt.md"
    outside_file.write_text("private")
    (outside_directory / "expected.json").write_text("{}")
    repo.write_case(suite="evals/a")
    repo.write_file("evals/a/step-config.json", {"skill_md": str(outside_file)})
    repo.write_case(suite="evals/b")
    (repo.root / "evals/b/system-prompt.md").symlink_to(outside_file)
    (repo.root / "evals/c").mkdir()
    (repo.root / "evals/c/case-1").symlink_to(outside_directory)
    (repo.root / "evals/c/loop").symlink_to(repo.root)
    assert repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY)).statuses == ["ERROR"] * 3
    assert repo.agent_log == []


def test_valid_case_directory_loads_without_importing_other_readers_or_jsonschema(repo):
    repo.write_case(short={"type": "max_length", "max": 9})
    repo.write_file("evals/s/case-1/case-meta.json", {"tags": ["a"], "skip": "Later."})
    repo.write_file("evals/s/step-config.json", {"skill_md": str(repo.write_skill().relative_to(repo.root))})
    code = "import skill_evals, sys; print(skill_evals.load_cases('.')[0].skip, *sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    skip_reason, *modules = result.stdout.split()
    readers = {f"skill_evals.formats.{name}" for name in ("cases_yaml", "evals_json.reader", "probes")}
    assert skip_reason == "Later."
    assert not {"yaml", "jsonschema", "markdown_it", *readers}.intersection(modules)


def write_magpie_case(repo, step_config, suite_directory="tools/evals/step/fixtures"):
    repo.write_file(f"{suite_directory}/step-config.json", step_config)
    repo.write_file(f"{suite_directory}/case-1/report.md", "Report.")
    repo.write_file(f"{suite_directory}/case-1/expected.json", {"label": "bug"})


@pytest.mark.parametrize(
    ("headings", "expected_texts"),
    [
        (["## C", "## A"], ["## A\na", "## B\nb\n### B1\nb1", "## C\nc"]),
        (["### B1", "## B"], ["## B\nb\n### B1\nb1"]),
    ],
)
def test_step_config_sends_each_section_once_in_document_order(repo, headings, expected_texts):
    repo.write_file("RULES.md", "## A\na\n## B\nb\n### B1\nb1\n## C\nc\n## D\nd\n")
    write_magpie_case(repo, {"skill_md": "RULES.md", "step_heading": "## B", "also_include_headings": headings})
    assert [excerpt.text for excerpt in load_only_case("tools").excerpts] == expected_texts


def test_step_config_is_invalid_when_additional_heading_is_missing(repo):
    repo.write_file("RULES.md", "## A\na\n")
    write_magpie_case(repo, {"skill_md": "RULES.md", "step_heading": "## A", "also_include_headings": ["## B"]})
    assert load_only_case("tools").fault.message == 'also_include_headings[0]: RULES.md has no heading "## B"'


def test_step_config_prefers_root_relative_paths_in_magpie_layout(repo):
    for path in ("RULES.md", "MORE.md", "tools/RULES.md", "tools/MORE.md", "tools/ONLY.md"):
        repo.write_file(path, "Text.")
    write_magpie_case(repo, {"skill_md": "RULES.md", "also_include": ["MORE.md", "ONLY.md"]})
    assert [excerpt.file for excerpt in load_only_case("tools").excerpts] == ["RULES.md", "MORE.md", "tools/ONLY.md"]


def test_step_config_prefers_nearest_path_in_short_layout(repo):
    repo.write_file("RULES.md", "Root.")
    repo.write_file("tools/RULES.md", "Nested.")
    repo.write_file("tools/evals/step-config.json", {"skill_md": "RULES.md"})
    repo.write_file("tools/evals/one/prompt.md", "Go.")
    repo.write_file("tools/evals/one/expected.json", {"label": "bug"})
    assert load_only_case("tools").excerpts[0].text == "Nested."


def test_caller_checks_of_case_override_those_of_suite_in_prompt(repo):
    repo.write_file("RULES.md", "Rules.")
    write_magpie_case(repo, {"skill_md": "RULES.md"}, "evals/fixtures")
    repo.write_file("evals/fixtures/caller-checks.json", [{"command": "verify", "output": "SUITE_OUTPUT"}])
    assert "SUITE_OUTPUT" in load_full_prompt()
    repo.write_file("evals/fixtures/case-1/caller-checks.json", [{"command": "verify", "output": "CASE_OUTPUT"}])
    assert "CASE_OUTPUT" in load_full_prompt()
    assert "SUITE_OUTPUT" not in load_full_prompt()
    repo.write_file("evals/fixtures/case-1/caller-checks.json", "[{")
    assert load_only_case().fault.rule == "syntax"


def test_output_schema_is_invalid_when_keyword_is_misspelled(repo):
    repo.write_file("RULES.md", "Rules.")
    write_magpie_case(repo, {"skill_md": "RULES.md"}, "evals/fixtures")
    repo.write_file("evals/fixtures/output-schema.json", {"type": "object", "requried": ["label"]})
    assert "requried" in load_only_case().fault.message


@pytest.mark.parametrize("file", ["evals/fixtures/case-1/tool-results.json", "evals/fixtures/policy.md"])
def test_case_is_invalid_when_directory_has_leftover_file(repo, file):
    repo.write_file("RULES.md", "Rules.")
    write_magpie_case(repo, {"skill_md": "RULES.md"}, "evals/fixtures")
    repo.write_file(file, "{}")
    assert load_only_case().fault.file == file


def test_case_is_valid_when_extra_files_are_documentation_or_referenced(repo):
    write_magpie_case(repo, {"skill_md": "policy.md", "_comment": "Why."}, "evals/fixtures")
    for name in ("policy.md", "README.md", "case-1/NOTES.md", "case-1/_draft.json", "case-1/check.py"):
        repo.write_file(f"evals/fixtures/{name}", "Text.")
    repo.write_file("evals/fixtures/case-1/case-meta.json", {"max_turns": 3, "owner": "docs"})
    case = load_only_case()
    assert (case.fault, case.unapplied_settings) == (None, ("max_turns",))
