// The trials of a case: their checks, with the variants in adjacent columns.

function createDiffSpan([text, isDifferent]) {
  return isDifferent ? createElement("mark", text) : text;
}

// Create the `dt` and `dd` elements for the expected or the actual side of a difference.
function createDifferenceLine(line) {
  const value = line.spans.length > 0 ? line.spans.map(createDiffSpan) : createElement("i", "missing");
  const className = line.is_expected ? "added" : "removed";
  return [createElement("dt", line.label), createElement(`dd.${className}`, value)];
}

function createDifference(check, difference) {
  return createElement(
    "dl.difference",
    difference.path !== check.name && createElement("dt.path", difference.path),
    difference.lines.map(createDifferenceLine),
  );
}

function createCheckMessage(check) {
  if (!check.message) return null;
  const isPreformatted = check.message.includes("\n") && !check.differences;
  return createElement(isPreformatted ? "pre" : "span.note", check.message);
}

// Create the labels that follow the name of `check`. Only the first variant shows the quadrant and its confidence.
function createCheckLabels(caseView, variant, check) {
  const labels = [];
  const quadrant = getOwnValue(caseView.quadrants_by_check, check.name);
  if (quadrant && variant === caseView.variants[0]) {
    labels.push(createElement(`span.label.${quadrant}`, quadrant));
    const confidence = getOwnValue(caseView.confidence_by_check, check.name);
    if (confidence) labels.push(createElement("span.label", confidence));
  }
  if (check.is_judged) labels.push(createElement("span.label", "judged"));
  return labels;
}

function createCheck(caseView, variant, check) {
  const { expectations = [], differences = [] } = check;
  return createElement(
    "div.check",
    createStatusBadge(check.status),
    createElement("span", createElement("code", check.name), createCheckLabels(caseView, variant, check)),
    createCheckMessage(check),
    expectations.map((expectation) => createElement("span.expectation", expectation)),
    differences.map((difference) => createDifference(check, difference)),
  );
}

function formatRepeatNumbers(repeatNumbers) {
  if (repeatNumbers.length === 1) return `repeat ${repeatNumbers[0]}`;
  if (repeatNumbers.length > 3) return `${repeatNumbers.length} identical repeats`;
  return `repeats ${repeatNumbers.join(", ")}, identical`;
}

// Create the heading of `trial`. Return null if it is the only trial of `caseView`.
function createTrialHeading(caseView, variant, trial) {
  const hasSeveralVariants = caseView.variants.length > 1;
  const hasSeveralRepeats = variant.trials.length > 1 || trial.repeat_numbers.length > 1;
  if (!hasSeveralVariants && !hasSeveralRepeats) return null;
  return createElement(
    "h3",
    createStatusBadge(trial.status),
    hasSeveralVariants && createElement("b", variant.name),
    hasSeveralRepeats && createElement("span.note", formatRepeatNumbers(trial.repeat_numbers)),
    trial.confirmation_count && createElement("span.label", `${trial.confirmation_count} run to rule out chance`),
  );
}

// Create the prompt of `variant` if the compared runs have different prompts. Return null otherwise.
function createChangedPrompt(caseView, variant) {
  if (!("old_prompt" in caseView)) return null;
  if (variant === caseView.variants[0]) return createTextBlock("New prompt", caseView.prompt, "prompt");
  return createTextBlock("Old prompt", caseView.old_prompt, "prompt");
}

// Create the column of `trial`. Adjacent columns have the same rows, some of them empty, so that they align.
function createTrialColumn(caseView, variant, trial, checkNames) {
  const checksByName = new Map(trial.checks.map((check) => [check.name, check]));
  const checkElements = checkNames.map((name) => {
    const check = checksByName.get(name);
    return check && createCheck(caseView, variant, check);
  });
  const instructions = runData.instructions[trial.instructions_digest];
  const rowContents = [
    createTrialHeading(caseView, variant, trial),
    createChangedPrompt(caseView, variant),
    trial.message && createElement("pre", trial.message),
    ...checkElements,
    createTimeline(trial.events),
    instructions && createCollapsible("Instructions sent", () => createElement("pre", instructions)),
    trial.usage_summary && createElement("span.note.usage", trial.usage_summary),
  ];
  const rows = rowContents.map((content) => createElement("div", content));
  return createElement("div.trial", rows);
}

// Create a column for the distinct trial at `trialIndex` of each of `variants`. It is empty if there is no such trial.
function createTrialColumns(caseView, variants, trialIndex) {
  const checks = variants.flatMap((variant) => variant.trials[trialIndex]?.checks ?? []);
  const checkNames = [...new Set(checks.map((check) => check.name))];
  const container = createElement("div.trial-columns");
  for (const variant of variants) {
    const trial = variant.trials[trialIndex];
    if (trial) {
      const column = createTrialColumn(caseView, variant, trial, checkNames);
      container.append(column);
      container.style.setProperty("--row-count", column.childElementCount);
    } else {
      container.append(createElement("div"));
    }
  }
  return container;
}

// Return the number of repeats in each status, over all but the first distinct trial of each of `variants`.
function formatOtherRepeatCounts(variants) {
  const otherTrials = variants.flatMap((variant) => variant.trials.slice(1));
  const repeatCounts = new Map();
  for (const trial of otherTrials) {
    const previousCount = repeatCounts.get(trial.status) ?? 0;
    repeatCounts.set(trial.status, previousCount + trial.repeat_numbers.length);
  }
  return Array.from(repeatCounts, ([status, count]) => `${count} ${status}`).join(", ");
}

// Create the columns of `variants`. The worst trial of each is visible, and the other distinct trials are collapsed.
function createVariantComparison(caseView, variants) {
  const maxTrialCount = Math.max(...variants.map((variant) => variant.trials.length));

  function createOtherTrials() {
    const stack = createElement("div.stack");
    for (let trialIndex = 1; trialIndex < maxTrialCount; trialIndex++) {
      stack.append(createTrialColumns(caseView, variants, trialIndex));
    }
    return stack;
  }

  const comparison = createElement("div.stack", createTrialColumns(caseView, variants, 0));
  if (maxTrialCount > 1) {
    comparison.append(createCollapsible(`Other repeats: ${formatOtherRepeatCounts(variants)}`, createOtherTrials));
  }
  return comparison;
}

// Return the index in `otherVariants` of the first ablation whose status differs from `mainVariant`'s, or else 0.
function findInitialVariantIndex(mainVariant, otherVariants) {
  for (let index = 1; index < otherVariants.length; index++) {
    if (otherVariants[index].trials[0].status !== mainVariant.trials[0].status) return index;
  }
  return 0;
}

// Create the trials of `caseView`. With more than two variants, as in an ablation, buttons select the variant that is
// compared with the first.
function createTrials(caseView) {
  const [mainVariant, ...otherVariants] = caseView.variants;
  if (otherVariants.length < 2) return createVariantComparison(caseView, caseView.variants);
  const buttons = otherVariants.map((variant, index) => {
    const button = createElement("button", createStatusBadge(variant.trials[0].status), variant.name);
    button.addEventListener("click", () => selectVariant(index));
    return button;
  });
  const container = createElement("div.stack", createElement("div.chips.variants", buttons), createElement("div"));

  function selectVariant(selectedIndex) {
    for (const [index, button] of buttons.entries()) button.setAttribute("aria-pressed", index === selectedIndex);
    container.lastChild.replaceWith(createVariantComparison(caseView, [mainVariant, otherVariants[selectedIndex]]));
  }

  selectVariant(findInitialVariantIndex(mainVariant, otherVariants));
  return container;
}
