"""The results of each skill on each agent across stored runs."""

from collections.abc import Iterable

from msgspec import Struct

from skill_evals.store.summaries import RunSummary, SkillAgentSummary


class TrendPoint(Struct, frozen=True):
    """The results of one skill and agent in one run. `run_index` is the index of `run` in `SkillTrend.runs`."""

    run_index: int
    run: RunSummary
    group: SkillAgentSummary

    @property
    def is_partial(self) -> bool:
        return not self.run.is_complete or self.run.shard is not None


class SkillTrend(Struct, frozen=True):
    """The runs that tested `skill`, oldest first, and each agent's results in them."""

    skill: str
    runs: list[RunSummary]
    points_by_agent: dict[str, list[TrendPoint]]


def sort_runs_newest_first(runs: Iterable[RunSummary]) -> list[RunSummary]:
    """Sort `runs` by start time and drop duplicate ids, which come from copies of one report."""
    runs_by_id = {run.id: run for run in runs}
    return sorted(runs_by_id.values(), key=lambda run: (run.started_at, run.id), reverse=True)


def compute_skill_trends(runs: Iterable[RunSummary]) -> list[SkillTrend]:
    """Return the trend of each skill in `runs`, sorted by skill name."""
    trends_by_skill: dict[str, SkillTrend] = {}
    for run in reversed(sort_runs_newest_first(runs)):
        for group in run.groups:
            trend = trends_by_skill.setdefault(group.skill, SkillTrend(group.skill, [], {}))
            if not trend.runs or trend.runs[-1] is not run:
                trend.runs.append(run)
            point = TrendPoint(len(trend.runs) - 1, run, group)
            trend.points_by_agent.setdefault(group.agent, []).append(point)
    return [trends_by_skill[skill] for skill in sorted(trends_by_skill)]
