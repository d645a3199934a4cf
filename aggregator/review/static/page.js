// The course of a review: which row is shown, and what each command does to it.

import { about, callOnce, change, get, hasQuestions, noteLabel, offerToMoveLabels, reviewer } from "./api.js";
import { byId, counted, isolated, notify, numeral, paragraph, say, wording } from "./dom.js";
import { Draft } from "./draft.js";
import { ANSWER, MOVE, TICK, UNDO, attempt, awaitSight, notePress, run } from "./guard.js";
import { answersTo, enlarge, showEvidence, showItem } from "./item.js";
import { isInBox, setMinus, setUpKeys, showKeyHints } from "./keyboard.js";
import { disagreements, markCurrent, ownLabels, setUpLists, showChange } from "./lists.js";
import * as picker from "./picker.js";
import { showProgress } from "./progress.js";

// Presses of Undo that follow each other this closely stay within one row's ticks, answers or search.
const ERASING_MILLISECONDS = 1000;
const isFinding = about.find !== null;
const KINDS = {
  drawn: "drawn at random",
  doubtful: "picked for review",
  search: `picked in the search for ${isolated(about.find)}`,
  second: "for a second opinion",
  lookup: "looked up",
};

let card = null;
let draft = null;
let walk = null; // The list that is being worked through, and the place in it. Null in the queue.
let isDoubtful = !isFinding && location.hash === "#doubtful";
let erasedAt = -Infinity;

const lacksName = () => about.needs_name && !reviewer();

// Whatever has been typed belongs to this action, and must not be left over for the next.
function act(event, kind, work) {
  return attempt(event, kind, () => {
    setMinus(false);
    picker.clearSearch();
    return work();
  });
}

// Showing a row

function placeOf({ number, kind, label, is_done, disputed }) {
  const parts = [`Row ${numeral(number)}`, KINDS[kind]];
  if (disputed.length) parts.push("unsettled");
  else if (label !== null) parts.push(`labelled ${wording(label)}`);
  else if (is_done) parts.push("skipped");
  const { title, entries, hasMore } = walk?.list ?? {};
  if (title) parts.push(`${title}, ${walk.place + 1} of ${entries.length}${hasMore ? " or more" : ""}`);
  return parts.join(" · ");
}

function show(next, emptiness = "") {
  card = next;
  draft = card && new Draft(card);
  const isAside = walk !== null || card?.kind === "lookup";
  byId("queue").hidden = !isAside;
  byId("work").classList.toggle("aside", isAside);
  byId("work").classList.toggle("empty", !card);
  byId("place").textContent = card ? placeOf(card) : "";
  markCurrent(card?.row);
  showProgress();
  if (card) {
    awaitSight(card.row, showItem(card));
    return ask();
  }
  awaitSight("none");
  byId("item").replaceChildren(paragraph(emptiness));
  byId("answers").replaceChildren();
  byId("skip").firstChild.textContent = "Look again";
}

function ask() {
  const { question, turn } = draft;
  const instruction = question.instruction === about.instruction ? null : question.instruction;
  const title = `Question ${turn + 1} of ${about.questions.length}: ${question.name}`;
  const prompts = [hasQuestions && title, instruction, about.is_multi_label && "Tick every class that holds, or none."];
  byId("question").textContent = prompts.filter(Boolean).join(hasQuestions ? " · " : " ");
  showEvidence(card, question.name);
  const isChosen = (name) => draft?.ticks.has(name) || draft?.chosen === name;
  picker.showClasses({ question, likely: draft.likely, isChosen, choose });
  showDraft();
  showKeyHints();
  focusWork();
}

function showDraft() {
  const { label } = draft;
  const hasParts = about.is_multi_label || hasQuestions;
  byId("draft").textContent = hasParts && label ? `${hasQuestions ? "So far" : "Ticked"}: ${wording(label)}` : "";
  byId("save").hidden = !canSave();
  byId("save").firstChild.textContent = hasQuestions ? "Keep" : "Save";
  byId("skip").firstChild.textContent = draft.isLookup ? "Next" : isRevisiting() ? "Later" : "Skip";
  picker.showChosen();
}

// No button keeps the focus, where Enter would press it for the next row.
function focusWork() {
  // The rest of a name or a filter must not turn into labels.
  if (isInBox(document.activeElement)) return;
  // A phone's keyboard would cover the item.
  const isTyped = card && !picker.keys && matchMedia("(hover: hover)").matches;
  byId(isTyped ? "search" : "item").focus({ preventScroll: true });
}

