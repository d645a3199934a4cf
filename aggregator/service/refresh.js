// Bring the live page up to date in place, so that the reader keeps what is open, focused,
// selected and scrolled to.
const seconds = Number(document.currentScript.dataset.seconds);
const PATIENCE_SECONDS = 60;
const READERS_OWN = new Set(["open", "checked"]);
let isHeld = false;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

// Text is known by the element after it, so that a new section shifts no other's neighbours.
function keyOf(node) {
  if (!node) return "";
  if (node.nodeType !== Node.ELEMENT_NODE) return `#text ${keyOf(node.nextElementSibling)}`;
  return `${node.nodeName} ${node.id} ${node.matches("details") ? node.className : ""}`;
}

// Pair fresh children with shown ones: first the unchanged blocks of text, then the rest in order.
function pairUp(shown, fresh) {
  const pairs = new Map();
  const spare = new Map([...shown.childNodes].map((node) => [node, keyOf(node)]));
  const pair = (node, fits) => {
    for (const [other, key] of spare) {
      if (!fits(other, key)) continue;
      pairs.set(node, other);
      spare.delete(other);
      return;
    }
  };
  for (const node of fresh.children) {
    if (node.matches("p, li, tr")) pair(node, (other) => other.isEqualNode(node));
  }
  for (const node of fresh.childNodes) {
    const wanted = keyOf(node);
    if (!pairs.has(node)) pair(node, (_, key) => key === wanted);
  }
  return [pairs, [...spare.keys()]];
}

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (isSelected(shown)) isHeld = true;
    else shown.data = fresh.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!READERS_OWN.has(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    const differs = shown.getAttribute(name) !== value;
    if (differs && !READERS_OWN.has(name)) shown.setAttribute(name, value);
  }
  const [pairs, gone] = pairUp(shown, fresh);
  for (const node of gone) {
    if (isSelected(node)) isHeld = true;
    else node.remove();
  }
  let next = shown.firstChild;
  for (const node of [...fresh.childNodes]) {
    const own = pairs.get(node);
    if (own) update(own, node);
    // A node that is moved loses its focus and selection, so the others move around it.
    const stays = own && (own === next || own.contains(document.activeElement) || isSelected(own));
    if (stays) next = own.nextSibling;
    else shown.insertBefore(own ?? node, next);
  }
}

function warn(textContent) {
  Object.assign(document.getElementById("stale"), { textContent, hidden: false });
}

async function fetchPage() {
  // The page's own address may hold a password, which `fetch` refuses.
  const address = location.origin + location.pathname;
  const reply = await fetch(address, { signal: AbortSignal.timeout(1000 * PATIENCE_SECONDS) });
  return reply.ok ? new DOMParser().parseFromString(await reply.text(), "text/html") : null;
}

async function refresh() {
  const page = await fetchPage().catch(() => null);
  setTimeout(refresh, 1000 * seconds);
  if (!page) return warn("The service does not answer, so this page is out of date.");
  isHeld = false;
  update(document.querySelector("main"), page.querySelector("main"));
  if (isHeld) warn("The selected text is out of date. It is updated once you let go of it.");
}

setTimeout(refresh, 1000 * seconds);
