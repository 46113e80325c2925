// Filtering of cases. A case matches if it has a selected value of each filtered facet, and contains every search term.
// A facet is an attribute of a case that can be filtered on, such as its status or its suite.

// The function that returns a case's values, for each facet. A facet's name is also its parameter in the URL.
const FACET_GETTERS = {
  status: (caseView) => [caseView.status],
  flag: (caseView) => caseView.flags ?? [],
  cause: (caseView) => caseView.causes ?? [],
  quadrant: listQuadrants,
  agent: (caseView) => (caseView.agent ? [caseView.agent] : []),
  skill: (caseView) => (caseView.skill ? [caseView.skill] : []),
  suite: (caseView) => [caseView.suite],
  tag: (caseView) => caseView.tags ?? [],
};
const SEARCH_FILTER = "q";
const ALL_FILTERS = [...Object.keys(FACET_GETTERS), SEARCH_FILTER];
// A phrase in straight or curly quotes, whose closing quote is optional, or else a word.
const SEARCH_TERM_PATTERN = /["\u201c]([^"\u201d]*)["\u201d]?|\S+/g;
const commonSuiteSegments = countCommonSuiteSegments();

// Return the filter value of `quadrant` for `caseView`. Each agent of a benchmark has separate quadrants.
function qualifyQuadrant(caseView, quadrant) {
  return caseView.agent ? `${quadrant} on ${caseView.agent}` : quadrant;
}

function listQuadrants(caseView) {
  const quadrants = Object.values(caseView.quadrants_by_check ?? {});
  return quadrants.map((quadrant) => qualifyQuadrant(caseView, quadrant));
}

// Return the Set of the values that `facet` has over all cases.
function collectFacetValues(facet) {
  return new Set(allCases.flatMap(FACET_GETTERS[facet]));
}

function normalizeSearchText(text) {
  const lowercaseText = text.normalize("NFC").toLowerCase();
  return lowercaseText.replace(/\s{2,}|[^\S ]/g, " ");
}

function parseSearchTerms(query) {
  const terms = [];
  for (const [word, phrase] of query.matchAll(SEARCH_TERM_PATTERN)) {
    terms.push(normalizeSearchText(phrase ?? word));
  }
  return terms;
}

function buildSearchText(caseView) {
  const parts = [caseView.id, caseView.title, caseView.summary_line, caseView.message, caseView.prompt];
  parts.push(...(caseView.warnings ?? []));
  const trials = (caseView.variants ?? []).flatMap((variant) => variant.trials);
  for (const trial of trials) {
    parts.push(trial.message);
    for (const check of trial.checks) {
      if (check.message) parts.push(`${check.name}: ${check.message}`);
    }
    for (const event of trial.events) {
      parts.push(event.subject, event.text);
    }
  }
  return normalizeSearchText(parts.filter(Boolean).join("\n"));
}

// Return the searchable text of `caseView`, which is built on first use and cached on it.
function getSearchText(caseView) {
  caseView.searchText ??= buildSearchText(caseView);
  return caseView.searchText;
}

// Return a function that tests a case against the current value of the filter `filterName`.
function createFilterPredicate(filterName) {
  if (filterName === SEARCH_FILTER) {
    const terms = parseSearchTerms(urlState.get(SEARCH_FILTER));
    return (caseView) => terms.every((term) => getSearchText(caseView).includes(term));
  }
  const selectedValues = urlState.getAll(filterName);
  const getValues = FACET_GETTERS[filterName];
  return (caseView) => getValues(caseView).some((value) => selectedValues.includes(value));
}

// Return the cases that match each active filter in `filterNames`.
function filterCases(filterNames = ALL_FILTERS) {
  let matchingCases = allCases;
  for (const filterName of filterNames) {
    if (urlState.has(filterName)) matchingCases = matchingCases.filter(createFilterPredicate(filterName));
  }
  return matchingCases;
}

// Map each value of `facet` to the cases that would match if it were selected, given the other `filterNames`.
function groupCasesByFacet(facet, filterNames = ALL_FILTERS) {
  const otherFilterNames = filterNames.filter((filterName) => filterName !== facet);
  return groupByKeys(filterCases(otherFilterNames), FACET_GETTERS[facet]);
}

// Count the leading and the trailing path segments that all suites share, leaving at least one segment of each suite.
function countCommonSuiteSegments() {
  const paths = Array.from(collectFacetValues("suite"), (suite) => suite.split("/"));
  let leadingCount = 0;
  let trailingCount = 0;
  if (paths.length > 1) {
    const isCommonSegment = (index) => paths.every((path) => path.at(index) === paths[0].at(index));
    const minLength = paths.reduce((minimum, path) => Math.min(minimum, path.length), Infinity);
    const maxCount = minLength - 1;
    while (leadingCount < maxCount && isCommonSegment(leadingCount)) leadingCount++;
    while (leadingCount + trailingCount < maxCount && isCommonSegment(-1 - trailingCount)) trailingCount++;
  }
  return { leadingCount, trailingCount };
}

// Return the display name of `value`. A suite is displayed without the path segments that all suites share.
function formatFacetValue(facet, value) {
  if (facet !== "suite") return value;
  const { leadingCount, trailingCount } = commonSuiteSegments;
  const endIndex = trailingCount > 0 ? -trailingCount : undefined;
  const segments = value.split("/").slice(leadingCount, endIndex);
  return segments.join("/") || value;
}
