// Users' text is only ever set as text content, never as markup.

const MOST_KEYS = 10;
const MOST_MATCHES = 12;
const POLL_MILLISECONDS = 700;

const byId = (id) => document.getElementById(id);
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

// As in the summary and the report, some is never rounded to none, or most to all.
function percent(share) {
  if (share > 1e-12 && share < 0.005) return "<1%";
  if (share >= 0.995 && share < 1 - 1e-12) return ">99%";
  return `${(100 * share).toFixed(0)}%`;
}

const about = await call("GET", "about");
const isMultiLabel = about.is_multi_label;
const hasQuestions = about.questions[0].name !== "";
const isFinding = about.find !== null;

let turn = 0; // The question that is being asked.
let classes, hasSearch, keys; // Those of that question.
let draft; // What has been chosen for this row, until all of it is saved at once.
let card = null;
let isBusy = false;
let isDoubtful = !isFinding && location.hash === "#doubtful";
let highlighted = 0;
let poll = null;
let trail = null; // The earlier rows, in the order that they had when the user began to go back.
const undoable = [];

async function call(method, path, body) {
  const request = { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, request).catch(() => {
    throw new Error("The review has stopped, so this was not saved. Run it again, and open its new link.");
  });
  const content = await reply.json();
  if (!reply.ok) throw new Error(`That failed: ${content.error}.`);
  return content;
}

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text, ...properties });
}

function say(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "error" : "" });
}

// A key that is pressed while a label is being saved must not label an item that nobody has seen.
async function act(work) {
  if (isBusy) return;
  isBusy = true;
  try {
    await work();
  } catch (error) {
    say(error.message, true);
  }
  isBusy = false;
  document.body.dataset.row = card?.row ?? "none";
  showProgress();
}

function wording(label) {
  if (Array.isArray(label)) return label.join(", ") || "none";
  return hasQuestions ? Object.values(label).join(", ") : label;
}

function isChosen(name) {
  if (isMultiLabel) return draft.has(name);
  return name === (hasQuestions ? draft.get(about.questions[turn].name) : card?.label);
}

function matches() {
  if (!hasSearch) return classes;
  const typed = plain(byId("search").value.trim());
  const rank = (name) => (plain(name) === typed ? 0 : plain(name).startsWith(typed) ? 1 : 2);
  const found = classes.filter((name) => plain(name).includes(typed));
  // Whatever is ticked stays in view, since it is about to be saved.
  const ticked = isMultiLabel && !typed ? found.filter(isChosen) : [];
  return [...new Set([...found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES), ...ticked])];
}

function showClasses() {
  const isTyping = hasSearch && byId("search").value !== "";
  byId("classes").replaceChildren(...matches().map((name, k) => {
    const button = element("button", "", { disabled: !card, onclick: () => act(() => choose(name)) });
    if (!hasSearch) button.append(element("kbd", keys[k]), " ");
    button.append(element("bdi", name));
    button.setAttribute("aria-pressed", isChosen(name));
    button.classList.toggle("highlighted", isTyping && k === highlighted);
    return button;
  }));
}

function fieldOf({ name, text }, position) {
  const heading = name ? [element("h2", name, { dir: "auto" })] : [];
  if (text !== null) return [...heading, element("p", text, { dir: "auto" })];
  const image = element("img", "", { src: `rows/${card.row}/images/${position}` });
  image.alt = "The item's image, which can't be shown";
  return [...heading, image];
}

function answersOf({ answers }) {
  const said = answers.filter((answer) => answer[3] === about.questions[turn].name)
    .map(([provider, label, share]) => `\u2068${provider}\u2069: \u2068${label}\u2069${share ? ` ${percent(share)}` : ""}`);
  return said.join(" · ") || "nothing";
}

function show(next) {
  card = next;
  if (card) {
    const kind = card.is_random ? "drawn at random" : isFinding ? `picked in the search for \u2068${about.find}\u2069` : "picked for review";
    const given = card.is_done ? ` · ${card.label === null ? "skipped" : `labelled \u2068${wording(card.label)}\u2069`}` : "";
    byId("place").textContent = `Row ${card.number.toLocaleString("en")} · ${kind}${given}`;
    byId("item").replaceChildren(...card.fields.flatMap(fieldOf));
  } else {
    byId("place").textContent = "";
    byId("item").replaceChildren(element("p", isDoubtful ? "No more rows need review." : "Every row has been reviewed."));
  }
  byId("item").scrollTop = 0;
  draft = isMultiLabel ? new Set(card?.label) : new Map(hasQuestions ? Object.entries(card?.label ?? {}) : []);
  ask(0);
}