function leaveBox() {
  document.activeElement.blur();
  focusWork();
}

// The press is noted, since a second Enter would now save the row.
function returnToWork(event) {
  notePress(event);
  leaveBox();
}

// Moving between rows

async function showNext() {
  if (lacksName()) {
    walk = null;
    show(null, "Type your name in the box above, and press Enter. Some rows go to two reviewers, so each label needs a name.");
    return byId("reviewer").focus();
  }
  const next = await get("next", { doubtful: isDoubtful });
  const held = next ? 0 : (await get("progress")).held;
  const done = isDoubtful ? "No more rows need review." : "Every row has been reviewed.";
  walk = null;
  show(next, held ? `Other reviewers have the last ${counted(held, "row")}.` : done);
}

async function visit(list, place) {
  const { row } = list.entries[place];
  const next = await get(`rows/${row}`, { lookup: list.isLookup });
  walk = { list, place };
  show(next);
}

// A list of look-ups is worked through from its top. After that, the queue goes on.
async function moveOn() {
  if (!walk?.list.isLookup) return showNext();
  const { list, place } = walk;
  if (place + 1 === list.entries.length && list.hasMore) await list.extend();
  if (place + 1 < list.entries.length) return visit(list, place + 1);
  // Whoever is pressing on through a list does not expect the queue, so the next press must not label a row of it.
  walk = { list, place: list.entries.length };
  show(null, "There are no more rows to look at here. Press → to go back to the queue.");
  byId("skip").firstChild.textContent = "Go on";
}

async function goBack() {
  if (draft?.turn) {
    draft.turn -= 1;
    draft.isTouched = true;
    return ask();
  }
  const list = walk?.list ?? (await ownLabels());
  // One's own labels are listed from the latest.
  const place = list.isLookup ? walk.place - 1 : list.entries.findIndex(({ row }) => row === card?.row) + 1;
  if (!list.entries[place]) return notify("There is no earlier row.");
  say("");
  await visit(list, place);
}

function goForward() {
  say("");
  if (!card) return showNext();
  return walk && !walk.list.isLookup && walk.place > 0 ? visit(walk.list, walk.place - 1) : moveOn();
}

function lookAt(event, work) {
  return act(event, MOVE, async () => {
    await work();
    say("");
    leaveBox();
    byId("work").scrollIntoView({ block: "nearest" });
  });
}

// Giving and taking back labels

const actionOf = (label, { number }) => `${label === null ? "the skip" : wording(label)} for row ${numeral(number)}`;
const canSave = () => about.is_multi_label || (hasQuestions && draft.chosen !== undefined);
const isRevisiting = () => card.is_done && !draft.isLookup && !(hasQuestions && draft.isTouched);

function choose(event, name) {
  if (!card) return;
  if (!about.is_multi_label) return act(event, ANSWER, () => answer(name));
  return act(event, TICK, () => {
    draft.tick(name);
    // Someone who goes through the classes with Tab keeps their place.
    if (event.detail || !byId("classes").contains(document.activeElement)) focusWork();
    showDraft();
  });
}

function answer(name) {
  if (draft.answer(name)) return ask();
  return draft.isLookup && draft.label === null ? goForward() : give(draft.label);
}

async function give(label) {
  const { row, number, kind, version, answers } = card;
  const reply = await change("PUT", `rows/${row}`, actionOf(label, card), { label, kind, version });
  showChange(reply.card);
  if (!reply.is_stored) {
    show(reply.card);
    return say("Someone changed this row's label meanwhile, so yours was not saved. Choose again, or press → to move on.", true);
  }
  noteLabel();
  const revealed = answers === null && reply.card.answers && !hasQuestions ? ` The providers said: ${answersTo("", reply.card)}` : "";
  say(`Row ${numeral(number)} was ${label === null ? "skipped" : `saved as ${wording(label)}`}.${revealed}`);
  await moveOn().catch((error) => {
    show(reply.card);
    notify(`The next row can't be shown. ${error.message}`);
  });
}

function skip(event) {
  if (!card || isRevisiting() || (draft.isLookup && !hasQuestions)) return act(event, MOVE, goForward);
  return act(event, ANSWER, () => (about.is_multi_label ? give(null) : answer(null)));
}

function save(event) {
  if (!card || !canSave()) return;
  if (hasQuestions) return act(event, ANSWER, () => answer(draft.chosen));
  return act(event, draft.isTouched ? TICK : ANSWER, () => give(draft.label));
}

