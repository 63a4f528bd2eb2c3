// Dead letters, by where they came from and why they died.

/** @import { DeadGroup, Queue, QueueDetail, Visit } from "../types.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { age, count, counted } from "../format.js";
import { badge, button, empty, heading, lacking, problem } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { transfer } from "../parts/transfer.js";
import { poll } from "../poll.js";

/** @type {Record<string, string>} */
const meanings = {
  expired: "Its time to live ran out",
  overflow: "The queue was full",
  rejected: "A consumer refused it",
  max_deliveries: "It failed too often",
  no_consumers: "Nobody was subscribed",
  undeliverable: "The receiver cannot take it",
  denied: "Its sender may not publish there",
};

/** @param {Visit} visit */
export function deadView({ root, name, me, signal }) {
  const [list, locked, trouble] = [el("div"), el("div"), problem()];
  const tabs = el("nav", { class: "tabs", "aria-label": "Dead stores" });
  /** @type {DeadGroup[]} */
  let groups = [];
  let seen = "";
  const all = button("Redrive all", () => transfer("redrive", name, {}, refresh));
  const head = el("div", { class: "card-head", hidden: true }, tabs, all);
  root.append(
    heading("Dead letters", "Messages that could not be delivered, by origin and reason."), trouble.element, locked,
    el("section", { class: "card" }, head, list));

  const refresh = poll(signal, 2000, async (signal) => {
    /** @type {{queues: Queue[]}} */
    const { queues } = await call("GET", "dead-stores", { signal });
    name ||= (queues.find((q) => q.ready > 0) ?? queues[0])?.name ?? "";
    if (!name || name === "dead" && !queues.some((q) => q.name === name)) return patch(list, me.admin ? nothing() : nothingVisible());
    head.hidden = false;
    patch(tabs, ...queues.map((q) => el("a", { "data-key": q.name, href: path`#/dead/${q.name}`, "aria-current": q.name === name && "page" }, q.name, badge(count(q.ready)))));

    /** @type {QueueDetail} */
    const store = await call("GET", path`queues/${name}`, { signal });
    const mayRedrive = store.allowed.includes("redrive");
    // Grouping reads every letter, so it is done again only when the store has changed.
    const state = `${store.enqueued} ${store.ready} ${store.oldest} ${store.allowed}`;
    if (state !== seen) {
      /** @type {{groups: DeadGroup[], partial: boolean}} */
      const answer = await call("GET", path`queues/${name}/dead-letters`, { signal });
      [groups, seen] = [answer.groups, state];
      patch(locked, lacking(store.allowed, ["redrive"]),
        answer.partial && el("p", { class: "muted" }, `These groups count only the oldest of ${counted(store.ready, "letter")}.`));
    }
    all.disabled = !mayRedrive || groups.length === 0;
    patch(list, groups.length > 0 ? groupTable(mayRedrive) : nothing());
  }, trouble.report);

  /** @param {boolean} mayRedrive */
  function groupTable(mayRedrive) {
    /** @param {DeadGroup} group */
    const onclick = (group) => () => transfer("redrive", name, group, refresh);
    return table([
      { title: "Origin", cell: (g) => originLink(g.origin) },
      { title: "Reason", cell: (g) => el("span", { class: "named" }, badge(g.reason, "warning"), el("span", { class: "muted minor" }, meanings[g.reason])) },
      { title: "Letters", kind: "number", cell: (g) => count(g.count) },
      { title: "Newest", kind: "number minor", cell: (g) => `${age(g.newest)} ago` },
      { title: "Actions", kind: "action", cell: (g) => el("div", { class: "actions" },
        el("a", { class: "button small", href: path`#/queues/${name}?selector=${g.selector}` }, "Browse"),
        el("button", { class: "button small", disabled: !mayRedrive, onclick: onclick(g) }, "Redrive")) },
    ], groups, (g) => g.selector);
  }
}

const nothing = () => empty("check", "No dead letters", "A message that expires, overflows or is rejected will show here.");

const nothingVisible = () => empty("lock", "No dead store that you may see", "There may be dead letters. To see them, you need the permission to browse their queue.");

/** @param {string} origin queue:NAME or topic:NAME */
function originLink(origin) {
  const colon = origin.indexOf(":");
  const [isQueue, name] = [origin.startsWith("queue:"), origin.slice(colon + 1)];
  return el("span", { class: "named" }, el("a", { href: isQueue ? path`#/queues/${name}` : path`#/topics/${name}` }, name), !isQueue && badge("topic"));
}