function ask(next) {
  turn = next;
  const { name, instruction } = about.questions[turn];
  classes = about.questions[turn].classes;
  hasSearch = classes.length > MOST_KEYS;
  // Classes such as the digits are their own keys.
  const letters = classes.map((each) => each.toLowerCase());
  const areKeys = new Set(letters.filter((key) => key.length === 1)).size === classes.length;
  keys = areKeys ? letters : classes.map((_, k) => String((k + 1) % 10));
  const count = `Question ${turn + 1} of ${about.questions.length}`;
  const prompt = isMultiLabel ? "Tick every class that holds, or none." : hasQuestions ? `${count}: ${instruction ?? name}` : "";
  byId("question").textContent = card ? prompt : "";
  byId("answers").textContent = !card ? "" : card.answers
    ? `The providers say: ${answersOf(card)}`
    : `The providers' answers are hidden ${isFinding ? "in a search" : "for a drawn row"}, so that they can't sway you.`;
  byId("search").hidden = !hasSearch;
  byId("undo").lastChild.textContent = hasSearch ? "Ctrl Z" : "⌫";
  for (const hint of document.querySelectorAll("header kbd")) {
    hint.hidden = hasSearch || keys.includes(hint.textContent.toLowerCase());
  }
  byId("skip").firstChild.textContent = card?.is_done ? "Later" : "Skip";
  byId("search").value = "";
  highlighted = 0;
  showClasses();
  // A phone's keyboard would cover the item.
  const target = hasSearch && matchMedia("(hover: hover)").matches ? "search" : "item";
  byId(target).focus({ preventScroll: true });
}

async function showNext() {
  trail = null;
  show(await call("GET", `next?doubtful=${isDoubtful}`));
}

async function choose(name) {
  if (!card) return;
  if (isMultiLabel) {
    if (!draft.delete(name)) draft.add(name);
    return ask(0);
  }
  if (!hasQuestions) return give(name);
  if (name !== null) draft.set(about.questions[turn].name, name);
  if (turn + 1 < about.questions.length) return ask(turn + 1);
  return give(draft.size ? Object.fromEntries(draft) : null);
}

function skip() {
  if (card?.is_done && !turn) return step(-1);
  return isMultiLabel ? give(null) : choose(null);
}

async function give(label) {
  if (!card) return;
  const before = card;
  const reply = await call("PUT", `rows/${card.row}`, { label, seen: card.label });
  if (!reply.is_stored) {
    show(reply.card);
    say(`Another tab labelled this row \u2068${wording(card.label)}\u2069. Choose again to change that, or press →.`, true);
    return;
  }
  undoable.push(before);
  const revealed = before.answers === null && reply.card.answers && !hasQuestions ? ` The providers said: ${answersOf(reply.card)}` : "";
  say(`The last row was ${label === null ? "skipped" : `saved as \u2068${wording(label)}\u2069`}.${revealed}`);
  await showNext();
}

async function undo() {
  const before = undoable.pop() ?? (await call("GET", "history"))[0];
  if (!before) return say("There is nothing to undo.");
  const path = `rows/${before.row}`;
  if (before.is_done) {
    const { label } = await call("GET", path);
    show((await call("PUT", path, { label: before.label, seen: label })).card);
  } else {
    show(await call("DELETE", path));
  }
  trail = null;
  say("Undone.");
}

async function step(direction) {
  trail ??= (await call("GET", "history")).map(({ row }) => row);
  const place = trail.indexOf(card?.row) + direction;
  if (place >= trail.length) return say("There is no earlier label.");
  say("");
  if (place < 0) await showNext();
  else show(await call("GET", `rows/${trail[place]}`));
}

async function switchMode() {
  if (isFinding) return;
  isDoubtful = !isDoubtful;
  history.replaceState(null, "", isDoubtful ? "#doubtful" : "#");
  byId("mode").setAttribute("aria-pressed", isDoubtful);
  say(isDoubtful ? "The least sure rows come first. Their labels teach, but don't measure." : "");
  await showNext();
}

async function write() {
  if (byId("write").disabled || !about.can_write) return;
  byId("write").disabled = true;
  say("Writing the output…");
  await call("POST", "output").then(say, (error) => say(error.message, true));
  byId("write").disabled = false;
}

function showSearch({ found, least_recall, may_stop, lines }) {
  byId("found").textContent = `${found.toLocaleString("en")} found${may_stop ? ". You may stop." : ""}`;
  byId("recall").value = least_recall;
  byId("finding").classList.toggle("done", may_stop);
  byId("standing").replaceChildren(...lines.map((line) => element("p", line)));
}

