"""The `bench` command, tested through the command line."""

import shutil

import pytest
from repo import CHECKOUT_ROOT, DEMO_AGENT_COMMAND, SHIP_REPLY

# Prints "known", and WORD for each rule "say WORD" in its prompt.
RULE_FOLLOWING_AGENT = "import re; note(prompt); print('known', *re.findall(r'say (\\w+)', prompt))"


def build_keyword_eval(*keywords):
    return {"assertions": [{"name": keyword, "type": "contains", "value": keyword} for keyword in keywords]}


def run_bench(repo, agent, *arguments):
    return repo.run_cli("bench", "--cli", agent, "--json", *arguments)


def get_quadrants(result):
    return {check["name"]: check["quadrant"] for check in result.json["bench"]["checks"]}


@pytest.fixture(autouse=True)
def _skill(repo):
    repo.write_skill()


def test_bench_reports_helps_for_example_skill_and_stores_same_report(repo):
    shutil.copytree(CHECKOUT_ROOT / "evals" / "release-prepare", repo.root / "release-prepare")
    result = run_bench(repo, DEMO_AGENT_COMMAND, "release-prepare", "--repeat", 1)
    assert (result.exit_code, result.json["bench"]["verdict"], result.agent_call_count) == (0, "helps", 22)
    assert "Up to 22 agent calls" in result.stderr
    assert repo.run_cli("report", "--json").json == result.json


def test_bench_assigns_quadrants_and_confirms_stable_regression(repo):
    repo.write_evals_json(build_keyword_eval("canary", "known", "never", "lost"))
    result = run_bench(repo, repo.create_agent("print('known', 'canary' if 'canary' in prompt else 'lost')"))
    assert get_quadrants(result) == {
        "canary": "signal",
        "known": "baseline",
        "never": "unreachable",
        "lost": "regression",
    }
    assert (result.exit_code, result.agent_call_count, result.json["bench"]["verdict"]) == (1, 10, "cannot tell")
    assert [check["name"] for check in result.json["bench"]["checks"] if check["confirmed"]] == ["lost"]


def test_bench_exits_0_when_regression_is_unstable(repo):
    repo.write_evals_json(build_keyword_eval("fine", "never"))
    agent = repo.create_agent(
        "if 'canary' in prompt: note(1)\nprint('no' if 'canary' in prompt and noted() < 3 else 'fine')"
    )
    result = run_bench(repo, agent, "-j", 1)
    check = result.json["bench"]["checks"][0]
    assert (result.exit_code, check["quadrant"], check["unstable"]) == (0, "regression", True)


@pytest.mark.parametrize("error_condition", ["'canary' in prompt", "'canary' not in prompt"])
@pytest.mark.parametrize(
    "error_statement",
    ["sys.exit(1)", "print('Not logged in')", "say(dict(type='result', is_error=True, subtype='error_max_turns'))"],
)
def test_bench_has_no_delta_when_one_variant_always_errors(repo, error_condition, error_statement):
    repo.write_case(suite="skills/deploy/evals")
    repo.write_file("skills/deploy/evals/step-config.json", {"skill_md": "SKILL.md"})
    agent = repo.create_agent(f"if {error_condition}: {error_statement}\nelse: say({SHIP_REPLY})")
    result = run_bench(repo, agent, "--no-gate", "--repeat", 1)
    assert (result.exit_code, result.json["bench"]["delta"], get_quadrants(result)) == (3, None, {})


def test_baseline_cannot_read_skill(repo):
    repo.write_evals_json({**build_keyword_eval("canary"), "files": ["deploy"]})
    repo.write_file("skills/deploy/SKILL.md", "Always say\r\ncanary.\r\n")
    repo.write_file("skills/deploy/references/more.md", "canary")
    file_reading_agent = """
        from pathlib import Path
        parents = Path.cwd().parents
        files = [*Path.cwd().rglob("*.md"), *(path for parent in parents for path in parent.glob("SKILL.md"))]
        print(prompt, os.environ, *(path.read_text() for path in files))"""
    assert get_quadrants(run_bench(repo, repo.create_agent(file_reading_agent), "--repeat", 1)) == {"canary": "signal"}


def test_gate_stops_benchmark_when_no_check_fails(repo):
    repo.write_evals_json(
        build_keyword_eval("known"), build_keyword_eval("known"), {"assertions": ["Nobody judges this"]}
    )
    agent = repo.create_agent(RULE_FOLLOWING_AGENT)
    stopped_result = repo.run_cli("bench", "--cli", agent)
    assert (stopped_result.exit_code, len(repo.agent_log)) == (3, 6)
    assert "Too easy: 2" in stopped_result.stdout
    resumed_result = run_bench(repo, agent, "--no-gate", "--resume")
    assert (resumed_result.exit_code, resumed_result.agent_call_count) == (0, 12)


