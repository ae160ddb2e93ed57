// Sorting, filtering and comparing. Every figure was worked out when the site was made, and is set only as text.
"use strict";

const byId = (id) => document.getElementById(id);
const element = (tag, text, properties) => Object.assign(document.createElement(tag), { textContent: text }, properties);

function sortBy(heading) {
  const table = heading.closest("table"), now = heading.getAttribute("aria-sort");
  const order = !now ? heading.dataset.first : now === "ascending" ? "descending" : "ascending";
  for (const each of table.tHead.rows[0].cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const sign = order === "ascending" ? 1 : -1, collator = new Intl.Collator(undefined, { numeric: true });
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const { text, value } = row.cells[heading.cellIndex].dataset;
    return { row, text, value: parseFloat(value) };
  });
  keyed.sort((a, b) => {
    if (a.text !== undefined) return sign * collator.compare(a.text, b.text);
    return isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0; // what has no value comes last
  });
  table.tBodies[0].append(...keyed.map((each) => each.row));
}

function filter() {
  const words = byId("find").value.toLowerCase().split(/\s+/), status = byId("status").value;
  const rows = [...document.querySelectorAll(".board tbody tr")];
  for (const row of rows) {
    const text = row.cells[1].textContent.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word)) || (status && !row.dataset.status.split(" ").includes(status));
  }
  byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

const waiting = new Map(), loading = new Map();
window.moot = { loaded: (row) => waiting.get(row.id)(row) };

function load(id) {
  if (!loading.has(id)) {
    loading.set(id, new Promise((resolve, reject) => {
      waiting.set(id, resolve);
      document.head.append(element("script", "", { src: `rows/${id}.js`, onerror: reject }));
    }));
  }
  return loading.get(id);
}

function verdict(one, other) {
  if (one.id === other.id) return ["Choose two different rows.", ""];
  if (one.exam !== other.exam) return ["These rows are scored on different versions of the exam.", ""];
  const flipped = one.place < other.place, signed = (x) => (x < 0 ? "" : "+") + x.toFixed(3);
  let [value, low, high, p, lead] = flipped ? other.tests[one.place] : one.tests[other.place];
  if (flipped) [value, low, high, lead] = [-value, -high, -low, -lead];
  const better = lead > 0 ? one : other, chance = p < 0.0001 ? "p < 0.0001" : `p = ${Number(p.toPrecision(2))}`;
  return [
    lead ? `${better.name} (${better.id}) is better.` : "They cannot be told apart.",
    `The paired difference is ${signed(value)}, with a 95% interval of ${signed(low)} to ${signed(high)}; ${chance}.`,
  ];
}

async function compare() {
  const chosen = () => [byId("one").value, byId("other").value], ids = chosen();
  const rows = await Promise.all(ids.map(load)).catch(() => null), table = byId("sides");
  if (String(ids) !== String(chosen())) return;
  [byId("verdict").textContent, byId("difference").textContent] = rows ? verdict(...rows) : ["A row did not load.", ""];
  table.replaceChildren();
  if (!rows) return;
  history.replaceState(null, "", `#${ids}`);
  const head = table.createTHead().insertRow(), body = table.createTBody();
  head.insertCell();
  for (const row of rows) {
    head.appendChild(element("th", "", { scope: "col" })).append(element("a", row.name, { href: `rows/${row.id}.html` }), element("small", row.id));
  }
  for (const name of new Set(rows.flatMap((row) => Object.keys(row.facts)))) {
    body.insertRow().append(element("th", name, { scope: "row" }), ...rows.map((row) => element("td", row.facts[name] ?? "–")));
  }
}

function chooseFromAddress() {
  const known = [...byId("one").options].map((option) => option.value);
  const named = location.hash.slice(1).split(",").filter((id) => known.includes(id));
  if (known.length < 2) return;
  [byId("one").value, byId("other").value] = new Set([...named, ...known]);
  compare();
}

for (const heading of document.querySelectorAll("th[data-first]")) {
  heading.replaceChildren(element("button", heading.textContent, { type: "button", onclick: () => sortBy(heading) }));
}
for (const dot of document.querySelectorAll("figure .mark-symbol [aria-label]")) {
  dot.appendChild(document.createElementNS(dot.namespaceURI, "title")).textContent = dot.getAttribute("aria-label");
}
if (byId("filters")) {
  byId("filters").hidden = false;
  byId("filters").oninput = filter;
  filter();
}
if (byId("one")) {
  byId("one").onchange = byId("other").onchange = compare;
  window.onhashchange = chooseFromAddress;
  chooseFromAddress();
}