async function showProgress() {
  clearTimeout(poll);
  const progress = await call("GET", "progress").catch(() => null);
  if (!progress) return;
  const { accuracy, random, picked, skipped, doubtful } = progress;
  const ends = accuracy?.low < accuracy?.high ? ` (${percent(accuracy.low)} to ${percent(accuracy.high)})` : "";
  byId("missed").replaceChildren(...progress.missed.map((line) => element("p", line)));
  byId("accuracy").textContent = accuracy ? percent(accuracy.value) + ends : "Unchecked";
  byId("wholly").hidden = !accuracy || progress.recalls.length === 0;
  const [range, mark] = byId("interval").children;
  range.setAttribute("x", `${100 * (accuracy?.low ?? 0)}%`);
  range.setAttribute("width", `${accuracy ? 100 * (accuracy.high - accuracy.low) : 0}%`);
  for (const end of ["x1", "x2"]) mark.setAttribute(end, `${100 * (accuracy?.value ?? -1)}%`);
  byId("counts").textContent = `${random + picked} labelled: ${random} drawn, ${picked} picked.`
    + (skipped ? ` ${skipped} skipped.` : "");
  byId("n-doubtful").textContent = doubtful === null ? "" : ` (${doubtful.toLocaleString("en")})`;
  byId("promise").textContent = progress.promise ?? "";
  byId("findings").replaceChildren(...progress.findings.slice(ends ? 1 : 0).map((line) => element("li", line)));
  for (const id of ["recalls", "questions", "shares"]) {
    byId(id).hidden = progress[id].length === 0;
    byId(id).tBodies[0].replaceChildren(...progress[id].map(([name, figure]) => {
      const row = element("tr", "");
      row.append(element("th", name, { dir: "auto" }), element("td", figure));
      return row;
    }));
  }
  if (isFinding) showSearch(progress.search);
  if (byId("history").open && !byId("history").contains(document.activeElement)) showHistory();
  clearTimeout(poll);
  if (progress.is_stale) poll = setTimeout(showProgress, POLL_MILLISECONDS);
}

async function showHistory() {
  const rows = await call("GET", "history");
  byId("history").lastElementChild.replaceChildren(...rows.map(({ row, number, label, start }) => {
    const button = element("button", "", { onclick: () => act(async () => show(await call("GET", `rows/${row}`))) });
    button.append(element("b", label === null ? "skipped" : wording(label), { dir: "auto" }), " ", element("bdi", start || `Row ${number}`));
    const line = element("li", "");
    line.append(button);
    return line;
  }));
}

const commands = {
  back: () => act(() => (turn ? ask(turn - 1) : step(1))),
  skip: () => act(skip),
  save: () => act(() => give(classes.filter(isChosen))),
  undo: () => act(() => (turn ? ask(turn - 1) : undo())),
  mode: () => act(switchMode),
  write,
};

function commandFor(event) {
  const search = byId("search");
  if (isMultiLabel && event.key === "Enter" && !search.value && !event.target.closest("button, summary")) return commands.save;
  if (event.target === search) {
    const count = matches().length;
    const move = { ArrowDown: 1, ArrowUp: count - 1 }[event.key];
    if (move !== undefined && count) return () => { highlighted = (highlighted + move) % count; showClasses(); };
    if (event.key === "Enter" && search.value && count) return () => act(() => choose(matches()[highlighted]));
    // Backspace is for the text here, and letters are too.
    return search.value ? null : { ArrowLeft: commands.back, ArrowRight: commands.skip }[event.key];
  }
  const k = hasSearch ? -1 : keys.indexOf(event.key.toLowerCase());
  if (k >= 0) return () => act(() => choose(classes[k]));
  const { back, skip, undo, mode } = commands;
  return { arrowleft: back, arrowright: skip, s: skip, backspace: undo, u: undo, m: mode, w: write }[event.key.toLowerCase()];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || event.altKey) return;
  const isChord = event.ctrlKey || event.metaKey;
  const isUndo = event.key.toLowerCase() === "z" && !byId("search").value;
  const command = isChord ? isUndo && commands.undo : commandFor(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat) command(); // A key that is held down must label only one row.
});
for (const [id, command] of Object.entries(commands)) byId(id).onclick = command;
byId("search").oninput = () => { highlighted = 0; showClasses(); };
byId("history").ontoggle = showHistory;
byId("save").hidden = !isMultiLabel;
byId("write").hidden = !about.can_write;
byId("finding").hidden = !isFinding;
byId("measuring").hidden = byId("mode").hidden = isFinding;
byId("name").textContent = about.name;
byId("mode").setAttribute("aria-pressed", isDoubtful);
await act(showNext);
