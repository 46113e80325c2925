// The timeline of a trial: its messages, tool calls, commands, network requests and file changes.

const MAX_EXPANDED_OUTPUT_LENGTH = 400;
const DIFF_CLASSES_BY_PREFIX = { "+": "added", "-": "removed", "@": "hunk" };

function createDiffLine(line) {
  const className = DIFF_CLASSES_BY_PREFIX[line[0]] ?? "";
  return createElement(`span.${className}`, line || " ");
}

// Create the element for `event.text`, or return null if it has none. Long output of a successful call is collapsed.
function createEventBody(event) {
  const { kind, text } = event;
  if (!text) return null;
  if (kind === "file") return createElement("pre.diff", text.split("\n").map(createDiffLine));
  const isMessage = kind === "user" || kind === "agent";
  if (isMessage || event.is_error || text.length <= MAX_EXPANDED_OUTPUT_LENGTH) return createElement("pre", text);
  const lineCount = text.trimEnd().split("\n").length;
  const title = kind === "network" ? "Body" : "Output";
  return createCollapsedText(`${title}, ${formatCount(lineCount, "line")}`, text);
}

// Create a collapsed section with the preformatted `text`. Return null if there is no text.
function createCollapsedText(title, text) {
  if (!text) return null;
  return createCollapsible(title, () => createElement("pre", text));
}

function createEventItem(event) {
  if (event.kind === "heading") return createElement("li.heading", event.label);
  const subjectTag = event.kind === "note" ? "span" : "code";
  const header = createElement(
    "div.event-header",
    createElement("b", event.label),
    event.subject && createElement(subjectTag, event.subject),
    event.outcome && createElement("span.outcome", event.outcome),
  );
  const item = createElement(
    `li.event.is-${event.kind}`,
    header,
    createCollapsedText("Standard input", event.input_text),
    createEventBody(event),
    createCollapsedText(event.child_summary, event.child_text),
  );
  if (event.is_error) item.classList.add("has-error");
  return item;
}

// Create the timeline of `events`, or a plain text block if they are a single reply. Return null if there are none.
function createTimeline(events) {
  if (events.length === 0) return null;
  if (events.length === 1 && events[0].kind === "agent") return createTextBlock("Reply", events[0].text);
  const list = createElement("ol.timeline", events.map(createEventItem));
  return createElement("div", createElement("h4", "Conversation"), list);
}
