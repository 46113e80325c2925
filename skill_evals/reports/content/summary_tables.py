"""The tables in the summary of a run: scores by agent and skill, disagreements, and failure causes."""

from msgspec.structs import replace

from skill_evals.analysis.causes import rank_failure_causes
from skill_evals.analysis.scores import ScoreMatrix, ScoreSummary, build_score_matrix
from skill_evals.model.runs import Run
from skill_evals.reports.content.tables import TableRow, TextTable, format_percent, format_token_count
from skill_evals.text.formatting import format_cost, format_single_line

_METRIC_COLUMNS = ("passed", "rate", "95% interval", "errors", "cost", "tokens", "median", "slowest")
_MAX_CAUSES = 5


def build_report_matrix(run: Run) -> ScoreMatrix | None:
    """Return the score matrix of `run`, or None for a preview or a run without several agents or skills.

    A benchmark with one agent gets no matrix, because it has dedicated tables.
    """
    if run.plan.mode == "preview":
        return None
    if len(run.plan.agents) > 1:
        return build_score_matrix(run)
    if run.plan.experiment:
        return None
    skills = {case.skill for case in run.cases}
    if len(skills) > 1:
        return build_score_matrix(run)
    return None


def build_scores_table(matrix: ScoreMatrix) -> TextTable:
    """Build a table with a row for each skill on each agent of `matrix`, then a total for each of several agents.

    The table has no rows for one agent with one skill.
    """
    skill_scores = _list_skill_scores(matrix)
    if len(matrix.agents) == 1:
        rows = [(_get_skill_label(score), *_format_metrics(score)) for score, _ in skill_scores]
        return _build_metrics_table(("skill",), rows)
    if not skill_scores:
        rows = [(agent.name, *_format_metrics(agent)) for agent in matrix.agents]
        return _build_metrics_table(("agent",), rows)
    skill_rows = [(_get_skill_label(score), agent_name, *_format_metrics(score)) for score, agent_name in skill_scores]
    total_rows = [("(all)", agent.name, *_format_metrics(agent)) for agent in matrix.agents]
    return _build_metrics_table(("skill", "agent"), [*skill_rows, *total_rows])


def build_agents_table(matrix: ScoreMatrix) -> TextTable:
    """Build a table with a row for each agent of `matrix`, aggregated over its skills."""
    agent_totals = [replace(agent, skills=[]) for agent in matrix.agents]
    return build_scores_table(replace(matrix, agents=agent_totals))


def build_disagreements_table(matrix: ScoreMatrix) -> TextTable:
    """Build a table with each agent's status on the cases where the agents of `matrix` disagree."""
    agent_names = [agent.name for agent in matrix.agents]
    rows: list[TableRow] = []
    for disagreement in matrix.disagreements:
        statuses = [disagreement.status_by_agent.get(name, "not run") for name in agent_names]
        rows.append((disagreement.case_id, *statuses))
    return TextTable(("the agents disagree on", *agent_names), rows)


def build_causes_table(run: Run) -> TextTable:
    """Build a table of the most frequent failure causes of `run`.

    A cause with only one case is omitted, because it would repeat the list of failures.
    """
    rows: list[TableRow] = []
    for cause in rank_failure_causes(run.cases)[:_MAX_CAUSES]:
        if cause.case_count > 1:
            name = format_single_line(cause.name, 50)
            example = format_single_line(cause.example_message, 80)
            rows.append((f"{cause.case_count:,}", name, example))
    return TextTable(("cases", "most common causes", "example"), rows, numeric_column_indexes=(0,))


def _list_skill_scores(matrix: ScoreMatrix) -> list[tuple[ScoreSummary, str]]:
    """Return each skill score in `matrix` with the name of its agent, sorted by skill name."""
    skill_scores = []
    for agent in matrix.agents:
        skill_scores += [(score, agent.name) for score in agent.skills]
    return sorted(skill_scores, key=lambda pair: pair[0].name)


def _build_metrics_table(label_columns: tuple[str, ...], rows: list[TableRow]) -> TextTable:
    header = (*label_columns, *_METRIC_COLUMNS)
    metric_indexes = tuple(range(len(label_columns), len(header)))
    return TextTable(header, rows, numeric_column_indexes=metric_indexes)


def _get_skill_label(score: ScoreSummary) -> str:
    return score.name or "(no skill)"


def _format_metrics(score: ScoreSummary) -> TableRow:
    """Return the cells of `score`, in the order of `_METRIC_COLUMNS`."""
    interval = "-"
    if score.interval:
        interval = " to ".join(map(format_percent, score.interval))
    return (
        f"{score.passed:,}/{score.scored_count:,}",
        format_percent(score.pass_rate),
        interval,
        f"{score.error_count:,}",
        format_cost(score.cost),
        format_token_count(score.token_count),
        _format_duration(score.median_seconds),
        _format_duration(score.max_seconds),
    )


def _format_duration(duration_seconds: float | None) -> str:
    return "-" if duration_seconds is None else f"{duration_seconds:.1f} s"
