// The messages that pass on a filter, newest first.

/** @import { Message } from "../types.js" */
import { Refusal, tail } from "../api.js";
import { el, patch } from "../dom.js";
import { clock, counted, reason, sum } from "../format.js";
import { watch } from "../pulse.js";
import { icon } from "./icons.js";
import { badge, button, card, checkbox, empty, input, problem } from "./layout.js";
import { maxBody, messageRow } from "./message.js";

const keptLines = 200;
const keptBytes = 64 << 20;
const linesPerSecond = 50;

/** @param {string} filter @param {AbortSignal} signal @param {(m: Message) => void} [observe] gets each message, even while the tail is paused */
export function liveTail(filter, signal, observe) {
  const [state, skipNote, trouble] = [el("span"), el("span", { class: "muted" }), problem()];
  const lines = el("div", { class: "messages tail" });
  const pause = button("Pause", () => setPaused(!paused), "small");
  const whole = input({ type: "checkbox", name: "whole", onchange: connect });
  /** The lines that show a message, oldest first. @type {Map<HTMLDetailsElement, Message>} */
  const rows = new Map();
  let [paused, live, skipped] = [false, false, 0];
  let connection = new AbortController();
  /** When the connection was lost, if it was. @type {string | undefined} */
  let lost;

  /** @param {boolean} value */
  function setPaused(value) {
    paused = value;
    pause.textContent = paused ? "Resume" : "Pause";
    patch(state, !live ? badge("offline", "danger") : paused ? badge("paused") : badge("live", "good"));
  }
  /** @param {(m: Message, row: HTMLDetailsElement) => boolean} gone */
  function removeIf(gone) {
    for (const [row, m] of rows) {
      if (!gone(m, row)) continue;
      rows.delete(row);
      row.remove();
    }
    if (!lines.hasChildNodes()) lines.append(empty("topics", "Waiting for messages", "Retained ones come first, then each as it is published."));
  }
  function begin() {
    live = true;
    setPaused(paused);
    trouble.report();
    if (lost && rows.size > 0) {
      const before = skipped > 0 ? ` Before that, ${counted(skipped, "message")} not shown.` : "";
      lines.prepend(el("p", { class: "gap muted" }, `Not connected from ${clock(lost)} to ${clock(new Date().toISOString())}: what was published meanwhile is missing.${before}`));
    }
    [lost, skipped] = [undefined, 0];
    removeIf((m) => !!m.retained); // those that still are come again
  }
  /** @param {Message[]} messages @param {number} passedOver */
  function receive(messages, passedOver) {
    if (!live) begin();
    for (const m of messages) {
      observe?.(m);
      if (paused && !m.retained) skipped++;
      else add(m);
    }
    skipped += passedOver;
    patch(skipNote, skipped > 0 && `${counted(skipped, "message")} not shown`);
  }
  /** @param {Message} m */
  function add(m) {
    lines.querySelector(".empty")?.remove();
    const row = messageRow(m, filter);
    rows.set(row, m);
    lines.prepend(row);
    const bytes = () => sum([...rows.values()].map((m) => (m.truncated ? maxBody : m.size)));
    while (lines.children.length > keptLines || rows.size > 1 && bytes() > keptBytes) {
      const oldest = lines.lastElementChild;
      if (oldest instanceof HTMLDetailsElement && rows.delete(oldest)) skipped++;
      oldest?.remove();
    }
  }
  async function connect() {
    connection.abort();
    connection = new AbortController();
    const mine = AbortSignal.any([signal, connection.signal]);
    live = false;
    const error = await tail({ filter, rate: linesPerSecond, max_body: whole.checked ? 0 : maxBody }, mine, receive).catch((e) => e);
    if (mine.aborted) return;
    lost ??= new Date().toISOString();
    live = false;
    setPaused(paused);
    lines.querySelector(".empty")?.remove();
    trouble.report(new Error(`Cannot follow this. ${reason(error)}`));
    const final = error instanceof Refusal && error.status >= 400 && error.status < 500;
    if (!final) setTimeout(() => mine.aborted || connect(), 2000);
  }

  /** @type {number | undefined} */
  let purges;
  watch(signal, (stats) => {
    if (!live) {
      purges ??= stats.topic_purges; // one that comes while it connects must still be noticed
      return;
    }
    removeIf((m, row) => !row.open && !!m.expires && Date.parse(m.expires) < Date.parse(stats.time));
    // Some topic may have been purged. Subscribing again tells which of these are still retained.
    if (stats.topic_purges !== purges && [...rows.values()].some((m) => m.retained)) connect();
    purges = stats.topic_purges;
  });
  // A message that is being read must not scroll away.
  lines.addEventListener("toggle", (event) => event.target instanceof HTMLDetailsElement && event.target.open && setPaused(true), true);
  connect();
  skipNote.title = `The tail shows at most ${linesPerSecond} messages a second, and keeps the last ${keptLines}.`;
  return card(el("span", { class: "named" }, icon("topics"), el("code", {}, filter), state),
    el("div", { class: "toolbar" }, skipNote, checkbox("Whole bodies", whole), pause), trouble.element, lines);
}
