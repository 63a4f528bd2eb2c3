// The list of the messages that wait in a queue.

/** @import { Message, Queue } from "../types.js" */
import { recall, remember } from "../address.js";
import { call, path } from "../api.js";
import { el } from "../dom.js";
import { poll } from "../poll.js";
import { icon } from "./icons.js";
import { badge, card, empty, input, problem } from "./layout.js";
import { maxBody, messageRow } from "./message.js";
import { pager } from "./table.js";

/** @param {string} name @param {AbortSignal} signal */
export function browser(name, signal) {
  const route = path`queues/${name}/messages`;
  let selector = recall("selector");
  const box = input({ type: "search", value: selector, class: "mono", "aria-label": "Selector", placeholder: "Selector, such as region = 'eu'" });
  const [list, nothing, trouble] = [el("div", { class: "messages" }), el("div"), problem()];
  // The list is read again only when the queue's counters are no longer those that it was read at.
  let [counters, readAt] = ["", ""];
  const pages = pager(() => {
    readAt = "";
    list.replaceChildren();
    nothing.replaceChildren();
    refresh();
  });

  const refresh = poll(signal, 500, async (signal) => {
    const now = counters;
    if (now === readAt) return;
    /** @type {{messages: Message[], next: string}} */
    const page = await call("GET", route, { signal, query: { selector, after: pages.after(), limit: 20, max_body: maxBody } });
    readAt = now;
    showRows(list, page.messages, (m) => messageRow(m, name, () => whole(m.id)));
    nothing.replaceChildren(page.messages.length > 0 ? "" : empty("queues", selector ? "No message matches" : "No message waits", "Browsing shows ready and delayed messages, and takes none."));
    pages.show(page.messages.length, page);
  }, trouble.report);

  /** @param {string} id */
  async function whole(id) {
    /** @type {{messages: Message[]}} */
    const page = await call("GET", route, { signal, query: { id } });
    return page.messages.at(0);
  }
  function applySelector() {
    if (selector === box.value.trim()) return selector;
    selector = box.value.trim();
    remember("selector", selector);
    pages.rewind();
    return selector;
  }
  box.addEventListener("change", applySelector);
  box.addEventListener("input", () => box.value === "" && applySelector());
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    applySelector();
  }
  const bar = el("form", { class: "toolbar", onsubmit }, el("div", { class: "search" }, icon("search"), box), el("button", { class: "button" }, "Browse"));
  return {
    element: card("Messages", bar, trouble.element, list, nothing, pages.element),
    rewind: pages.rewind,
    /** Returns the selector that the box shows, which from then on is the list's too. */
    selector: applySelector,
    /** @param {Queue} q */
    follow(q) {
      const first = counters === "";
      counters = [q.enqueued, q.ready, q.delayed, q.unacked, q.acked, q.purged, q.dead, q.dropped, q.oldest].join();
      if (first) refresh();
    },
  };
}

/**
 * Makes list show these messages, and leaves the rows that stay as they are. A message
 * that has gone while somebody reads it is marked, and goes when it is closed.
 * @param {HTMLElement} list @param {Message[]} messages in order of id @param {(m: Message) => HTMLDetailsElement} rowOf
 */
function showRows(list, messages, rowOf) {
  const missing = new Map(messages.map((m) => [`${m.id} ${m.attempts}`, m]));
  for (const row of [...list.querySelectorAll("details")]) {
    if (row.classList.contains("gone") || missing.delete(`${row.dataset.id} ${row.dataset.attempts}`)) continue;
    if (!row.open) {
      row.remove();
      continue;
    }
    row.classList.add("gone");
    row.querySelector("time")?.after(badge("no longer waiting", "danger"));
    row.addEventListener("toggle", () => row.remove());
  }
  for (const m of missing.values()) {
    const row = rowOf(m);
    Object.assign(row.dataset, { id: m.id, attempts: m.attempts });
    list.insertBefore(row, [...list.querySelectorAll("details")].find((other) => BigInt(other.dataset.id ?? 0) > BigInt(m.id)) ?? null);
  }
}