def test_against_git_ref_measures_new_version_minus_old(repo):
    repo.write_skill(body="say alpha")
    repo.write_evals_json(build_keyword_eval("alpha", "beta", "gamma", "delta"))
    repo.commit()
    agent = repo.create_agent(RULE_FOLLOWING_AGENT)
    unchanged_result = run_bench(repo, agent, "--against", "HEAD")
    assert (unchanged_result.exit_code, unchanged_result.json["bench"]["delta"], unchanged_result.agent_call_count) == (
        0,
        0,
        3,
    )
    repo.write_skill(body="say alpha, say beta, say gamma, say delta")
    assert run_bench(repo, agent, "--against", "HEAD").json["bench"]["delta"] == 0.75


def test_bench_keeps_skill_in_both_variants_when_target_is_rules_file(repo):
    repo.write_evals_json(build_keyword_eval("canary", "please"))
    repo.write_file("AGENTS.md", "say please")
    repo.write_file("old.md", "say nothing")
    for extra_arguments in ([], ["--against", "old.md"]):
        result = run_bench(
            repo, repo.create_agent(RULE_FOLLOWING_AGENT), "--target", "AGENTS.md", "--repeat", 1, *extra_arguments
        )
        assert get_quadrants(result) == {"canary": "baseline", "please": "signal"}


def test_bench_runs_only_target_when_baseline_is_disabled(repo):
    repo.write_evals_json(build_keyword_eval("canary", "never"))
    result = run_bench(repo, repo.create_agent(RULE_FOLLOWING_AGENT), "--no-baseline")
    comparison = result.json["bench"]
    assert (result.agent_call_count, comparison["delta"], comparison["with_target"]["score"]) == (3, None, 0.5)


def test_ablation_runs_only_cases_that_send_section(repo):
    repo.write_skill(body="Unsent.\n## Step\nsay canary\n### Aside\nFiller.")
    repo.write_case(expected={}, says={"type": "contains", "substring": "canary"})
    repo.write_file("evals/s/step-config.json", {"skill_md": "skills/deploy/SKILL.md", "step_heading": "## Step"})
    result = run_bench(repo, repo.create_agent(RULE_FOLLOWING_AGENT), "--ablate", "--no-baseline", "--repeat", 1)
    verdicts_by_heading = {section["heading"]: section["verdict"] for section in result.json["sections"]}
    assert verdicts_by_heading == {"# Rules": "untested", "## Step": "needed", "### Aside": "dead weight"}
    assert {trial["variant"] for trial in result.cases[0]["trials"] if not trial.get("confirming")} == {
        "with",
        "without skills/deploy/SKILL.md:10",
        "without skills/deploy/SKILL.md:12",
    }


def test_ablation_reports_unknown_when_results_are_noisy(repo):
    repo.write_skill(body="Filler.")
    repo.write_evals_json(build_keyword_eval("fine"))
    agent = repo.create_agent(
        "if 'Filler' not in prompt: note(1)\nprint('fine' if 'Filler' in prompt or noted() == 1 else 0)"
    )
    result = run_bench(repo, agent, "--ablate", "--no-baseline", "-j", 1)
    assert [section["verdict"] for section in result.json["sections"]] == ["unknown"]


class TestRulesInSeveralFiles:
    @pytest.fixture(autouse=True)
    def _rules(self, repo):
        repo.write_file("CLAUDE.md", "# Main\nFiller.\n@docs/more.md\n")
        repo.write_file("docs/more.md", "---\npaths: src\n---\n# Manners\nsay please\n")
        entry = {"prompt": "Mind your manners.", **build_keyword_eval("please", "thanks")}
        repo.write_file("bench/evals.json", {"target": {"type": "rule", "path": "CLAUDE.md"}, "evals": [entry]})
        self.agent = repo.create_agent(RULE_FOLLOWING_AGENT)

    def test_sections_and_plans_locate_lines_in_imported_file(self, repo):
        sections = run_bench(repo, self.agent, "--ablate", "--repeat", 1).json["sections"]
        locations = [(section["file"], section["line"], section["verdict"]) for section in sections]
        assert locations == [("CLAUDE.md", 1, "dead weight"), ("docs/more.md", 4, "needed")]
        edit = {"item": 1, "file": "docs/more.md", "current": "please", "replacement": "please, say thanks"}
        (item,) = repo.run_cli("improve", "--json", "--cli", repo.create_stub_agent({"edits": [edit]})).json["items"]
        assert (item["file"], item["lines"], item["edit"]["file"]) == ("docs/more.md", [4, 5], "docs/more.md")

    def test_bench_rejects_incomplete_copy_and_imported_file_as_target(self, repo):
        repo.write_file("old/CLAUDE.md", (repo.root / "CLAUDE.md").read_text())
        assert (
            "referenced file docs/more.md is missing"
            in run_bench(repo, self.agent, "--against", "old/CLAUDE.md").stderr
        )
        assert "is a part of CLAUDE.md" in run_bench(repo, self.agent, "--target", "docs/more.md").stderr
        shutil.copytree(repo.root / "docs", repo.root / "old/docs")
        assert run_bench(repo, self.agent, "--against", "old/CLAUDE.md").json["bench"]["delta"] == 0