function noteErasing(event) {
  const wasErasing = event.timeStamp - erasedAt < ERASING_MILLISECONDS;
  erasedAt = event.timeStamp;
  return wasErasing;
}

function undo(event) {
  if (draft?.canTakeBack) {
    noteErasing(event);
    return act(event, MOVE, () => {
      draft.takeBack();
      ask();
    });
  }
  if (event.timeStamp - erasedAt < ERASING_MILLISECONDS) {
    noteErasing(event);
    return notify("This row has nothing more to take back. To undo the last saved label, wait a second and undo again.");
  }
  return act(event, UNDO, async () => {
    const undone = await travel("undo");
    if (!undone) return;
    show(undone.card);
    say(`Undone: ${undone.what}.`);
    if (card.label !== null || card.disputed.length) return;
    draft.reopen(undone.label);
    ask();
  });
}

async function redo() {
  const redone = await travel("redo");
  if (!redone) return;
  say(`Redone: ${redone.what}.`);
  await moveOn();
}

// Undo or redo on the server. The walk through a list goes on only if the row is in it.
async function travel(direction) {
  const reply = await change("POST", direction, `the ${direction}`);
  if (!reply) return notify(`There is nothing to ${direction}.`);
  const place = walk?.list.isLookup ? walk.list.entries.findIndex(({ row }) => row === reply.card.row) : -1;
  walk = place < 0 ? null : { list: walk.list, place };
  showChange(reply.card);
  return { ...reply, what: actionOf(reply.label, reply.card) };
}

// The other commands

async function switchMode() {
  isDoubtful = !isDoubtful;
  history.replaceState(null, "", isDoubtful ? "#doubtful" : "#");
  byId("mode").setAttribute("aria-pressed", isDoubtful);
  say(isDoubtful ? "The least sure rows come first. Their labels teach, but don't measure." : "");
  await showNext();
}

async function write(event) {
  if (byId("write").disabled || !about.can_write) return;
  byId("write").disabled = true;
  returnToWork(event);
  say("Writing the output…");
  await callOnce("POST", "output").then(say, (error) => say(error.message, true));
  byId("write").disabled = false;
}

async function settle() {
  const list = await disagreements();
  if (list.entries.length) await visit(list, 0);
}

const buttons = {
  back: (event) => act(event, MOVE, goBack),
  skip,
  save,
  undo,
  redo: (event) => act(event, UNDO, redo),
  queue: (event) => !byId("queue").hidden && lookAt(event, showNext),
  settle: (event) => lookAt(event, settle),
  mode: (event) => !isFinding && act(event, UNDO, switchMode),
  write,
  describe(event) {
    if (card) picker.toggleDescriptions();
    returnToWork(event);
  },
};
for (const [id, command] of Object.entries(buttons)) byId(id).onclick = command;

setUpKeys({
  ...buttons,
  chooseAt: (event, place) => choose(event, draft?.question.classes[place]),
  chooseHighlighted(event) {
    if (picker.highlighted() === undefined) notify("No class is highlighted. Change the search, or press ↓.");
    else choose(event, picker.highlighted());
  },
  untick: (event) => !noteErasing(event) && draft?.ticks.size && undo(event),
  enlarge: () => enlarge(),
  look() {
    byId("look").firstElementChild.click();
    if (byId("look").open) byId("filters").elements.words.focus();
  },
  noteErasing,
  leaveBox,
});
setUpLists((event, list, place) => lookAt(event, () => visit(list, place)));

byId("go").onsubmit = (event) => {
  event.preventDefault();
  lookAt(event, async () => {
    const next = await get(`numbers/${encodeURIComponent(byId("go").elements.number.value.replace(/[\s,]/g, ""))}`);
    walk = { list: { entries: [next], isLookup: true }, place: 0 };
    show(next);
  });
};
byId("reviewer").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229) return;
  event.stopPropagation();
  returnToWork(event);
};
byId("reviewer").onchange = async (event) => {
  await offerToMoveLabels().catch((error) => say(error.message, true));
  return card ? showProgress() : act(event, MOVE, showNext);
};

byId("name").textContent = about.name;
document.title = `Review ${about.name}`;
byId("instruction").textContent = about.instruction ?? "";
byId("write").hidden = !about.can_write;
byId("finding").hidden = !isFinding;
byId("measuring").hidden = byId("mode").hidden = isFinding;
byId("mode").setAttribute("aria-pressed", isDoubtful);
await run(showNext);
