// One case in the list: its summary row, and the body that is created when it is first opened.

// Functions that take a case and return further content for the end of its body. marking.js adds to them.
const caseBodyExtensions = [];
const casesById = groupByKeys(allCases, (caseView) => [caseView.id]);

// Create links to the results of the same case on the other agents. Return null if there are none.
function createOtherAgentLinks(caseView) {
  const otherViews = casesById.get(caseView.id).filter((otherView) => otherView !== caseView);
  if (otherViews.length === 0) return null;
  const links = otherViews.map((view) => createCaseLink(view, createStatusBadge(view.status), view.agent));
  return createElement("div.other-agents", createElement("span.note", "On the other agents:"), links);
}

function createCaseBody(caseView) {
  const hasChangedPrompt = "old_prompt" in caseView;
  return createElement(
    "div.case-body.stack",
    caseView.title && createElement("span", caseView.title),
    createOtherAgentLinks(caseView),
    caseView.message && createElement("pre", caseView.message),
    caseView.warnings && createElement("div.callout", caseView.warnings.join("\n")),
    !hasChangedPrompt && createTextBlock("Prompt", caseView.prompt, "prompt"),
    createTextBlock("Expected behaviour", caseView.guidance),
    caseView.variants && createTrials(caseView),
    createTextBlock("Rerun", caseView.rerun_command),
    caseBodyExtensions.map((createContent) => createContent(caseView)),
    createElement("span.note", createCaseLink(caseView, "Link to this case")),
  );
}

// Create the list of the checks of `caseView` that are in a selected quadrant. Return null if there are none.
function createQuadrantChecks(caseView) {
  const selectedQuadrants = urlState.getAll("quadrant");
  const checkElements = [];
  for (const [checkName, quadrant] of Object.entries(caseView.quadrants_by_check ?? {})) {
    if (selectedQuadrants.includes(qualifyQuadrant(caseView, quadrant))) {
      checkElements.push(createElement(`code.${quadrant}`, checkName));
    }
  }
  if (checkElements.length === 0) return null;
  return createElement("span.quadrant-checks", checkElements);
}

// Create the summary line of `caseView`, or return null if it has none. While a cause is selected, the line is the
// message of that check, whichever other checks failed.
function createSummaryLine(caseView) {
  if (!caseView.summary_line) return null;
  const selectedCause = urlState.get("cause");
  const checks = caseView.variants?.[0].trials.flatMap((trial) => trial.checks) ?? [];
  const causeCheck = checks.find((check) => check.name === selectedCause && check.status !== "PASS");
  let text = caseView.summary_line;
  if (causeCheck?.message) {
    const [firstLine] = causeCheck.message.split("\n", 1);
    text = `${causeCheck.name}: ${firstLine.slice(0, 300)}`;
  }
  return createElement("span.summary-line", text);
}

function createCaseRow(caseView) {
  const { badges = [], tags = [] } = caseView;
  const note = [...badges, ...tags].join(" \u00b7 ");
  return createElement(
    "summary",
    createStatusBadge(caseView.status),
    createElement("code.case-id", caseView.id),
    caseView.agent && createElement("b.agent", caseView.agent),
    note && createElement("span.note", note),
    caseView.query && createElement("q.query", caseView.query),
    createQuadrantChecks(caseView) ?? createSummaryLine(caseView),
  );
}

function openCaseElement(caseElement) {
  if (!caseElement.querySelector(".case-body")) caseElement.append(createCaseBody(caseElement.caseView));
  caseElement.open = true;
}

// Open or close `caseElement`, and record that in the URL.
function toggleCaseElement(caseElement) {
  const { caseView } = caseElement;
  if (caseElement.open) {
    caseElement.open = false;
    if (isCaseInUrl(caseView)) urlState = buildStateWithOpenCase(null);
  } else {
    openCaseElement(caseElement);
    urlState = buildStateWithOpenCase(caseView);
  }
  writeUrlState({ addHistoryEntry: false });
}

// Create the `details` element of `caseView`. Its `caseView` property refers back to the data.
function createCaseElement(caseView) {
  const row = createCaseRow(caseView);
  const caseElement = createElement("details.case", row);
  caseElement.caseView = caseView;
  // This handles `click`, because `toggle` fires later, and also fires when a script opens the case.
  row.addEventListener("click", (event) => {
    event.preventDefault();
    toggleCaseElement(caseElement);
  });
  return caseElement;
}
