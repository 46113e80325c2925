// The overview panels: failure causes, and pass rates by skill and by suite. Each row is a filter button.

const MAX_RANKING_ROWS = 300;
// The panels apply only these filters. A pass rate over cases that were selected by their outcome would be meaningless.
const SCOPE_FILTERS = ["agent", "skill", "suite", "tag"];
const UNSCORED_STATUSES = ["SKIP", "XFAIL"];

// Create a bar with a segment for each status among `caseViews`, best first, in proportion to its number of cases.
function createStatusBar(caseViews) {
  const casesByStatus = groupByKeys(caseViews, FACET_GETTERS.status);
  const bar = createElement("span.status-bar");
  for (const status of runData.statuses_worst_first.toReversed()) {
    if (!casesByStatus.has(status)) continue;
    const segment = createElement(`i.${status}`);
    segment.style.flexGrow = casesByStatus.get(status).length;
    bar.append(segment);
  }
  return bar;
}

function createRankingRow(facet, value, ...children) {
  const name = createElement("code", formatFacetValue(facet, value));
  const row = createFilterButton("button", facet, value, name, children);
  row.title = escapeUnprintable(value);
  return row;
}

// Create a row for each cause in `casesByCause`, the most frequent first.
function createCauseRows(casesByCause) {
  const causes = Array.from(casesByCause, ([name, caseViews]) => ({ name, caseViews, caseCount: caseViews.length }));
  causes.sort((left, right) => right.caseCount - left.caseCount || left.name.localeCompare(right.name));
  return causes.slice(0, MAX_RANKING_ROWS).map(({ name, caseViews, caseCount }) => {
    const bar = createStatusBar(caseViews);
    bar.style.width = `${(100 * caseCount) / causes[0].caseCount}%`;
    const example = getOwnValue(runData.examples_by_cause, name);
    const countElement = createElement("b", formatNumber(caseCount));
    return createRankingRow("cause", name, countElement, bar, example && createElement("small", example));
  });
}

// Count the outcomes of `caseViews`, which are the cases with the facet value `value`.
function summarizeGroup(value, caseViews) {
  const scoredCases = caseViews.filter((caseView) => !UNSCORED_STATUSES.includes(caseView.status));
  const passCount = scoredCases.filter((caseView) => caseView.status === "PASS").length;
  return {
    value,
    caseViews,
    passCount,
    scoredCount: scoredCases.length,
    nonPassCount: scoredCases.length - passCount,
    failureOrErrorCount: caseViews.filter((caseView) => caseView.causes).length,
  };
}

// Order groups by their failures and errors, then by all their cases that did not pass, both descending, then by name.
function compareGroups(left, right) {
  return (
    right.failureOrErrorCount - left.failureOrErrorCount ||
    right.nonPassCount - left.nonPassCount ||
    left.value.localeCompare(right.value)
  );
}

// Format a pass rate as a percentage. It is 100% only if every scored case passed.
function formatPassRate(passCount, scoredCount) {
  if (scoredCount === 0) return "-";
  const percent = Math.round((100 * passCount) / scoredCount);
  const maxPercent = passCount < scoredCount ? 99 : 100;
  return `${Math.min(percent, maxPercent)}%`;
}

function createPassRateRows(facet, casesByValue) {
  const groups = Array.from(casesByValue, ([value, caseViews]) => summarizeGroup(value, caseViews));
  groups.sort(compareGroups);
  return groups.slice(0, MAX_RANKING_ROWS).map(({ value, caseViews, passCount, scoredCount }) => {
    const fraction = createElement("small", `${formatNumber(passCount)}/${formatNumber(scoredCount)} `);
    const percentage = createElement("b", formatPassRate(passCount, scoredCount));
    return createRankingRow(facet, value, createElement("span", fraction, percentage), createStatusBar(caseViews));
  });
}

// Return whether each facet's panel is visible. It is hidden if it would repeat the totals, the list or another panel.
function getPanelVisibility() {
  const skillCount = collectFacetValues("skill").size;
  const suiteCount = collectFacetValues("suite").size;
  const hasOneSuitePerSkill = suiteCount === skillCount && allCases.every((caseView) => caseView.skill);
  const casesByCause = groupByKeys(allCases, FACET_GETTERS.cause);
  const hasSharedCause = [...casesByCause.values()].some((caseViews) => caseViews.length > 1);
  return { cause: hasSharedCause, skill: skillCount > 1, suite: suiteCount > 1 && !hasOneSuitePerSkill };
}

function renderOverview() {
  for (const [facet, isVisible] of Object.entries(getPanelVisibility())) {
    const panel = getElement(`by-${facet}`);
    panel.hidden = !isVisible;
    if (!isVisible) continue;
    const casesByValue = groupCasesByFacet(facet, SCOPE_FILTERS);
    const rows = facet === "cause" ? createCauseRows(casesByValue) : createPassRateRows(facet, casesByValue);
    const truncationPrefix = casesByValue.size > rows.length ? `first ${rows.length} of ` : "";
    panel.querySelector("h3 span").textContent = truncationPrefix + formatNumber(casesByValue.size);
    panel.querySelector(".ranking").replaceChildren(...rows);
  }
}
