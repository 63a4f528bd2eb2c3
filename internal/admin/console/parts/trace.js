// The live trace of a client's packets. It runs only when asked to, since it is audited and costs the broker work.

/** @import { Packet } from "../types.js" */
import { follow, path } from "../api.js";
import { el, patch } from "../dom.js";
import { clock, reason } from "../format.js";
import { visible } from "./body.js";
import { badge, button, card, problem } from "./layout.js";

const keptLines = 500;

/** @param {Packet} p */
const line = (p) =>
  el("div", { class: "packet", title: p.remote }, el("time", { class: "muted" }, clock(p.time)),
    badge(p.direction, p.direction === "in" ? "accent" : ""), el("code", {}, visible(p.text)));

/** @param {string} client @param {AbortSignal} signal */
export function traceCard(client, signal) {
  const [state, lines, trouble] = [el("span"), el("div", { class: "trace" }), problem()];
  const toggle = button("Start trace", () => (tracing ? tracing.abort() : run()), "small");
  /** @type {AbortController | undefined} */
  let tracing;

  /** @param {Packet[]} packets */
  function receive(packets) {
    patch(state, badge("live", "good"));
    lines.prepend(...packets.slice(-keptLines).reverse().map(line));
    while (lines.children.length > keptLines) lines.lastElementChild?.remove();
  }
  async function run() {
    tracing = new AbortController();
    const mine = AbortSignal.any([signal, tracing.signal]);
    toggle.textContent = "Stop trace";
    trouble.report();
    lines.replaceChildren();
    const error = await follow(path`clients/${client}/trace`, { signal: mine }, receive).catch((e) => e);
    tracing = undefined;
    toggle.textContent = "Start trace";
    patch(state, badge("stopped"));
    if (!mine.aborted) trouble.report(new Error(`The trace has ended. ${reason(error)}`));
  }
  return card(el("span", { class: "named" }, "Trace", state), toggle, trouble.element, lines,
    el("p", { class: "card-foot muted" }, `The last ${keptLines} packets, newest first, without bodies or passwords. The client need not be connected yet.`));
}
