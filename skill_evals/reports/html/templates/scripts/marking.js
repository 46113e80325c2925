// The form that marks a case. Only the page that `skill-eval view` serves includes this script.

const MARK_OPTIONS = [
  { key: "p", status: "PASS", label: "Pass" },
  { key: "a", status: "PARTIAL", label: "Partial" },
  { key: "f", status: "FAIL", label: "Fail" },
];
const SHORTCUT_HINTS = { n: "next", p: "pass", a: "partial", f: "fail", Enter: "save the note and continue" };
// Requests are sent one at a time, so that marks are saved in the order in which they were made.
let saveQueue = Promise.resolve();

function needsMark(caseView) {
  return caseView.is_markable && !caseView.mark;
}

function findCaseElement(caseView) {
  return [...caseList.children].find((caseElement) => caseElement.caseView === caseView);
}

// Send a `MarkRequest` and return the `MarkResponse`. Throw an Error with the server's message if it is rejected.
async function postMark(caseView, status, note) {
  const request = { run_id: runData.run_id, case_id: caseView.id, agent: caseView.agent, status, note };
  const response = await fetch(`/marks${location.search}`, { method: "POST", body: JSON.stringify(request) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Update `caseView` and the page from `response`. The case keeps its position in the list and its form, so that the
// reviewer's position on the page does not change.
function applyMarkResponse(caseView, response) {
  for (const key of Object.keys(caseView)) delete caseView[key];
  Object.assign(caseView, response.case_view);
  const caseElement = findCaseElement(caseView);
  if (caseElement) {
    caseElement.firstChild.replaceChildren(...createCaseRow(caseView).childNodes);
    caseElement.querySelector(".case-body > pre")?.remove();
  }
  const headerDocument = new DOMParser().parseFromString(response.header_html, "text/html");
  getElement("header").replaceChildren(...headerDocument.body.childNodes);
  renderOverview();
  renderFilters();
  renderProgress();
}

// Save `status` and `note` as the mark of `caseView`, unless it already has that mark.
async function saveMark(caseView, status, note) {
  if (caseView.mark?.status === status && caseView.mark.note === note.trim()) return;
  const response = await postMark(caseView, status, note);
  applyMarkResponse(caseView, response);
}

function renderProgress() {
  const unmarkedCount = allCases.filter(needsMark).length;
  const progress = getElement("progress");
  progress.replaceChildren(createElement("b", `${formatCount(unmarkedCount, "case")} left to mark.`));
  if (unmarkedCount > 0) {
    for (const [key, action] of Object.entries(SHORTCUT_HINTS)) {
      progress.append(createElement("span.shortcut-hint", createElement("kbd", key), ` ${action}`));
    }
  }
  progress.hidden = !allCases.some((caseView) => caseView.is_markable);
}

// Open the next listed case that needs a mark, wrapping around at the end. If there is none, scroll to the progress.
function openNextUnmarkedCase() {
  const startIndex = listedCases.indexOf(getCurrentCase()) + 1;
  const rotatedCases = [...listedCases.slice(startIndex), ...listedCases.slice(0, startIndex)];
  const nextCase = rotatedCases.find(needsMark);
  if (nextCase) {
    navigateToCase(nextCase);
    return;
  }
  setNotice(allCases.some(needsMark) ? "The filters hide the cases that are left to mark." : "");
  focusCaseRow(document.activeElement.closest(".case"));
  getElement("progress").scrollIntoView({ block: "center" });
}

// Create the form that marks `caseView`. Return null if it cannot be marked.
function createMarkForm(caseView) {
  if (!caseView.is_markable) return null;
  const noteInput = createElement("input");
  noteInput.placeholder = "Note";
  noteInput.ariaLabel = "Note";
  noteInput.value = caseView.mark?.note ?? "";
  const feedback = createElement("span.note");
  feedback.role = "status";
  const buttons = MARK_OPTIONS.map(createStatusButton);
  const form = createElement("form.mark-form", buttons, noteInput, feedback);
  let selectedStatus;

  function createStatusButton({ key, status, label }) {
    const button = createElement(`button.${status}`, `${label} `, createElement("kbd", key));
    button.value = status;
    button.addEventListener("click", () => {
      enqueueSave(status);
      noteInput.focus();
    });
    return button;
  }

  function selectStatus(status) {
    selectedStatus = status;
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === status);
  }

  // Queue a save of `status` with the current note. Return a promise of whether it succeeded.
  function enqueueSave(status) {
    const note = noteInput.value;
    selectStatus(status);
    saveQueue = saveQueue.then(async () => {
      try {
        await saveMark(caseView, status, note);
        feedback.replaceChildren("Saved");
        return true;
      } catch (error) {
        selectStatus(caseView.mark?.status);
        feedback.replaceChildren(createElement("b.save-error", `Not saved: ${error.message}`));
        return false;
      }
    });
    return saveQueue;
  }

  async function handleSubmit(event) {
    event.preventDefault();
    if (!selectedStatus) {
      feedback.replaceChildren("Choose a verdict first");
      return;
    }
    const wasSaved = await enqueueSave(selectedStatus);
    if (wasSaved) openNextUnmarkedCase();
  }

  selectStatus(caseView.mark?.status);
  noteInput.addEventListener("input", () => feedback.replaceChildren(selectedStatus ? "Enter saves the note" : ""));
  noteInput.addEventListener("change", () => {
    if (selectedStatus) enqueueSave(selectedStatus);
  });
  form.addEventListener("submit", handleSubmit);
  return form;
}

function createInputFile([path, text]) {
  return createCollapsible(path, () => createElement("pre", text ?? "(not stored: too large, or not text)"));
}

// Create the list of the input files of `caseView`. Return null if it has none.
function createInputFiles(caseView) {
  if (!caseView.inputs_digest) return null;
  const files = Object.entries(runData.inputs[caseView.inputs_digest] ?? {});
  const content = files.length > 0 ? files.map(createInputFile) : createElement("span.note", "They were not stored.");
  return createElement("div", createElement("h4", "Input files"), content);
}

// Click the button for `status` in the form of the current case, if that case is open.
function markCurrentCase(status) {
  const caseElement = findCaseElement(getCurrentCase());
  if (caseElement?.open) caseElement.querySelector(`.mark-form button.${status}`)?.click();
}

caseBodyExtensions.push(createInputFiles, createMarkForm);
keyboardShortcuts.n = openNextUnmarkedCase;
for (const { key, status } of MARK_OPTIONS) {
  keyboardShortcuts[key] = () => markCurrentCase(status);
}
renderProgress();
