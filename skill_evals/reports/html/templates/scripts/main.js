// The entry point. It renders the page from the state in the URL, and again whenever that changes.

function renderPage() {
  renderOverview();
  renderFilters();
  renderList();
}

function handleKeyDown(event) {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") focusCaseRow(event.target.closest(".case"));
    return;
  }
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier || !Object.hasOwn(keyboardShortcuts, event.key)) return;
  event.preventDefault();
  keyboardShortcuts[event.key]();
}

addFilterListeners();
getElement("show-more").addEventListener("click", () => {
  const firstNewElement = appendNextPage();
  firstNewElement.firstChild.focus();
});
addEventListener("hashchange", () => {
  urlState = readUrlState();
  renderPage();
});
addEventListener("keydown", handleKeyDown);
renderPage();
