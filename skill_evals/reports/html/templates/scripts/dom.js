// Functions that create elements. Strings enter the document only as text nodes.

// Control characters would render as boxes, and bidirectional controls would reverse all the text that follows them.
const UNPRINTABLE_PATTERN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function escapeCharacter(character) {
  const hexCode = character.charCodeAt(0).toString(16);
  return `\\u${hexCode.padStart(4, "0")}`;
}

function escapeUnprintable(text) {
  return text.replaceAll("\r\n", "\n").replace(UNPRINTABLE_PATTERN, escapeCharacter);
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

function formatCount(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${formatNumber(count)} ${noun}${suffix}`;
}

function getElement(id) {
  return document.getElementById(id);
}

// Create the element that `selector` describes: a tag name and its classes, such as "span.note".
// Arrays in `children` are flattened, falsy values are omitted, and strings become text nodes.
function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (child) element.append(typeof child === "string" ? escapeUnprintable(child) : child);
  }
  if (tagName === "pre") element.tabIndex = 0;
  if (tagName === "button") element.type = "button";
  return element;
}

function createStatusBadge(status) {
  return createElement(`span.status.${status}`, status);
}

// Create preformatted `text` under `title`. Return null if there is no text.
function createTextBlock(title, text, className = "") {
  if (!text) return null;
  return createElement("div", createElement("h4", title), createElement(`pre.${className}`, text));
}

// Create a collapsed section. `createContent` is called when it is first opened.
function createCollapsible(title, createContent) {
  const details = createElement("details.collapsible", createElement("summary", title));
  details.addEventListener("toggle", () => details.append(createContent()), { once: true });
  return details;
}
