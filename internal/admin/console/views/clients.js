// The clients of all protocols.

/** @import { Client, OfflineClient, Page, Visit } from "../types.js" */
/** @import { Column } from "../parts/table.js" */
import { remember } from "../address.js";
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { age, counted, protocolName } from "../format.js";
import { disconnect, nameOf } from "../parts/connection.js";
import { badge, button, checkbox, empty, heading, input, problem } from "../parts/layout.js";
import { pager, searchBox, table, tally } from "../parts/table.js";
import { poll } from "../poll.js";

/** @type {Column<Client>[]} */
const columns = [
  { title: "Client", cell: (c) => el("div", { class: "two-lines" },
    el("span", { class: "named" }, el("a", { href: path`#/clients/${c.name || c.id}` }, nameOf(c)), c.blocked && badge("blocked", "danger")),
    el("span", { class: "muted" }, [c.user, c.remote, c.blocked_by].filter(Boolean).join(" · "))) },
  { title: "Protocol", cell: (c) => badge(protocolName(c.protocol)) },
  { title: "Connected", kind: "number minor", cell: (c) => age(c.since) },
  { title: "Subscriptions", kind: "number minor", cell: (c) => el("span", { title: c.filters.join("\n") }, tally(c.subscriptions)) },
  { title: "In", kind: "number minor", cell: (c) => tally(c.received) },
  { title: "Out", kind: "number minor", cell: (c) => tally(c.sent) },
  { title: "Unacked", kind: "number minor", cell: (c) => tally(c.unacked) },
  { title: "Dropped", kind: "number minor", cell: (c) => tally(c.dropped) },
  { title: "Refused", kind: "number minor", cell: (c) => tally(c.refused) },
];

/** @type {Column<OfflineClient>[]} */
const offlineColumns = [
  { title: "Client", cell: (c) => el("div", { class: "two-lines" },
    el("a", { href: path`#/clients/${c.name}` }, c.name), el("span", { class: "muted" }, [c.user, c.remote].filter(Boolean).join(" · "))) },
  { title: "Protocol", cell: (c) => badge(protocolName(c.protocol)) },
  { title: "Why it left", kind: "minor", cell: (c) => c.reason },
  { title: "Away for", kind: "number", cell: (c) => age(c.last_seen) },
];

/** @param {Visit} visit */
export function clientsView({ root, query, me, signal }) {
  const [list, total, trouble] = [el("div"), el("span", { class: "muted" }), problem()];
  const pages = pager(() => refresh());
  const search = searchBox("Search clients", pages.rewind);
  /** No offline client is blocked, so each box clears the other. @param {HTMLInputElement} other */
  function narrow(other) {
    other.checked = false;
    remember("blocked", blocked.checked ? "true" : "");
    remember("offline", offline.checked ? "true" : "");
    pages.rewind();
  }
  /** @type {HTMLInputElement} */
  const blocked = input({ type: "checkbox", checked: query.has("blocked"), onchange: () => narrow(offline) });
  /** @type {HTMLInputElement} */
  const offline = input({ type: "checkbox", name: "offline", checked: query.has("offline"), onchange: () => narrow(blocked) });
  const chosen = query.get("protocol") ?? "";
  const protocol = el("select", { "aria-label": "Protocol", onchange: pages.rewind },
    ...[...new Set(["", "mqtt", "stomp", "amqp", "xmpp", "http", chosen])].map((value) =>
      el("option", { value, selected: value === chosen }, value ? protocolName(value) : "All protocols")));
  protocol.addEventListener("change", () => remember("protocol", protocol.value));
  root.append(
    heading("Clients", me.admin ? "Everything that is connected, over every protocol." : "The connections of your own user."),
    trouble.element,
    el("section", { class: "card" },
      el("div", { class: "card-head" }, el("div", { class: "toolbar wide" }, search.element, protocol, checkbox("Blocked only", blocked), checkbox("Offline", offline)), total),
      list, pages.element));

  /** @type {Column<Client>} */
  const action = { title: "Actions", kind: "action", cell: (c) => button("Disconnect", () => disconnect(c, refresh), "small") };
  const refresh = poll(signal, 2000, async (signal) => {
    const filter = { search: search.text(), protocol: protocol.value, blocked: blocked.checked };
    /** @type {Page & {clients: (Client & OfflineClient)[]}} */
    const page = await call("GET", "clients", { signal, query: { ...filter, offline: offline.checked, after: pages.after(), limit: 25 } });
    pages.show(page.clients.length, page);
    patch(total, counted(page.total, "client"));
    if (page.total > 0 && offline.checked) patch(list, table(offlineColumns, page.clients, (c) => `${c.protocol}:${c.name}`));
    else if (page.total > 0) patch(list, table(me.admin ? [...columns, action] : columns, page.clients, (c) => c.id));
    else if (!me.admin) patch(list, empty("lock", "No connection of yours to show", "Others may be connected. Only an admin sees other users’ clients."));
    else if (Object.values(filter).some(Boolean)) patch(list, empty("search", "No client matches", "The search looks at names, users and addresses."));
    else if (offline.checked) patch(list, empty("clients", "Nobody is known to be offline", "Clients with a name show here once they have left."));
    else patch(list, empty("clients", "Nobody is connected", "Clients show here as soon as they log in."));
  }, trouble.report);
}
