// Tell a press that was meant from a slip. One action runs at a time, and a refusal is always shown.
// The body has `data-row` whenever any press would be accepted.

import { about } from "./api.js";
import { byId, notify, say } from "./dom.js";

// In milliseconds. Nobody reads a row and answers sooner than this.
const READING = 180;
// The same key again within this time is a double press. Enter alone is a whole multi-label answer, so it gets longer.
const DOUBLE_PRESS = about.is_multi_label ? 500 : 280;
const BOUNCE = 70;
const SAME_PLACE_PIXELS = 24;

// What an action asks of its press: whether the row must have been seen, and how long the key must have rested.
export const ANSWER = { needsSight: true, rest: DOUBLE_PRESS };
export const TICK = { needsSight: true, rest: BOUNCE };
export const UNDO = { needsSight: false, rest: DOUBLE_PRESS };
export const MOVE = { needsSight: false, rest: 0 };

let isBusy = false;
let shown = { row: null, seenAt: Infinity };
let last = null;
let timer = null;

function pressOf(event) {
  // A click without a count comes from the keyboard.
  const key = event.key ?? (event.detail ? "pointer" : "Enter");
  return { key, time: event.timeStamp, x: event.detail ? event.clientX : 0, y: event.detail ? event.clientY : 0, isDown: event.type === "keydown" };
}

function isEcho(press, rest) {
  if (!last) return false;
  const gap = press.time - last.time;
  // One finger may hit two keys.
  if (press.key !== last.key) return last.isDown && gap < Math.min(rest, BOUNCE);
  return gap < rest && Math.hypot(press.x - last.x, press.y - last.y) < SAME_PLACE_PIXELS;
}

function objection(event, { needsSight, rest }) {
  if (isBusy) return "That press was ignored, because the one before it had not finished.";
  const isDoubleClick = rest > 0 && event.detail > 1;
  if (isDoubleClick || isEcho(pressOf(event), rest)) return "That looked like a double press, so it counted only once.";
  if (needsSight && event.timeStamp < shown.seenAt) return "That press was ignored, because it came before this row could be seen.";
  return null;
}

function markReadiness() {
  clearTimeout(timer);
  delete document.body.dataset.row;
  const wait = Math.max(shown.seenAt, last ? last.time + DOUBLE_PRESS : 0) - performance.now();
  if (isBusy || wait === Infinity) return;
  if (wait < 0) document.body.dataset.row = shown.row;
  else timer = setTimeout(markReadiness, wait + 1);
}

export function notePress(event) {
  last = pressOf(event);
  markReadiness();
}

export async function run(work) {
  isBusy = true;
  notify("");
  markReadiness();
  try {
    await work();
  } catch (error) {
    say(error.message, true);
  }
  isBusy = false;
  markReadiness();
}

export function attempt(event, kind, work) {
  const reason = objection(event, kind);
  notePress(event);
  if (!reason) return run(work);
  // A notice about the connection matters more.
  if (!isBusy || !byId("notice").textContent) notify(reason);
  byId("work").animate({ borderColor: ["var(--red)", "var(--red)", "var(--rule)"] }, 600);
}

export async function awaitSight(row, loading) {
  const showing = { row, seenAt: Infinity };
  shown = showing;
  markReadiness();
  await loading;
  showing.seenAt = performance.now() + (last ? READING : 0);
  markReadiness();
}

addEventListener("keyup", () => {
  if (last) last.isDown = false;
});
