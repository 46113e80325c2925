"""The Markdown report."""

from markdown_it import MarkdownIt
from reports.rendering import INJECTION_REPLY


def test_markdown_and_terminal_escape_reply(repo):
    repo.write_case("case-`1`")
    agent = repo.create_agent(f"print({INJECTION_REPLY!r}); sys.exit(1)")
    result = repo.run_cli("--cli", agent, "--markdown", "r.md", "-v")
    html = MarkdownIt().render((repo.root / "r.md").read_text())
    assert "&lt;img" in html
    for tag in ("<img", "<h1", "<a "):
        assert tag not in html
    for control_character in ("\x1b", "\x00", "\x07"):
        assert control_character not in result.stdout
    for line in result.stdout.splitlines():
        assert not line.startswith("PASS")
        assert not line.lstrip().startswith("::")


def test_markdown_is_truncated_when_many_cases_fail(repo):
    repo.write_cases(300)
    for index in range(300):
        repo.write_file(f"out/case-{index}.txt", {"action": "x" * 5000})
    repo.run_cli("grade", "--outputs", "out", "--markdown", "r.md")
    markdown = (repo.root / "r.md").read_text()
    assert len(markdown) < 20_000
    assert "280 more cases" in markdown
