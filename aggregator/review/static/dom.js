// Users' text only ever becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const paragraph = (text, className = "") => element("p", { className }, text);

// A right-to-left name must not reorder the sentence around it.
export const isolated = (text) => `\u2068${text}\u2069`;

export const numeral = (number) => number.toLocaleString("en");

export const counted = (count, noun, plural = `${noun}s`) => `${numeral(count)} ${count === 1 ? noun : plural}`;

// As in the summary and the report, some is never rounded to none, or most to all.
export function percent(share) {
  if (share > 1e-12 && share < 0.005) return "<1%";
  if (share >= 0.995 && share < 1 - 1e-12) return ">99%";
  return `${(100 * share).toFixed(0)}%`;
}

export function wording(label) {
  if (typeof label === "string") return isolated(label);
  if (Array.isArray(label)) return label.map(isolated).join(", ") || "none";
  return Object.entries(label).map((pair) => pair.map(isolated).join(": ")).join(", ");
}

// The message says what happened to a label. The notice says why something is not happening.
export function say(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "error" : "" });
}

export function notify(text) {
  byId("notice").textContent = text;
}

// Many systems hide their scroll bars, so a box says when it has more below.
for (const box of document.querySelectorAll(".scroller > *")) {
  const hint = element("span", { className: "more", ariaHidden: true, hidden: true }, "More below ↓");
  if (box.id === "item") hint.append(element("kbd", {}, "PgDn"));
  box.after(hint);
  const update = () => {
    hint.hidden = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  };
  for (const type of ["scroll", "load"]) box.addEventListener(type, update, true);
  new ResizeObserver(update).observe(box);
  new MutationObserver(update).observe(box, { childList: true });
}
