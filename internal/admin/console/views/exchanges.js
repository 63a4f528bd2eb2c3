// The AMQP exchanges, and the bindings of one.

/** @import { Binding, Exchange, Page, Visit } from "../types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { counted } from "../format.js";
import { badge, empty, heading, problem } from "../parts/layout.js";
import { pager, searchBox, table, tally } from "../parts/table.js";
import { poll } from "../poll.js";

/** @param {string} name */
const exchangeLink = (name) => el("a", { href: path`#/exchanges/${name}` }, name);

/** @type {Column<Exchange>[]} */
const exchangeColumns = [
  { title: "Exchange", cell: (e) => el("span", { class: "named" }, exchangeLink(e.name),
    !e.durable && badge("transient"), e.auto_delete && badge("auto-delete"), e.internal && badge("internal")) },
  { title: "Type", cell: (e) => e.type },
  { title: "Alternate", kind: "minor", cell: (e) => !!e.alternate && exchangeLink(e.alternate) },
  { title: "Bindings", kind: "number", cell: (e) => tally(e.bindings) },
];

/** @param {Binding} binding */
function destinationLink({ destination }) {
  const name = destination.slice(destination.indexOf(":") + 1);
  if (destination.startsWith("queue:")) return el("a", { href: path`#/queues/${name}` }, name);
  return el("span", { class: "named" }, exchangeLink(name), badge("exchange"));
}

/** @type {Column<Binding>[]} */
const bindingColumns = [
  { title: "Destination", cell: destinationLink },
  { title: "Key", cell: (b) => el("code", {}, b.key) },
  { title: "Arguments", cell: (b) => el("code", {}, Object.entries(b.arguments ?? {}).map((pair) => pair.join("=")).join(" ")) },
];

/** @param {Visit} visit */
export function exchangesView({ root, name, signal }) {
  const [list, total, trouble] = [el("div"), el("span", { class: "muted" }), problem()];
  const pages = pager(() => refresh());
  const search = searchBox(name ? "Search bindings" : "Search exchanges", pages.rewind);
  root.append(
    name ? heading(name, "The bindings that lead from this exchange.") : heading("Exchanges", "What AMQP clients publish to. Each routes messages by its bindings."),
    trouble.element,
    el("section", { class: "card" }, el("div", { class: "card-head" }, el("div", { class: "toolbar wide" }, search.element), total), list, pages.element));

  const refresh = poll(signal, 5000, async (signal) => {
    const query = { search: search.text(), after: pages.after(), limit: 25 };
    /** @type {Page & {exchanges: Exchange[], bindings: Binding[]}} */
    const page = await call("GET", name ? path`exchanges/${name}/bindings` : "exchanges", { signal, query });
    pages.show((name ? page.bindings : page.exchanges).length, page);
    patch(total, counted(page.total, name ? "binding" : "exchange"));
    if (page.total === 0) patch(list, empty("exchanges", "Nothing to show", "You see only what your permissions and the search allow."));
    else if (name) patch(list, table(bindingColumns, page.bindings, (b) => JSON.stringify(b)));
    else patch(list, table(exchangeColumns, page.exchanges, (e) => e.name));
  }, trouble.report);
}
