// Joins the page to a VM's serial port. What the guest sends is only ever text.

import { Screen } from "./screen.js";

const [view, keys] = ["screen", "keys"].map((id) => document.getElementById(id));
const box = view.parentElement;
const socket = new WebSocket(`wss://${location.host}${location.pathname}`, "plain.kubevirt.io");
const [decoder, encoder] = [new TextDecoder(), new TextEncoder()];
const LARGEST_MESSAGE = 16384;
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D" };
const NAMED = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b",
  Home: "\x1b[1~", Delete: "\x1b[3~", End: "\x1b[4~", PageUp: "\x1b[5~", PageDown: "\x1b[6~",
};

function send(text) {
  const bytes = encoder.encode(text);
  for (let at = 0; at < bytes.length && socket.readyState === WebSocket.OPEN; at += LARGEST_MESSAGE) {
    socket.send(bytes.subarray(at, at + LARGEST_MESSAGE));
  }
}

const screen = new Screen(send);
let drawing = 0;

function draw() {
  const follows = view.scrollTop + view.clientHeight >= view.scrollHeight - 4;
  const inverted = (text) => Object.assign(document.createElement("mark"), { textContent: text });
  view.replaceChildren(...screen.pieces().map(([text, inverse]) => (inverse ? inverted(text) : text)));
  if (follows) view.scrollTop = view.scrollHeight;
  drawing = 0;
}

socket.binaryType = "arraybuffer";
socket.onopen = () => (box.dataset.state = "open");
socket.onclose = () => {
  box.dataset.state = "closed";
  document.getElementById("console-closed").hidden = false;
};
socket.onmessage = ({ data }) => {
  screen.write(decoder.decode(data, { stream: true }));
  drawing ||= requestAnimationFrame(draw);
};

function bytesOf({ key, ctrlKey, shiftKey, altKey, metaKey }) {
  if (metaKey || (shiftKey && (ctrlKey || key === "Tab"))) return "";
  // Ctrl-V pastes, and AltGr arrives as Ctrl and Alt.
  if (ctrlKey && !altKey && /^[a-uw-z[\\\]]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (key in ARROWS) return `\x1b${screen.applicationKeys ? "O" : "["}${ARROWS[key]}`;
  return NAMED[key] ?? "";
}

keys.addEventListener("keydown", (event) => {
  const bytes = !event.isComposing && bytesOf(event);
  if (!bytes) return;
  event.preventDefault();
  send(bytes);
});

for (const name of ["input", "compositionend"]) {
  keys.addEventListener(name, ({ isComposing }) => {
    if (isComposing) return;
    send(keys.value.replaceAll("\n", "\r"));
    keys.value = "";
    view.scrollTop = view.scrollHeight;
  });
}

view.addEventListener("click", () => getSelection().isCollapsed && keys.focus());
draw();
