// One client, connected or not.

/** @import { Child } from "../dom.js" */
/** @import { Client, ClientBacklog, ClientDetail, OfflineClient, Visit } from "../types.js" */
import { call, path, Refusal } from "../api.js";
import { el, patch } from "../dom.js";
import { age, count, counted, moment, protocolName, size } from "../format.js";
import { disconnect } from "../parts/connection.js";
import { badge, banner, button, card, empty, figure, heading, problem } from "../parts/layout.js";
import { traceCard } from "../parts/trace.js";
import { poll } from "../poll.js";

/** @param {Visit} visit */
export function clientView({ root, name, me, signal }) {
  const [state, cards, trouble] = [el("span"), el("div", { class: "stack" }), problem()];
  root.append(heading(name, el("a", { href: "#/clients" }, "All clients"), state), trouble.element, cards);
  if (me.admin) root.append(traceCard(name, signal));

  const refresh = poll(signal, 2000, async (signal) => {
    /** @type {ClientDetail | undefined} */
    const detail = await call("GET", path`clients/${name}`, { signal }).catch((error) => {
      if (!(error instanceof Refusal && error.status === 404)) throw error;
    });
    patch(state, detail && (detail.connections.length > 0 ? badge("connected", "good") : badge("offline", "warning")));
    if (!detail) {
      patch(cards, el("section", { class: "card" }, empty("clients", me.admin ? "No client of this name is known" : "No client of yours has this name", "It shows here once it connects.")));
      return;
    }
    patch(cards,
      ...detail.connections.map((c) => connectionCard(c, me.admin && button("Disconnect", () => disconnect(c, refresh), "small"))),
      ...detail.last_disconnects.map(disconnectCard), ...detail.backlogs.map(backlogCard));
  }, trouble.report);
}

/** @param {string} key @param {HTMLElement} element */
function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

/** @param {Record<string, Child>} facts those that are empty are left out */
const pairs = (facts) =>
  el("dl", { class: "pairs" }, ...Object.entries(facts).map(([label, value]) => !!value && el("div", {}, el("dt", {}, label), el("dd", {}, value))));

/** @param {string[]} filters @param {number} total */
const filterList = (filters, total = filters.length) =>
  el("div", { class: "named filters" }, total === 0 && "none",
    ...filters.map((f) => el("a", { href: f.startsWith("queue:") ? path`#/queues/${f.slice("queue:".length)}` : path`#/topics/${f}` }, el("code", {}, f))),
    total > filters.length && `and ${count(total - filters.length)} more`);

/** @param {Client} c @param {Child} action */
const connectionCard = (c, action) =>
  keyed(c.id, card(el("span", { class: "named" }, "Connection", badge(protocolName(c.protocol))), action,
    c.blocked && banner("danger", "Blocked.", c.blocked_by),
    pairs({
      User: c.user, Address: c.remote, Since: `${moment(c.since)}, for ${age(c.since)}`,
      Filters: filterList(c.filters, c.subscriptions), "Last refusal": c.last_refusal,
    }),
    el("dl", { class: "figures" },
      figure("In", count(c.received), "published by it"), figure("Out", count(c.sent), `${count(c.unacked)} unacked`),
      figure("Refused", count(c.refused), "of its publishes"), figure("Dropped", count(c.dropped), "on their way to it"))));

/** @param {OfflineClient} c */
const disconnectCard = (c) =>
  keyed(`left ${c.protocol}`, card(el("span", { class: "named" }, "Last disconnect", badge(protocolName(c.protocol))), null,
    pairs({
      When: `${moment(c.last_seen)}, ${age(c.last_seen)} ago`, Why: c.reason, User: c.user, Address: c.remote,
      Refused: c.refused > 0 && `${count(c.refused)} of its publishes`, "Last refusal": c.last_refusal,
    })));

/** @param {ClientBacklog} b */
const backlogCard = (b) =>
  keyed(b.name, card("Backlog", el("a", { href: path`#/queues/${b.name}` }, b.name),
    pairs({
      Waiting: `${counted(b.ready + b.delayed, "message")}, and ${count(b.unacked)} unacked`, Size: size(b.bytes),
      Oldest: b.oldest && `${age(b.oldest)} old`, Filters: filterList(b.filters),
    })));
