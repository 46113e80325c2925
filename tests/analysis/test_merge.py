"""Merging of runs: shards, several agents, and the gates on the merged run."""

from itertools import count

import pytest
from msgspec.structs import replace
from repo import SHIP_REPLY

from skill_evals.analysis.merge import merge_runs
from skill_evals.model.results import CaseResult, Status
from skill_evals.model.runs import Run, RunPlan, RunTermination

_RUN_IDS = count(1000)


def build_run(statuses, shard=None, agent="claude -p", stop_reason=None, **plan_fields):
    """Return a run with `statuses` by case id. A sharded run is one of two shards of the cases a, b, c and d."""
    cases = [
        CaseResult(id=name, status=Status(status), message="", checks=(), trials=(), suite="", kind="", path="")
        for name, status in statuses.items()
    ]
    selection_fields = {
        "planned_result_count": len(cases),
        "selected_case_count": 4 if shard else len(cases),
        "selection_digest": "all" if shard else str(statuses),
    }
    plan = RunPlan(
        id=str(next(_RUN_IDS)), started_at="", mode="run", agent=agent, shard=shard and (shard, 2), **selection_fields
    )
    return Run(replace(plan, **plan_fields), cases, termination=RunTermination(stop_reason=stop_reason))


def build_first_shard(status="PASS", **plan_fields):
    return build_run({"a": status, "c": "PASS"}, 1, **plan_fields)


def build_second_shard(status="PASS", **plan_fields):
    return build_run({"b": status, "d": "PASS"}, 2, **plan_fields)


def test_merge_reports_missing_shard_until_it_is_added():
    partial_run = merge_runs([build_first_shard()])
    assert (partial_run.exit_status, partial_run.not_run_count) == (3, 2)
    assert "shard 2/2" in partial_run.termination.stop_reason
    complete_run = merge_runs([partial_run, build_second_shard()])
    assert (complete_run.exit_status, [case.id for case in complete_run.cases]) == (0, ["a", "b", "c", "d"])
    assert (
        merge_runs(
            [merge_runs([build_first_shard(stop_reason="no quota")]), build_second_shard()]
        ).termination.stop_reason
        == "no quota"
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"agent": "codex exec"},
        {"expectations_digest": "weaker"},
        {"judge": "lenient"},
        {"options": {"target": "x"}},
        {"options": {"outputs": "x"}},
        {"options": {"exact": True}},
    ],
)
def test_merge_keeps_shards_separate_when_commands_differ(overrides):
    assert merge_runs([build_first_shard(), build_second_shard(**overrides)]).exit_status == 3
    assert (
        merge_runs(
            [
                build_first_shard("FAIL"),
                build_second_shard(),
                build_first_shard(**overrides),
                build_second_shard(**overrides),
            ]
        ).exit_status
        == 1
    )


@pytest.mark.parametrize(("rerun_status", "expected_exit_status"), [("PASS", 0), ("ERROR", 1)])
def test_merge_replaces_shard_failure_only_when_rerun_has_verdict(rerun_status, expected_exit_status):
    assert (
        merge_runs([build_first_shard("FAIL"), build_second_shard(), build_first_shard(rerun_status)]).exit_status
        == expected_exit_status
    )


def test_merge_names_agents_by_their_differing_arguments():
    haiku_run = build_run({"a": "FAIL", "b": "PASS"}, agent="claude -p --model haiku")
    merged_run = merge_runs([haiku_run, build_run({"a": "PASS"}, agent="claude -p --model=sonnet"), haiku_run])
    pass_rates = {name: counts.pass_rate for name, counts in merged_run.count_statuses_by_agent().items()}
    assert pass_rates == {"haiku": 0.5, "sonnet": 1}
    assert (merged_run.not_run_count, merged_run.plan.commands_by_agent["haiku"]) == (0, "claude -p --model haiku")
    merged_targets = merge_runs(
        [build_run({"a": "PASS"}, options={"target": f"skills/{name}"}) for name in ("old", "new")]
    )
    assert [merged_targets.plan.get_agent_options(name)["target"] for name in ("old", "new")] == [
        "skills/old",
        "skills/new",
    ]


@pytest.mark.parametrize(("rates", "expected_exit_status"), [((75, 75), 0), ((75, 80), 1), ((75, None), 1)])
def test_merge_applies_strictest_gate(rates, expected_exit_status):
    first_options, second_options = ({"min_pass_rate": rate} if rate else {} for rate in rates)
    assert (
        merge_runs(
            [build_first_shard("FAIL", options=first_options), build_second_shard(options=second_options)]
        ).exit_status
        == expected_exit_status
    )


def test_report_merges_shards_and_applies_gates(repo):
    repo.write_cases(4)
    agent = repo.create_agent(f"say({{}} if 'action 0' in prompt else {SHIP_REPLY})")
    shards = [
        repo.write_file(f"{index}.json", repo.run_with_agent(agent, "--shard", f"{index}/2").stdout) for index in (1, 2)
    ]
    repo.write_file("same.json", repo.run_with_agent(agent).stdout)
    repo.write_file("better.json", repo.run_with_agent(repo.create_stub_agent(SHIP_REPLY)).stdout)
    gates = [
        [],
        ["--min-pass-rate", 75],
        ["--min-pass-rate", 76],
        ["--baseline", "same.json"],
        ["--baseline", "better.json"],
    ]
    assert [repo.run_cli("report", *shards, *gate).exit_code for gate in gates] == [1, 0, 1, 0, 1]
    assert repo.run_cli("report", "same.json", "--baseline", "same.json").exit_code == 2
    matrix = repo.run_cli("report", *shards, "better.json", "--json").json
    assert [agent["pass_rate"] for agent in matrix["agents"]] == [0.75, 1]
