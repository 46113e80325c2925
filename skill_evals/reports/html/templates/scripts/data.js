// The data that page.py embeds: one JSON line for the run, then one `CaseView` for each case.
// A field that has its default value is absent.

const dataLines = getElement("data").textContent.split("\n");
const [runData, ...allCases] = dataLines.map((line) => JSON.parse(line));

// Group `items` into a Map. Unlike `Map.groupBy`, this adds an item under each of the keys that `getKeys` returns.
function groupByKeys(items, getKeys) {
  const groups = new Map();
  for (const item of items) {
    for (const key of getKeys(item)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(item);
    }
  }
  return groups;
}

// Return `object[key]`, ignoring inherited properties: a key from the data can be a name such as "constructor".
function getOwnValue(object, key) {
  return object && Object.hasOwn(object, key) ? object[key] : undefined;
}
