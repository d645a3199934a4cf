// The figures beside the item.

import { callOnce } from "./api.js";
import { byId, counted, element, numeral, paragraph, percent } from "./dom.js";

const STALE_MILLISECONDS = 700;
const IDLE_MILLISECONDS = 4000;

let timer = null;
let nAsked = 0;
let shown = "";

export async function showProgress() {
  const turn = ++nAsked;
  clearTimeout(timer);
  const progress = await callOnce("GET", "progress").catch(() => null);
  if (turn !== nAsked) return;
  if (!document.hidden) timer = setTimeout(showProgress, progress?.is_stale ? STALE_MILLISECONDS : IDLE_MILLISECONDS);
  // Drawing the same figures again would undo a selection of their text.
  if (!progress || JSON.stringify(progress) === shown) return;
  shown = JSON.stringify(progress);
  showAccuracy(progress);
  showCounts(progress);
  if (progress.search) showSearch(progress.search);
}

function showAccuracy(progress) {
  const { accuracy } = progress;
  const ends = accuracy?.low < accuracy?.high ? ` (${percent(accuracy.low)} to ${percent(accuracy.high)})` : "";
  byId("missed").replaceChildren(...progress.missed.map((line) => paragraph(line)));
  byId("accuracy").textContent = accuracy ? percent(accuracy.value) + ends : "Unchecked";
  byId("wholly").hidden = !accuracy || progress.recalls.length === 0;
  const [range, mark] = byId("interval").children;
  range.setAttribute("x", `${100 * (accuracy?.low ?? 0)}%`);
  range.setAttribute("width", `${accuracy ? 100 * (accuracy.high - accuracy.low) : 0}%`);
  for (const end of ["x1", "x2"]) mark.setAttribute(end, `${100 * (accuracy?.value ?? -1)}%`);
  byId("promise").textContent = progress.promise ?? "";
  byId("findings").replaceChildren(...progress.findings.slice(ends ? 1 : 0).map((line) => element("li", {}, line)));
  const rowOf = ([name, figure]) => element("tr", {}, element("th", { dir: "auto" }, name), element("td", {}, figure));
  for (const id of ["recalls", "questions", "shares"]) {
    byId(id).hidden = progress[id].length === 0;
    byId(id).tBodies[0].replaceChildren(...progress[id].map(rowOf));
  }
}

function showCounts({ random, picked, skipped, doubtful, own, disputed, team }) {
  const sentences = [`${random + picked} labelled: ${random} drawn, ${picked} picked.`];
  if (skipped) sentences.push(`${skipped} skipped.`);
  if (own < random + picked) sentences.push(`You labelled ${own}.`);
  byId("counts").textContent = sentences.join(" ");
  byId("n-doubtful").textContent = doubtful === null ? "" : ` (${numeral(doubtful)})`;
  byId("settle").hidden = !disputed;
  byId("settle").textContent = `Settle ${counted(disputed, "disagreement")}`;
  byId("team").hidden = team.length === 0;
  byId("team").replaceChildren(element("h2", {}, "The reviewers"), ...team.map((line) => paragraph(line)));
}

function showSearch({ found, least_recall, may_stop, lines }) {
  byId("found").textContent = `${numeral(found)} found${may_stop ? ". You may stop." : ""}`;
  byId("recall").value = least_recall;
  byId("finding").classList.toggle("done", may_stop);
  byId("standing").replaceChildren(...lines.map((line) => paragraph(line)));
}

document.addEventListener("visibilitychange", () => document.hidden || showProgress());
