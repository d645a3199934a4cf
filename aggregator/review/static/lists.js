// The lists of rows: those that match the filters, the commonest mistakes, and one's own labels.
// A list is {title, entries, isLookup}. One that `hasMore` entries can `extend` itself.

import { about, callOnce, hasQuestions } from "./api.js";
import { descriptionOf } from "./classes.js";
import { byId, counted, element, isolated, numeral, paragraph, say, wording } from "./dom.js";

const TYPING_MILLISECONDS = 300;
const filters = byId("filters").elements;

let open; // It takes an event, a list and a place in it.
let found = null;
let current = null;
let timer = null;

const read = (path, query) => callOnce("GET", path, query);
const reporting = (work) => () => work()?.catch((error) => say(error.message, true));

function labelOf(label, otherwise) {
  return element("b", {}, label === null ? otherwise : wording(label));
}

function linesOf(list, from = 0) {
  return list.entries.slice(from).map(({ row, number, start, label, note }, k) => {
    const button = element("button", { value: row, onclick: (event) => open(event, list, from + k) });
    const facts = element("small", {}, `${numeral(number)} · `, labelOf(label, list.isLookup ? "no label" : "skipped"));
    if (note) facts.append(element("span", {}, ` · ${isolated(note)}`));
    button.append(element("span", { dir: "auto" }, start), facts);
    button.setAttribute("aria-current", button.value === current);
    return element("li", {}, button);
  });
}

export function markCurrent(row) {
  current = String(row);
  for (const button of byId("lists").querySelectorAll("li button")) {
    button.setAttribute("aria-current", button.value === current);
  }
  const marked = byId("lists").querySelector("details[open] > ol > li > [aria-current=true]");
  // Only the list scrolls, since on a phone the whole page would leave the item.
  marked?.closest("ol").scrollTo(0, marked.offsetTop - marked.offsetHeight);
}

// A list keeps its rows while they are worked through, so that nothing moves under the pointer.
export function showChange({ row, label }) {
  for (const facts of byId("lists").querySelectorAll(`button[value="${CSS.escape(row)}"] small`)) {
    facts.replaceChildren(facts.firstChild, labelOf(label, "no label"));
  }
  if (byId("history").open) reporting(showHistory)();
}

export async function ownLabels() {
  return { title: "Your labels", entries: await read("history"), isLookup: false };
}

async function showHistory() {
  const list = await ownLabels();
  const lines = list.entries.length ? linesOf(list) : [element("li", { className: "muted" }, "You have given no label yet.")];
  byId("history").lastElementChild.replaceChildren(...lines);
}

async function showFound() {
  clearTimeout(timer);
  const query = Object.fromEntries([...new FormData(byId("filters"))].filter(([, value]) => value !== ""));
  const lines = byId("look").querySelector("ol");
  const list = { title: filters.show.selectedOptions[0].text, entries: [], isLookup: true };
  let next = {}; // Where to go on from, or null at the end.
  let fetching = null;

  async function fetchMore() {
    const known = list.entries.length;
    // In a long file, a reply may have no rows although more follow.
    while (next && list === found && list.entries.length === known) {
      byId("n-found").textContent = "Looking…";
      const { rows, after } = await read("rows", { ...query, ...next });
      list.entries.push(...rows);
      next = after === null ? null : { after };
    }
    if (list !== found) return;
    lines.append(...linesOf(list, known));
    list.hasMore = next !== null;
    byId("n-found").textContent = counted(list.entries.length, "row") + (next ? " so far" : "");
    byId("further").hidden = !next;
  }

  list.extend = () => (fetching ??= fetchMore().finally(() => (fetching = null)));
  found = list;
  lines.replaceChildren();
  await list.extend();
  return list;
}

export function disagreements() {
  byId("filters").reset();
  filters.show.value = "disputed";
  showChoices();
  byId("look").open = true;
  return showFound();
}

function mistakeOf({ question, truth, given, count, rows }) {
  const asked = about.questions.find(({ name }) => name === question) ?? about.questions[0];
  const pair = `${isolated(truth)} taken for ${isolated(given)}`;
  const title = question ? `${isolated(question)}: ${pair}` : pair;
  const meanings = (about.is_multi_label ? [question] : [truth, given]).map((name) => {
    return element("p", {}, element("b", {}, isolated(name)), ": ", isolated(descriptionOf(name, asked) || "It has no description."));
  });
  const summary = element("summary", {}, element("b", {}, `${numeral(count)} × `), title);
  return element("details", {}, summary, ...meanings, element("ol", {}, ...linesOf({ title, entries: rows, isLookup: true })));
}

async function showMistakes() {
  const mistakes = (await read("mistakes")).map(mistakeOf);
  const none = paragraph("No true label differs from the job's own label yet.", "muted");
  byId("mistakes").lastElementChild.replaceChildren(...(mistakes.length ? mistakes : [none]));
}

function fill(select, names, any) {
  // A long list is sorted, so that typing the start of a name finds it.
  const ordered = names.length > 10 ? names.toSorted(new Intl.Collator("en", { numeric: true }).compare) : names;
  select.replaceChildren(...(any ? [new Option(any, "")] : []), ...ordered.map((name) => new Option(name, name)));
}

function showChoices() {
  const { classes } = about.questions.find(({ name }) => name === filters.question.value);
  fill(filters.label, classes, "Any label");
  fill(filters.said, classes, "Anything");
}

export function setUpLists(onOpen) {
  open = onOpen;
  fill(filters.question, about.questions.map(({ name }) => name));
  fill(filters.provider, about.providers, "Any provider");
  showChoices();
  filters.question.parentElement.hidden = !hasQuestions;
  filters.question.oninput = showChoices;
  byId("filters").oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(reporting(showFound), TYPING_MILLISECONDS);
  };
  byId("filters").onsubmit = (event) => {
    event.preventDefault();
    reporting(showFound)();
  };
  byId("further").onclick = reporting(() => found.extend());
  for (const [id, refresh] of Object.entries({ look: showFound, mistakes: showMistakes, history: showHistory })) {
    byId(id).firstElementChild.onclick = reporting(() => (byId(id).open ? null : refresh()));
  }
}
