// The paginated list of cases, and keyboard navigation within it.

const PAGE_SIZE = 100;
const caseList = getElement("cases");
// The handler of each key. marking.js adds to them.
const keyboardShortcuts = {
  "/": () => getElement("search").focus(),
  j: () => openAdjacentCase(1),
  k: () => openAdjacentCase(-1),
};
// The cases of the list in display order, including those on pages that are not rendered yet.
let listedCases = [];

// Append the next page of `listedCases` to the list, and return its first element.
function appendNextPage() {
  const startIndex = caseList.childElementCount;
  const pageCases = listedCases.slice(startIndex, startIndex + PAGE_SIZE);
  caseList.append(...pageCases.map(createCaseElement));
  const remainingCount = listedCases.length - caseList.childElementCount;
  const showMoreButton = getElement("show-more");
  showMoreButton.hidden = remainingCount === 0;
  showMoreButton.textContent = `Show more (${formatNumber(remainingCount)} left)`;
  return caseList.children[startIndex];
}

// Display `text` above the list, or hide the notice if `text` is empty.
function setNotice(text) {
  const notice = getElement("notice");
  notice.textContent = escapeUnprintable(text);
  notice.hidden = !text;
}

function renderCaseCount() {
  let text = formatNumber(allCases.length);
  if (listedCases.length < allCases.length) text = `${formatNumber(listedCases.length)} of ${text}`;
  getElement("case-count").textContent = text;
}

// Render the first page of the matching cases, and open the case in the URL. That case moves to the top of the list if
// it would not be on the first page.
function renderList() {
  listedCases = filterCases();
  renderCaseCount();
  const linkedCase = listedCases.find(isCaseInUrl) ?? allCases.find(isCaseInUrl);
  setNotice("");
  if (linkedCase) {
    const index = listedCases.indexOf(linkedCase);
    if (index < 0) setNotice("The linked case is shown first, though the filters exclude it.");
    if (index < 0 || index >= PAGE_SIZE) {
      listedCases = [linkedCase, ...listedCases.filter((caseView) => caseView !== linkedCase)];
    }
  }
  caseList.replaceChildren();
  appendNextPage();
  if (linkedCase) {
    revealCaseElement(caseList.children[listedCases.indexOf(linkedCase)]);
  } else if (urlState.has("case")) {
    showMissingCaseNotice();
  }
}

function showMissingCaseNotice() {
  const agentSuffix = urlState.has("on") ? ` on ${urlState.get("on")}` : "";
  setNotice(`This run has no case ${urlState.get("case")}${agentSuffix}.`);
  getElement("notice").scrollIntoView({ block: "center" });
}

// Move the focus to the summary row of `caseElement` without scrolling. Do nothing if `caseElement` is null.
function focusCaseRow(caseElement) {
  caseElement?.firstChild.focus({ preventScroll: true });
}

function revealCaseElement(caseElement) {
  openCaseElement(caseElement);
  focusCaseRow(caseElement);
  caseElement.scrollIntoView();
}

// Close all open cases and open `caseView`, which must be in `listedCases`.
function navigateToCase(caseView) {
  const index = listedCases.indexOf(caseView);
  while (caseList.childElementCount <= index) appendNextPage();
  for (const caseElement of caseList.querySelectorAll(".case[open]")) caseElement.open = false;
  urlState = buildStateWithOpenCase(caseView);
  writeUrlState({ addHistoryEntry: false });
  revealCaseElement(caseList.children[index]);
}

// Return the case that has the focus, or else the case in the URL.
function getCurrentCase() {
  const focusedElement = document.activeElement.closest(".case");
  return focusedElement?.caseView ?? listedCases.find(isCaseInUrl);
}

// Open the case that is `offset` positions from the current one, if there is one.
function openAdjacentCase(offset) {
  const currentIndex = listedCases.indexOf(getCurrentCase());
  const caseView = listedCases[currentIndex + offset];
  if (caseView) navigateToCase(caseView);
}
