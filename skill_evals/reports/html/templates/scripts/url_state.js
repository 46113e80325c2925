// The page's state, which is stored in the URL fragment: the filters, the search query (`q`), and the open case
// (`case`) with its agent (`on`). Changing a filter adds a history entry. Opening a case replaces the current entry.

let urlState = readUrlState();

function readUrlState() {
  return new URLSearchParams(location.hash.slice(1));
}

function writeUrlState({ addHistoryEntry }) {
  if (addHistoryEntry) {
    history.pushState(null, "", `#${urlState}`);
  } else {
    history.replaceState(null, "", `#${urlState}`);
  }
}

// Return a copy of `urlState` in which `caseView` is the open case, or in which none is open if it is null.
function buildStateWithOpenCase(caseView) {
  const state = new URLSearchParams(urlState);
  state.delete("case");
  state.delete("on");
  if (caseView) state.set("case", caseView.id);
  if (caseView?.agent) state.set("on", caseView.agent);
  return state;
}

function isCaseInUrl(caseView) {
  if (caseView.id !== urlState.get("case")) return false;
  return !urlState.has("on") || caseView.agent === urlState.get("on");
}

// Create a link that opens `caseView` and preserves the current filters.
function createCaseLink(caseView, ...children) {
  const link = createElement("a", ...children);
  link.href = `#${buildStateWithOpenCase(caseView)}`;
  return link;
}
