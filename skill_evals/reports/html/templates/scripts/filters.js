// The filter controls above the list of cases. The counts of each control reflect the other active filters.

const MULTI_SELECT_FACETS = ["status", "quadrant"];
// The facets that have a dropdown, each with the label of its empty option.
const DROPDOWN_LABELS = { agent: "All agents", suite: "All suites", tag: "All tags" };

// Set the filter `filterName` to `values`, close the open case, and render the page again.
function setFilter(filterName, values, { addHistoryEntry = true } = {}) {
  urlState = buildStateWithOpenCase(null);
  urlState.delete(filterName);
  for (const value of values) urlState.append(filterName, value);
  writeUrlState({ addHistoryEntry });
  renderPage();
}

function toggleFilter(facet, value) {
  const selectedValues = urlState.getAll(facet);
  let newValues = [];
  if (MULTI_SELECT_FACETS.includes(facet)) {
    newValues = selectedValues.filter((selectedValue) => selectedValue !== value);
  }
  if (!selectedValues.includes(value)) newValues.push(value);
  setFilter(facet, newValues);
}

// Create a button that toggles `value` of `facet`. `selector` and `children` are as for `createElement`.
function createFilterButton(selector, facet, value, ...children) {
  const button = createElement(selector, ...children);
  button.dataset.facet = facet;
  button.dataset.value = value;
  return button;
}

// Create a filter button with a case count (a chip) for each of `values`.
// `getClassName` maps a value to its CSS class.
function createChips(facet, values, getClassName) {
  const casesByValue = groupCasesByFacet(facet);
  return values.map((value) => {
    const caseCount = casesByValue.get(value)?.length ?? 0;
    const countElement = createElement("b", formatNumber(caseCount));
    return createFilterButton(`button.${getClassName(value)}`, facet, value, `${value} `, countElement);
  });
}

function renderChips() {
  const presentStatuses = collectFacetValues("status");
  const statuses = runData.statuses_worst_first.filter((status) => presentStatuses.has(status));
  const flags = [...collectFacetValues("flag")].sort();
  const statusChips = createChips("status", statuses, (status) => status);
  const flagChips = createChips("flag", flags, () => "flag");
  getElement("chips").replaceChildren(...statusChips, ...flagChips);
}

// Return the parent directory of a suite's display name, with its trailing slash. Return "" for any other facet.
function getOptionGroupPrefix(facet, value) {
  if (facet !== "suite") return "";
  return formatFacetValue(facet, value).replace(/[^/]*$/, "");
}

// Create an option for each key of `casesByValue`. Suites are grouped by their parent directory.
function createDropdownOptions(facet, casesByValue) {
  const sortedValues = [...casesByValue.keys()].sort();
  const valuesByPrefix = groupByKeys(sortedValues, (value) => [getOptionGroupPrefix(facet, value)]);
  return [...valuesByPrefix].flatMap(([prefix, values]) => {
    const options = values.map((value) => {
      const name = formatFacetValue(facet, value).slice(prefix.length);
      const caseCount = formatNumber(casesByValue.get(value).length);
      return new Option(escapeUnprintable(`${name} (${caseCount})`), value);
    });
    if (!prefix) return options;
    const optionGroup = createElement("optgroup", options);
    optionGroup.label = escapeUnprintable(prefix.slice(0, -1));
    return optionGroup;
  });
}

function renderDropdown(facet) {
  const casesByValue = groupCasesByFacet(facet);
  const selectedValue = urlState.get(facet);
  if (selectedValue && !casesByValue.has(selectedValue)) casesByValue.set(selectedValue, []);
  const dropdown = getElement(`select-${facet}`);
  dropdown.replaceChildren(new Option(DROPDOWN_LABELS[facet], ""), ...createDropdownOptions(facet, casesByValue));
  dropdown.value = selectedValue ?? "";
  const minValueCount = facet === "tag" ? 1 : 2;
  dropdown.hidden = collectFacetValues(facet).size < minValueCount;
}

// Render a button that removes each active facet filter, whichever control set it, and a link that clears them all.
function renderActiveFilters() {
  const controls = [];
  for (const facet of Object.keys(FACET_GETTERS)) {
    for (const value of urlState.getAll(facet)) {
      const name = createElement("b", formatFacetValue(facet, value));
      controls.push(createFilterButton("button.active-filter", facet, value, `${facet}: `, name, " \u00d7"));
    }
  }
  if (controls.length > 0) {
    const clearLink = createElement("a", "Clear all");
    clearLink.href = "#";
    controls.push(clearLink);
  }
  getElement("active-filters").replaceChildren(...controls);
}

function renderFilters() {
  renderChips();
  for (const facet of Object.keys(DROPDOWN_LABELS)) renderDropdown(facet);
  renderActiveFilters();
  const searchInput = getElement("search");
  const query = urlState.get(SEARCH_FILTER) ?? "";
  if (searchInput.value !== query) searchInput.value = query;
  for (const button of document.querySelectorAll("[data-facet]")) {
    const { facet, value } = button.dataset;
    button.setAttribute("aria-pressed", urlState.getAll(facet).includes(value));
  }
}

function handleFilterClick(button) {
  const { facet, value } = button.dataset;
  const container = button.parentElement;
  toggleFilter(facet, value);
  // Rendering replaces the button, so the focus moves to its replacement.
  const newButton = [...container.children].find(({ dataset }) => dataset.facet === facet && dataset.value === value);
  const focusTarget = newButton ?? getElement("chips").firstChild;
  focusTarget?.focus({ preventScroll: true });
  // A user selects a cause or a quadrant to see its cases, which are far below these buttons on a small screen.
  if (facet === "cause" || facet === "quadrant") getElement("cases").firstChild?.scrollIntoView({ block: "nearest" });
}

// Return the filter values of the input or dropdown `control`: its value, or none if that is empty.
function getControlValues(control) {
  return control.value ? [control.value] : [];
}

function addFilterListeners() {
  addEventListener("click", ({ target }) => {
    const button = target.closest("[data-facet]");
    if (button) handleFilterClick(button);
  });
  for (const facet of Object.keys(DROPDOWN_LABELS)) {
    const dropdown = getElement(`select-${facet}`);
    dropdown.addEventListener("change", () => setFilter(facet, getControlValues(dropdown)));
  }
  const searchInput = getElement("search");
  searchInput.addEventListener("input", () => {
    // All the keystrokes of one search share one history entry.
    const addHistoryEntry = !urlState.has(SEARCH_FILTER) || urlState.has("case");
    setFilter(SEARCH_FILTER, getControlValues(searchInput), { addHistoryEntry });
  });
  getElement("filters").addEventListener("submit", (event) => event.preventDefault());
}
