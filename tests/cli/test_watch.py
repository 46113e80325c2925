"""`--watch`, through a real process that watches real files."""

import signal
from contextlib import closing, contextmanager

import pytest
from repo import SHIP_REPLY, posix_only, wait_until

from skill_evals.pipeline.watch import STATUS_PREFIX, FileWatcher

pytestmark = posix_only


@contextmanager
def start_watch(repo, *arguments):
    """Start `--watch`, and yield a function that reads its output through the next line that starts with `prefix`."""
    process = repo.start_cli("evals", "--watch", "--markdown", "report.md", *arguments)

    def read_output(prefix="Watching."):
        lines = [process.stdout.readline()]
        while lines[-1] and not lines[-1].startswith(prefix):
            lines.append(process.stdout.readline())
        return "".join(lines)

    try:
        yield read_output
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    assert process.returncode == 130


@pytest.fixture
def agent(repo):
    """The command of an agent that follows a skill. The skill has two sections, with one case each."""
    repo.write_file("SKILL.md", "## One\nShip.\n## Two\nShip.\n")
    repo.write_file("notes.md", "Notes.")
    for name in ("One", "Two"):
        config = {"skill_md": "SKILL.md", "step_heading": f"## {name}", "also_include": ["notes.md"]}
        repo.write_file(f"evals/{name}/step-config.json", config)
        repo.write_case(suite=f"evals/{name}")
    return repo.create_agent(f"""
        note(prompt)
        while "Wait." in prompt and not os.path.exists({str(repo.parent_directory / "go")!r}):
            time.sleep(0.01)
        say({SHIP_REPLY} if "Ship." in prompt else {{"action": "hold"}})
    """)


@pytest.fixture
def read_watch_output(repo, agent):
    with start_watch(repo, "--cli", agent) as read_output:
        assert "In all: 2 passed" in read_output()
        yield read_output


def save_file(repo, name, text):
    """Write `text` to the file `name` by renaming a new file over it, as many editors do."""
    repo.write_file(f"{name}.tmp", text).replace(repo.root / name)


def test_watch_reruns_only_affected_cases(repo, read_watch_output):
    repo.write_file("SKILL.md", "## One\nShip.\n## Two\nHold.\n")
    output = read_watch_output()
    assert "Newly failing: evals/Two/case-1" in output
    assert ("evals/One" in output, len(repo.agent_log)) == (False, 3)
    assert "1 passed, 1 failed" in (repo.root / "report.md").read_text(encoding="utf-8")

    repo.write_file("evals/Two/case-1/expected.json", {"action": "hold"})
    assert "Newly passing: evals/Two/case-1" in read_watch_output()
    assert len(repo.agent_log) == 3


def test_watch_reports_invalid_file_and_discovers_new_case(repo, read_watch_output):
    repo.write_file("evals/One/case-1/expected.json", "{")
    assert "expected.json:1: invalid JSON" in read_watch_output()
    repo.write_case("case-2", suite="draft", prompt="Another.")
    (repo.root / "draft/case-2").rename(repo.root / "evals/Two/case-2")
    assert "Newly passing: evals/Two/case-2" in read_watch_output()


def test_watch_reruns_again_when_file_is_saved_during_run(repo, read_watch_output):
    save_file(repo, "SKILL.md", "## One\nShip.\n## Two\nWait.\n")
    wait_until(lambda: len(repo.agent_log) == 3)
    save_file(repo, "SKILL.md", "## One\nShip.\n## Two\nShip. Now.\n")
    (repo.parent_directory / "go").touch()
    assert "Newly failing: evals/Two/case-1" in read_watch_output()
    assert "Newly passing: evals/Two/case-1" in read_watch_output()


def test_watch_detects_changes_to_included_file_and_config(repo, read_watch_output):
    save_file(repo, "notes.md", "Other notes.")
    assert "Changed: 2 cases" in read_watch_output()
    save_file(repo, "skill-eval.toml", "repeat = 2")
    assert "restart" in read_watch_output("The config has changed")


def test_watch_removes_deleted_case_from_report(repo, read_watch_output):
    (repo.root / "evals/Two").rename(repo.parent_directory / "Two")
    assert "No longer selected: evals/Two/case-1\nWatching. In all: 1 passed" in read_watch_output()
    assert "1 passed, 0 failed" in (repo.root / "report.md").read_text(encoding="utf-8")


def test_watch_keeps_last_failed_case_selected_after_it_passes(repo, agent):
    repo.write_file("SKILL.md", "## One\nShip.\n## Two\nHold.\n")
    repo.run_with_agent(agent)
    with start_watch(repo, "--cli", agent, "--last-failed") as read_output:
        assert "In all: 0 passed, 1 failed" in read_output()
        save_file(repo, "SKILL.md", "## One\nShip.\n## Two\nShip.\n")
        assert "Newly passing" in read_output()
        save_file(repo, "SKILL.md", "## One\nShip.\n## Two\nHold.\n")
        assert "Newly failing: evals/Two/case-1" in read_output()


def test_watch_drops_old_result_when_changed_case_did_not_run(repo, agent):
    for number in range(2, 9):
        repo.write_case(f"case-{number}", suite="evals/Two", prompt=f"Choose {number}.")
    with start_watch(repo, "--cli", agent, "--fail-fast", "-j", 1) as read_output:
        assert "In all: 9 passed" in read_output()
        save_file(repo, "SKILL.md", "## One\nShip.\n## Two\nHold.\n")
        assert "In all: 1 passed" in read_output()


def test_watch_retains_replies_of_unchanged_cases(repo, agent):
    with start_watch(repo, "--cli", agent, "--keep-runs", 1) as read_output:
        read_output()
        for suite in ("One", "Two"):
            save_file(repo, f"evals/{suite}/case-1/expected.json", {"action": "hold"})
            assert "Changed: 1 case" in read_output()
    assert len(repo.agent_log) == 2


def test_file_watcher_ignores_own_output(repo):
    repo.write_file("out/old.txt", "")
    with closing(FileWatcher(str(repo.root), ["out"])) as file_watcher:
        repo.write_file("out/reply.txt", "A reply.")
        repo.write_file("run.log", f"{STATUS_PREFIX}1 passed.\n")
        saved_path = repo.write_file("SKILL.md", "Ship.")
        assert next(iter(file_watcher)) == {str(saved_path)}
