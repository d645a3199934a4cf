// The classes of the question that is being asked, and their search box.

import { descriptionOf, keysOf, search } from "./classes.js";
import { byId, counted, element } from "./dom.js";

const FEW_CLASSES = 6;
const box = byId("classes");
const input = byId("search");

export let keys = null;
let question, likely, isChosen, choose;
let names = [];
let place = -1; // Of the highlighted class.
let wantsDescriptions = null; // Until the user says, it depends on the room.

export const highlighted = () => names[place];

// The search box keeps its text, since what was typed while a row loaded is the start of a search.
export function showClasses(given) {
  ({ question, likely, isChosen, choose } = given);
  keys = keysOf(question.classes);
  byId("searching").hidden = keys !== null;
  byId("describe").hidden = Object.keys(question.descriptions).length === 0;
  box.classList.toggle("many", question.classes.length > 12 && question.classes.some((name) => name.length > 4));
  filter();
}

export function clearSearch() {
  if (!input.value && place < 0) return;
  input.value = "";
  filter();
}

export function showChosen() {
  names.forEach((name, k) => box.children[k].setAttribute("aria-pressed", isChosen(name)));
}

export function moveHighlight(step) {
  if (names.length) highlight((Math.max(place, step < 0 ? 0 : -1) + step + names.length) % names.length);
}

export function toggleDescriptions() {
  wantsDescriptions = !showsDescriptions();
  showButtons();
  highlight(place);
}

function showsDescriptions() {
  return wantsDescriptions ?? (question.classes.length <= FEW_CLASSES && matchMedia("(min-width: 761px)").matches);
}

function filter() {
  const isTyping = input.value.trim() !== "";
  const all = keys ? question.classes : [...new Set([...likely, ...question.classes])];
  const found = isTyping ? search(input.value, question) : { names: all, isClear: false };
  // The box keeps its height while it has fewer classes, so that the search box stays where it is.
  box.style.height = isTyping ? `${box.offsetHeight}px` : "";
  names = found.names;
  showButtons();
  box.scrollTop = 0;
  highlight(found.isClear ? 0 : -1);
}

function showButtons() {
  const isDescribed = showsDescriptions() && !byId("describe").hidden;
  byId("describe").setAttribute("aria-pressed", isDescribed);
  box.classList.toggle("described", isDescribed);
  box.replaceChildren(...names.map((name, k) => {
    const description = descriptionOf(name, question);
    const button = element("button", { title: description, onclick: (event) => choose(event, name) });
    button.classList.toggle("likely", likely.includes(name));
    if (keys) button.append(element("kbd", {}, keys[k]), " ");
    // A long name breaks best between its words.
    button.append(element("bdi", {}, ...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")])));
    if (isDescribed && description) button.append(element("small", { dir: "auto" }, description));
    return button;
  }));
  showChosen();
}

function highlight(next) {
  place = next;
  [...box.children].forEach((button, k) => button.classList.toggle("highlighted", k === place));
  box.children[place]?.scrollIntoView({ block: "nearest" });
  const count = input.value ? counted(names.length, "match", "matches") : counted(names.length, "class", "classes");
  byId("match").textContent = place < 0 ? count : `${place + 1} of ${names.length}: ${names[place]}`;
}

input.oninput = filter;
