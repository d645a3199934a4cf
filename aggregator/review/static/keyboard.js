// Which command a key stands for.

import { about } from "./api.js";
import { keysOf } from "./classes.js";
import { byId } from "./dom.js";
import { scrollItem } from "./item.js";
import * as picker from "./picker.js";

const LETTERS = { s: "skip", u: "undo", m: "mode", w: "write", l: "look", z: "enlarge" };
// A letter that gives a class in any question is never a command.
const CLASS_KEYS = new Set(about.questions.flatMap(({ classes }) => keysOf(classes) ?? []));
const search = byId("search");

let commands;
let hasTabbed = false;

export const isInBox = (target) => target !== search && target.matches("input, select");

export function showKeyHints() {
  for (const hint of document.querySelectorAll("kbd[data-letter]")) {
    hint.hidden = !picker.keys || CLASS_KEYS.has(hint.textContent.toLowerCase());
  }
  byId("undo").lastChild.textContent = picker.keys ? "⌫" : "Ctrl Z";
}

export function setMinus(isPressed) {
  byId("minus").hidden = !isPressed;
}

// On a layout without Latin letters or plain digits, a key counts by its place.
function keyOf({ key, code, shiftKey }) {
  const typed = key.toLowerCase();
  if (CLASS_KEYS.has(typed) || typed === "-") return typed;
  if (/^Digit\d$/.test(code) && !shiftKey) return code.at(-1);
  return /^Key.$/.test(code) && /^[^\0-\x7f]$/.test(key) ? code.at(-1).toLowerCase() : typed;
}

function chordFor(event, key) {
  if (search.value) return null; // The text has its own undo.
  return { z: event.shiftKey ? commands.redo : commands.undo, y: commands.redo }[key];
}

function classKeyFor(key) {
  const hasMinus = !byId("minus").hidden;
  if (key === "-" && picker.keys.some((each) => /^-\d$/.test(each))) return () => setMinus(true);
  if (hasMinus && ["escape", "backspace"].includes(key)) return () => setMinus(false);
  const wanted = hasMinus && /^\d$/.test(key) ? `-${key}` : key;
  const place = picker.keys.indexOf(wanted);
  return place < 0 ? null : (event) => commands.chooseAt(event, place);
}

function searchKeyFor(key) {
  if (key === "arrowdown" || key === "arrowup") return () => picker.moveHighlight(key === "arrowdown" ? 1 : -1);
  if (key === "enter" && (search.value || picker.highlighted() !== undefined)) return commands.chooseHighlighted;
  if (key === "escape" && search.value) return picker.clearSearch;
  return null;
}

function commandFor(event) {
  const key = keyOf(event);
  if (event.ctrlKey || event.metaKey) return chordFor(event, key);
  // Shift with an arrow selects text.
  if (event.shiftKey && key.length > 1) return null;
  const isSearching = document.activeElement === search;
  const own = isSearching ? searchKeyFor(key) : picker.keys && classKeyFor(key);
  if (own) return own;
  if (key === "?" || key === "f1") return commands.describe;
  if (key === "pagedown" || key === "pageup") return () => scrollItem(key === "pagedown" ? 0.85 : -0.85);
  if (isSearching && (search.value || key.length === 1)) return null;
  if (key === "enter") return event.target.closest("button, summary") ? null : commands.save;
  // One Backspace too many for the text must not undo a label.
  if (key === "backspace") return isSearching ? commands.untick : commands.undo;
  const name = { arrowleft: "back", arrowright: "skip", escape: "queue" }[key] ?? (!CLASS_KEYS.has(key) && LETTERS[key]);
  return commands[name];
}

function onKey(event) {
  // Safari ends a composition before the Enter that confirms it.
  if (event.isComposing || event.keyCode === 229 || event.altKey || !event.key) return;
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.key === "Tab") hasTabbed = true;
  if (byId("enlarged").open) return keyOf(event) === "z" && !event.repeat && byId("enlarged").close();
  if (isInBox(event.target)) return event.key === "Escape" && commands.leaveBox();
  // Someone who clicks the item and then types a class does not mean its letters as commands.
  const isText = /^(\S|Backspace)$/.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (isText && !hasTabbed && !picker.keys) search.focus();
  const command = commandFor(event);
  if (event.key === "Backspace" && search.value) commands.noteErasing(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || /^(Arrow|Page)(Up|Down)$/.test(event.key)) command(event);
}

export function setUpKeys(given) {
  commands = given;
  document.addEventListener("keydown", onKey);
  document.addEventListener("pointerdown", () => (hasTabbed = false));
}
