// The item, and what the providers and the reviewers have said of it.

import { about, address } from "./api.js";
import { byId, element, isolated, paragraph, percent, wording } from "./dom.js";
import { notePress } from "./guard.js";

const TINY_PIXELS = 128;
const LONG_TEXT = 400;
const box = byId("item");
const dialog = byId("enlarged");

function imageOf(row, position, file) {
  const image = element("img", { src: address(`rows/${row}/images/${position}`), alt: "The item's image" });
  image.onload = () => {
    image.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    image.classList.toggle("tiny", Math.max(image.naturalWidth, image.naturalHeight) < TINY_PIXELS);
  };
  const button = element("button", { title: "Enlarge the image", onclick: () => enlarge(image) }, image);
  image.onerror = () => button.replaceWith(paragraph("The item's image can't be shown.", "error"));
  const caption = element("figcaption", {}, file ? `${isolated(file)} · ` : "", "Click to enlarge");
  return element("figure", {}, button, caption);
}

function fieldOf(row, { name, text, is_json, file }, position) {
  const heading = name ? [element("h2", { dir: "auto" }, name)] : [];
  if (text === null) return [...heading, imageOf(row, position, file)];
  return [...heading, is_json ? element("pre", {}, text) : element("p", { dir: "auto" }, text)];
}

// The promise resolves when all of the item can be seen.
export function showItem({ row, fields }) {
  box.replaceChildren(...fields.flatMap((field, position) => fieldOf(row, field, position)));
  box.classList.toggle("mixed", fields.length > 1);
  box.classList.toggle("long", box.textContent.length > LONG_TEXT);
  box.scrollTop = 0;
  return Promise.allSettled([...box.querySelectorAll("img")].map((image) => image.decode()));
}

export function scrollItem(pages) {
  box.scrollBy(0, pages * box.clientHeight);
}

export function enlarge(image = box.querySelector("img")) {
  if (!image) return;
  const hint = element("span", { className: "more" }, "Click to close", element("kbd", {}, "Esc"));
  dialog.replaceChildren(element("button", {}, image.cloneNode(), hint));
  dialog.showModal();
}

// Providers that agree are named together, and the commonest answer comes first.
export function answersTo(question, { answers }) {
  const byClass = new Map();
  for (const [provider, label, share, asked] of answers) {
    if (asked !== question) continue;
    const sureness = share && share < 1 ? ` ${percent(share)}` : "";
    byClass.set(label, [...(byClass.get(label) ?? []), isolated(provider) + sureness]);
  }
  const groups = [...byClass].sort((a, b) => b[1].length - a[1].length);
  return groups.map(([label, providers]) => `${isolated(label)} (${providers.join(", ")})`).join(" · ") || "nothing";
}

export function showEvidence(card, question) {
  const lines = [];
  const add = (title, text) => lines.push(element("p", {}, element("b", {}, title), " ", text));
  const named = card.disputed.filter(Boolean).map(isolated).join(", ");
  const opinions = card.opinions.map(({ reviewer, label }) => {
    return `${isolated(reviewer || "An unnamed reviewer")} ${label === null ? "skipped it" : `gave ${wording(label)}`}`;
  });
  if (opinions.length) {
    const title = card.disputed.length ? `The reviewers disagree${named && ` on ${named}`}:` : "The reviewers:";
    add(title, opinions.join(" · "));
  }
  if (card.decided !== null) add("The job's own label:", wording(card.decided));
  if (card.answers) add("The providers say:", answersTo(question, card));
  else lines.push(paragraph(`The providers' answers are hidden ${about.find === null ? "for this row" : "in a search"}, so that they can't sway you.`, "muted"));
  byId("answers").replaceChildren(...lines);
}

dialog.onclick = (event) => {
  notePress(event); // A second tap would land on whatever lies beneath.
  if (event.detail < 2) dialog.close();
};
