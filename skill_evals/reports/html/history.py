"""The history page: a single file without scripts or requests. This module computes the layout of its SVG charts."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct

from skill_evals.analysis.trends import SkillTrend, TrendPoint, compute_skill_trends
from skill_evals.reports.content.runs_table import build_runs_table
from skill_evals.reports.content.tables import format_percent, format_timestamp_to_minute
from skill_evals.reports.html.page import get_template_environment
from skill_evals.store.summaries import RunSummary, SkillAgentSummary
from skill_evals.text.formatting import format_cost

_NO_AGENT_LABEL = "captured outputs"
_MAX_X_TICKS = 4
_Y_INTERVAL_COUNT = 4
# The parts of an ISO 8601 timestamp.
_DATE_SLICE = slice(0, 10)
_MONTH_AND_DAY_SLICE = slice(5, 10)
_HOUR_AND_MINUTE_SLICE = slice(11, 16)


class ChartMarker(Struct, frozen=True):
    """A data point. Its coordinates are percentages of the plot area, from the top left corner."""

    x_percent: float
    y_percent: float
    is_hollow: bool
    tooltip: str


class AxisTick(Struct, frozen=True):
    """A label on an axis, at a percentage of the plot area from the top or the left edge."""

    position_percent: float
    label: str


class TrendChart(Struct, frozen=True):
    """A line chart of one metric of a skill, with a series for each agent."""

    title: str
    y_ticks: list[AxisTick]
    x_ticks: list[AxisTick]
    markers_by_agent: dict[str, list[ChartMarker]]


def render_history_page(runs: Sequence[RunSummary]) -> bytes:
    """Render the pass rate and the cost of each skill over `runs`, followed by the table of `runs`."""
    trends = compute_skill_trends(runs)
    agents = sorted({*trend.points_by_agent for trend in trends})
    template = get_template_environment().get_template("history.html")
    page = template.render(
        trends_with_charts=[(trend, _build_charts(trend)) for trend in trends],
        agent_indexes={agent: index for index, agent in enumerate(agents)},
        no_agent_label=_NO_AGENT_LABEL,
        runs_table=build_runs_table(runs),
    )
    return page.encode(errors="replace")


def _build_charts(trend: SkillTrend) -> list[TrendChart]:
    """Return the pass rate chart of `trend`, and its cost chart if any run has a cost."""
    charts = [_build_chart(trend, "Pass rate", lambda group: group.pass_rate, 1.0, format_percent)]
    points = [*agent_points for agent_points in trend.points_by_agent.values()]
    max_cost = max(point.group.cost or 0 for point in points)
    if max_cost:
        axis_maximum = _compute_axis_maximum(max_cost)
        charts.append(_build_chart(trend, "Cost", lambda group: group.cost, axis_maximum, format_cost))
    return charts


def _build_chart(
    trend: SkillTrend,
    title: str,
    get_value: Callable[[SkillAgentSummary], float | None],
    axis_maximum: float,
    format_value: Callable[[float], str],
) -> TrendChart:
    """Build a chart of `get_value` over `trend`, with a y-axis from 0 to `axis_maximum`. None values are omitted."""
    markers_by_agent = {}
    for agent, points in trend.points_by_agent.items():
        markers = []
        for point in points:
            value = get_value(point.group)
            if value is None:
                continue
            x_percent = _compute_x_percent(trend, point.run_index)
            y_percent = round(100 - 100 * value / axis_maximum, 2)
            markers.append(ChartMarker(x_percent, y_percent, point.is_partial, _format_tooltip(point)))
        markers_by_agent[agent] = markers
    return TrendChart(title, _build_y_ticks(axis_maximum, format_value), _build_x_ticks(trend), markers_by_agent)


def _compute_x_percent(trend: SkillTrend, run_index: int) -> float:
    """Return the x coordinate of `run_index`. Runs are evenly spaced, so that runs close in time do not overlap."""
    if len(trend.runs) == 1:
        return 50.0
    return round(100 * run_index / (len(trend.runs) - 1), 2)


def _build_x_ticks(trend: SkillTrend) -> list[AxisTick]:
    """Return up to `_MAX_X_TICKS` ticks for `trend`. They show dates, or times if all runs started on one day."""
    is_single_day = trend.runs[0].started_at[_DATE_SLICE] == trend.runs[-1].started_at[_DATE_SLICE]
    label_slice = _HOUR_AND_MINUTE_SLICE if is_single_day else _MONTH_AND_DAY_SLICE
    last_index = len(trend.runs) - 1
    run_indexes = {round(last_index * tick_index / (_MAX_X_TICKS - 1)) for tick_index in range(_MAX_X_TICKS)}
    ticks = []
    for run_index in sorted(run_indexes):
        label = trend.runs[run_index].started_at[label_slice]
        ticks.append(AxisTick(_compute_x_percent(trend, run_index), label))
    return ticks


def _build_y_ticks(axis_maximum: float, format_value: Callable[[float], str]) -> list[AxisTick]:
    ticks = []
    for tick_index in range(_Y_INTERVAL_COUNT + 1):
        fraction = tick_index / _Y_INTERVAL_COUNT
        ticks.append(AxisTick(100 - 100 * fraction, format_value(axis_maximum * fraction)))
    return ticks


def _compute_axis_maximum(value: float) -> float:
    """Return the positive `value`, rounded up to a number whose quarters have few digits."""
    magnitude = 10.0 ** math.floor(math.log10(value))
    for factor in (1, 2, 4, 6, 8):
        if factor * magnitude >= value:
            return factor * magnitude
    return 10 * magnitude


def _format_tooltip(point: TrendPoint) -> str:
    group = point.group
    score = f"{format_percent(group.pass_rate)} ({group.passed_count:,}/{group.scored_count:,})"
    first_line = f"{group.agent or _NO_AGENT_LABEL}: {score}"
    if group.cost is not None:
        first_line += f", {format_cost(group.cost)}"
    run = point.run
    run_details = [f"{format_timestamp_to_minute(run.started_at)} UTC", run.label, run.commit[:7]]
    second_line = " \u00b7 ".join(filter(None, run_details))
    return f"{first_line}\n{second_line}"
