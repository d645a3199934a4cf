// Calls to the server, each of which says which tab and which reviewer it comes from.

import { byId, isolated, notify } from "./dom.js";

const RETRY_MILLISECONDS = 1000;
const NAME_KEY = `reviewer ${location.pathname}`;
const LABELLED_AS_KEY = `labelled as ${location.pathname}`;
const RESTART = "If the review has stopped, run it again and open its new link.";

// A duplicated tab inherits the id of its original, which still holds the id's lock.
// After a reload, the lock comes free in a moment.
function claim(id) {
  return new Promise((resolve) => {
    const holdForever = () => new Promise(() => resolve(id));
    const takeAnother = () => resolve(claim(crypto.randomUUID()));
    navigator.locks.request(id, { signal: AbortSignal.timeout(1000) }, holdForever).catch(takeAnother);
  });
}

const tab = await claim(sessionStorage.getItem("tab") ?? crypto.randomUUID());
sessionStorage.setItem("tab", tab);

// The name is read for each call, so that it counts without being confirmed.
export const reviewer = () => byId("reviewer").value.trim();

export const address = (path, query) => `${path}?${new URLSearchParams({ ...query, tab, reviewer: reviewer() })}`;

// Return null if no whole reply came.
async function send(method, url, body) {
  try {
    const reply = await fetch(url, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
    return { status: reply.status, content: await reply.json() };
  } catch {
    return null;
  }
}

function contentOf({ status, content }) {
  if (status >= 400) throw new Error(`That failed: ${content.error ?? `the status was ${status}`}.`);
  return content;
}

export async function callOnce(method, path, query) {
  const reply = await send(method, address(path, query));
  if (!reply) throw new Error(`The connection was lost before the reply came. ${RESTART}`);
  return contentOf(reply);
}

async function callUntilAnswered(method, url, body, doubt = "") {
  let reply = await send(method, url, body);
  if (reply) return contentOf(reply);
  // A review that has been started again refuses this link, and can't say what the last one did.
  while (!reply || reply.status === 403) {
    notify(`The connection was lost${doubt}. Trying again… ${RESTART}`);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    reply = await send(method, url, body);
  }
  notify("");
  return contentOf(reply);
}

export const get = (path, query) => callUntilAnswered("GET", address(path, query));

// The server acts on each `request` only once, so sending it again tells what happened.
export function change(method, path, what, body, query = {}) {
  const url = address(path, { ...query, request: crypto.randomUUID() });
  return callUntilAnswered(method, url, body, `, so it is not known whether ${what} was saved`);
}

export const noteLabel = () => sessionStorage.setItem(LABELLED_AS_KEY, reviewer());

// A corrected name must not become a second reviewer, who would then agree with the first.
export async function offerToMoveLabels() {
  const earlier = sessionStorage.getItem(LABELLED_AS_KEY);
  if (earlier === null || !reviewer() || earlier.toLowerCase() === reviewer().toLowerCase()) return;
  const given = earlier ? `as ${isolated(earlier)}` : "without a name";
  const question = `This tab has given labels ${given}. If they are yours, press OK to move them to ${isolated(reviewer())}.`;
  if (!confirm(question)) return sessionStorage.removeItem(LABELLED_AS_KEY);
  await change("POST", "rename", "the new name", undefined, { earlier });
  noteLabel();
}

export const about = await get("about");
export const hasQuestions = about.questions[0].name !== "";

byId("reviewer").value = sessionStorage.getItem(NAME_KEY) ?? (about.reviewer || localStorage.getItem("reviewer"));
// A name that another tab chooses later must not become this tab's at a reload.
sessionStorage.setItem(NAME_KEY, reviewer());
byId("reviewer").addEventListener("input", () => {
  sessionStorage.setItem(NAME_KEY, reviewer());
  localStorage.setItem("reviewer", reviewer());
});
addEventListener("pagehide", () => fetch(address("hold"), { method: "DELETE", keepalive: true }).catch(() => {}));
