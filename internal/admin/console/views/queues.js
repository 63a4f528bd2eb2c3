// The list of queues and backlogs.

/** @import { Page, Queue, Visit } from "../types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { age, count, counted, size, typedAddress } from "../format.js";
import { ask } from "../parts/dialog.js";
import { badge, button, empty, field, heading, input, problem } from "../parts/layout.js";
import { pager, searchBox, table, tally } from "../parts/table.js";
import { ruleFields } from "../parts/terms.js";
import { poll } from "../poll.js";

/** @param {string} name */
export const isBacklog = (name) => /^(mqtt|share|stomp|xmpp|link):/.test(name);

/** Marks a queue that is near its capacity. @param {Queue} q */
export const fillBadge = ({ fill }) => fill >= 75 && badge(fill >= 100 ? "full" : `${fill}% full`, fill >= 90 ? "danger" : "warning");

/** @param {Queue} q */
export const pausedBadge = ({ paused }) => paused && badge("paused", "warning");

/** Marks a queue whose dead store has no room for its failed messages. @param {Queue} q */
const heldBadge = ({ held }) => held > 0 && badge(`${count(held)} held`, "warning");

/** @type {Column<Queue>[]} */
const columns = [
  { title: "Name", cell: (q) => el("span", { class: "named" }, el("a", { href: path`#/queues/${q.name}` }, q.name), isBacklog(q.name) && badge("backlog"), pausedBadge(q), fillBadge(q), heldBadge(q)) },
  { title: "Ready", kind: "number", cell: (q) => tally(q.ready) },
  { title: "Unacked", kind: "number", cell: (q) => tally(q.unacked) },
  { title: "Delayed", kind: "number minor", cell: (q) => tally(q.delayed) },
  { title: "Oldest", kind: "number minor", cell: (q) => (q.oldest ? age(q.oldest) : el("span", { class: "faint" }, "–")) },
  { title: "Size", kind: "number minor", cell: (q) => el("span", { class: q.bytes ? undefined : "faint" }, size(q.bytes)) },
  { title: "Consumers", kind: "number minor", cell: (q) => tally(q.consumers) },
  { title: "Enqueued", kind: "number minor", cell: (q) => tally(q.enqueued) },
  { title: "Dead", kind: "number minor", cell: (q) => tally(q.dead) },
  { title: "Dropped", kind: "number minor", cell: (q) => tally(q.dropped) },
];

/** @param {Visit} visit */
export function queuesView({ root, me, signal }) {
  const [list, total, trouble] = [el("div"), el("span", { class: "muted" }), problem()];
  const pages = pager(() => refresh());
  const search = searchBox("Search queues", pages.rewind);
  root.append(
    heading("Queues", "Named queues, and the backlogs of sessions, groups and links.", me.may_declare && button("New queue", create, "primary")),
    trouble.element,
    el("section", { class: "card" }, el("div", { class: "card-head" }, search.element, total), list, pages.element));

  const refresh = poll(signal, 2000, async (signal) => {
    /** @type {Page & {queues: Queue[]}} */
    const page = await call("GET", "queues", { signal, query: { search: search.text(), after: pages.after(), limit: 25 } });
    pages.show(page.queues.length, page);
    patch(total, counted(page.total, "queue"));
    if (page.total > 0) patch(list, table(columns, page.queues, (q) => q.name));
    else if (search.text()) patch(list, empty("search", "No queue matches", "The search looks for this text anywhere in a name."));
    else if (!me.admin) patch(list, empty("lock", "No queue that you may see", "There may be others. To see one, you need the permission to browse it."));
    else patch(list, empty("queues", "No queues to show", "A queue exists from the moment that a client uses it."));
  }, trouble.report);
}

function create() {
  const name = input({ name: "name", required: true, placeholder: "orders.eu" });
  const rule = ruleFields({}, {});
  ask({
    title: "New queue",
    content: [field("Name", name), rule.element],
    verb: "Create",
    async act(signal) {
      const typed = typedAddress(name.value).replace(/^queue:/i, "");
      const route = path`queues/${typed}`;
      await call("PUT", route, { signal, body: rule.read(), query: { new: true } });
      location.hash = `#/${route}`;
      return `Created ${typed}.`;
    },
  });
}
