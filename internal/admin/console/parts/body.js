// A message's body, as indented JSON, as text or in hex. Whatever it holds is shown as text.

/** @import { Message } from "../types.js" */
import { el, patch } from "../dom.js";
import { size } from "../format.js";
import { button } from "./layout.js";

// A browser is slow to lay out more than this at once.
const pageCharacters = 256 << 10;
const hexPageBytes = 32 << 10;

/** Indenting grows with the square of the depth, so it stops here. */
const deepestIndent = 32;

/** Writes out the characters that would be invisible, or would reorder the text around them. @param {string} text */
export const visible = (text) =>
  text.replace(/(?![\t\n\r])[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {Uint8Array} bytes */
export const hex = (bytes) => Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(" ");

/** @param {Message} m */
export const bytesOf = (m) =>
  (m.body === undefined ? Uint8Array.from(atob(m.body_base64 ?? ""), (c) => c.charCodeAt(0)) : new TextEncoder().encode(m.body));

/** @param {Uint8Array} bytes @param {number} from @param {number} to */
function dump(bytes, from, to) {
  let text = "";
  for (let at = from; at < Math.min(to, bytes.length); at += 16) {
    const line = bytes.subarray(at, at + 16);
    text += `${at.toString(16).padStart(8, "0")}  ${hex(line).padEnd(47)}  ${String.fromCharCode(...line).replace(/[^ -~]/g, ".")}\n`;
  }
  return text;
}

/** @param {string} text */
function isJSON(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}

/** Changes only the spaces. Parsing and writing it again would round large numbers, and drop repeated keys. @param {string} json */
function indent(json) {
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, deepestIndent));
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|\s+/g, (token) => {
    switch (token) {
      case "{": case "[": depth++; return token + line();
      case "}": case "]": depth--; return line() + token;
      case ",": return "," + line();
      case ":": return ": ";
      default: return token.startsWith('"') ? token : token.replace(/\s/g, "");
    }
  });
}

/** @param {Message} m @param {Uint8Array<ArrayBuffer>} bytes */
function download(m, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  el("a", { href, download: `message-${m.id}.${m.body === undefined ? "bin" : isJSON(m.body) ? "json" : "txt"}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {Message} m */
export function bodyView(m) {
  const bytes = bytesOf(m);
  const pre = el("pre", { tabindex: 0, role: "group", "aria-label": "Body" });
  const [tabs, more] = [el("div", { class: "actions" }), el("div")];

  /** @param {string} name @param {number} length @param {number} step @param {(from: number, to: number) => string} piece */
  function page(name, length, step, piece, from = 0) {
    if (from === 0) pre.replaceChildren();
    pre.className = name.toLowerCase();
    pre.append(piece(from, from + step));
    for (const tab of tabs.children) tab.ariaPressed = String(tab.textContent === name);
    patch(more);
    if (from + step < length) more.append(button("Show more", () => page(name, length, step, piece, from + step), "small"));
  }
  /** @param {string} name @param {string} text */
  const showText = (name, text) => page(name, text.length, pageCharacters, (from, to) => visible(text.slice(from, to)));
  const text = m.body;
  const buttons = [
    text !== undefined && isJSON(text) && button("JSON", () => showText("JSON", indent(text)), "small"),
    button("Text", () => showText("Text", text ?? new TextDecoder().decode(bytes)), "small"),
    button("Hex", () => page("Hex", bytes.length, hexPageBytes, (from, to) => dump(bytes, from, to)), "small"),
  ].filter((b) => !!b);
  tabs.append(...buttons);
  buttons.at(text === undefined ? -1 : 0)?.click();

  const aside = m.truncated
    ? el("span", { class: "muted" }, `This is the first ${size(bytes.length)} of ${size(m.size)}.`)
    : button("Download", () => download(m, bytes), "small");
  return el("div", { class: "message-body" }, el("div", { class: "message-tools" }, tabs, aside), pre, more);
}
