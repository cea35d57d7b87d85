// Makes a part of the page look like its fresh copy while keeping its elements, and so their focus, scroll position,
// typed text and open menus. Elements with an id are matched by it, and the others by their order.

// These say what the visitor did, of which the server knows nothing.
const VISITORS = new Set(["open", "style"]);

export function morph(present, fresh) {
  const focused = document.activeElement;
  update(present, fresh);
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(present, fresh) {
  if (present.isEqualNode(fresh)) return;
  if (present.nodeType !== Node.ELEMENT_NODE) {
    present.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!VISITORS.has(name) && !fresh.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!VISITORS.has(name) && present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  updateChildren(present, fresh);
}

function updateChildren(present, fresh) {
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = new Map();
  for (const child of present.childNodes) {
    if (!spare.has(key(child))) spare.set(key(child), []);
    spare.get(key(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((wanted) => [spare.get(key(wanted))?.shift(), wanted]);
  for (const child of [...spare.values()].flat()) child.remove();

  // Moving an element closes its menu and drops its focus, so the others move around the one that has it.
  const anchor = pairs.find(([kept]) => kept?.contains(document.activeElement))?.[0];
  let previous = null;
  for (const [kept, wanted] of pairs) {
    const child = kept ?? wanted;
    const place = previous ? previous.nextSibling : present.firstChild;
    if (child !== anchor && child !== place) present.insertBefore(child, place);
    if (kept) update(kept, wanted);
    previous = child;
  }
}
