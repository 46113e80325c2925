"""Reports that `skill-eval report` merges from several runs."""

import pytest
from repo import SHIP_REPLY


class TestShards:
    @pytest.fixture(autouse=True)
    def _shard_reports(self, repo):
        """The files 1.json, 2.json and 3.json, with the three shards of seven passing cases."""
        repo.write_cases(7)
        agent = repo.create_stub_agent(SHIP_REPLY)
        for shard_number in (1, 2, 3):
            result = repo.run_with_agent(agent, "--shard", f"{shard_number}/3", "--repeat", 2)
            repo.write_file(f"{shard_number}.json", result.stdout)

    def test_shards_are_balanced_and_merge_to_full_run(self, repo):
        shard_sizes = [len(repo.run_cli("report", path, "--json").cases) for path in ("1.json", "2.json", "3.json")]
        assert shard_sizes == [3, 2, 2]
        merged = repo.run_cli("report", "3.json", "1.json", "2.json", "--json")
        assert merged.exit_code == 0
        assert merged.agent_call_count == 14
        assert [case["id"] for case in merged.cases] == [f"evals/s/case-{index}" for index in range(7)]

    def test_merge_has_no_verdict_when_shard_is_missing(self, repo):
        result = repo.run_cli("report", "1.json", "2.json", "2.json")
        assert result.exit_code == 3
        assert "no report of shard 3/3" in result.stdout
        assert "2 not run" in result.stdout

    def test_merge_has_no_verdict_when_shard_has_other_selection(self, repo):
        repo.write_case("case-8")
        result = repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY), "--shard", "3/3")
        repo.write_file("3.json", result.stdout)
        assert repo.run_cli("report", "1.json", "2.json", "3.json").exit_code == 3

    def test_merged_report_can_be_merged_again(self, repo):
        repo.write_file("12.json", repo.run_cli("report", "1.json", "2.json", "--json").stdout)
        assert repo.run_cli("report", "12.json", "2.json").exit_code == 3
        merged = repo.run_cli("report", "12.json", "3.json", "--json")
        assert merged.exit_code == 0
        assert len(merged.cases) == 7

    def test_shard_neither_replaces_nor_completes_shards_of_another_agent(self, repo):
        for agent in (repo.create_stub_agent({}), repo.create_stub_agent(SHIP_REPLY)):
            repo.run_with_agent(agent, "--shard", "1/3")
        assert repo.run_cli("report", "last~1", "last", "1.json", "2.json", "3.json").exit_code == 1
        assert repo.run_cli("report", "last", "1.json", "2.json", "3.json").exit_code == 3

    def test_report_command_does_not_overwrite_its_input(self, repo):
        assert repo.run_cli("report", "1.json", "--html", "1.json").exit_code == 2
        assert len(repo.run_cli("report", "1.json", "--json").cases) == 3


def test_merge_retains_failure_when_one_input_contains_another(repo):
    repo.write_cases(2)
    agent = repo.create_agent(f"say({SHIP_REPLY} if 'action 1' in prompt else {{}})")
    repo.run_with_agent(agent, "-k", "case-0")
    repo.run_with_agent(agent, "-k", "case-1")
    repo.write_file("both.json", repo.run_cli("report", "last~1", "last", "--json").stdout)
    assert repo.run_cli("report", "both.json", "last", "--json").statuses == ["FAIL", "PASS"]
