// One queue: its counters, its messages and its rule.

/** @import { Message, QueueDetail, Visit } from "../types.js" */
import { call, path, Refusal } from "../api.js";
import { el, patch } from "../dom.js";
import { count, counted, moment, size } from "../format.js";
import { ask } from "../parts/dialog.js";
import { draftFields } from "../parts/draft.js";
import { icon } from "../parts/icons.js";
import { banner, button, card, checkbox, empty, figure, heading, input, lacking, problem } from "../parts/layout.js";
import { maxBody, messageRow } from "../parts/message.js";
import { pager } from "../parts/table.js";
import { editRule, namesList, ruleList } from "../parts/terms.js";
import { poll } from "../poll.js";
import { fillBadge, isBacklog } from "./queues.js";

/** @param {Visit} visit */
export function queueView({ root, name, query, signal }) {
  const route = path`queues/${name}`;
  const [note, locked, rule, names, flow, trouble] = [el("span", { class: "named" }), el("div"), el("div"), el("div"), el("div"), problem()];
  const [figures, held] = [el("dl", { class: "figures" }), el("div")];
  const messages = browser(name, query.get("selector") ?? "", signal);
  /** @type {QueueDetail} */
  let queue;
  const changed = () => void (refresh(), messages.rewind());
  const actions = {
    publish: button("Publish", () => publish(name, changed)),
    purge: button("Purge", () => purge(queue, messages.selector(), changed), "danger"),
    remove: button("Delete", () => remove(queue), "danger"),
    edit: button("Edit", () => editRule(route, queue, changed), "small"),
  };
  const permit = (/** @type {string[]} */ allowed) => {
    actions.publish.disabled = !allowed.includes("publish");
    actions.purge.disabled = !allowed.includes("purge");
    actions.remove.disabled = actions.edit.disabled = !allowed.includes("manage");
  };
  const content = el("div", { class: "stack", hidden: true }, locked, held, figures,
    el("div", { class: "split" }, messages.element, el("div", { class: "stack" }, card("Rule", actions.edit, rule), card("Totals", null, flow), names)));
  permit([]);
  root.append(
    el("a", { class: "back", href: "#/queues" }, icon("previous"), "Queues"),
    heading(name, note, !isBacklog(name) && actions.publish, actions.purge, actions.remove), trouble.element, content);

  const refresh = poll(signal, 1000, async (signal) => {
    const first = content.hidden;
    queue = await call("GET", route, { signal });
    content.hidden = false;
    if (first) messages.rewind();
    permit(queue.allowed);
    patch(note, describe(queue), fillBadge(queue));
    patch(locked, lacking(queue.allowed, ["purge", "manage"]));
    patch(held, queue.held > 0 && banner("warning", `${counted(queue.held, "failed message")} held.`,
      `${queue.failure_store} has no room for the letters. They move there by themselves once it has.`));
    patch(figures,
      figure("Ready", count(queue.ready), `${size(queue.bytes)} in all`), figure("Unacked", count(queue.unacked), "with consumers"),
      figure("Delayed", count(queue.delayed), queue.held > 0 ? `${count(queue.held)} of them held` : "not yet due"), figure("Consumers", count(queue.consumers), "connected"));
    patch(rule, ruleList(queue));
    patch(flow, totals(queue));
    patch(names, queue.names.length > 0 && card("Names", null, namesList(queue.names)));
  }, (error) => {
    trouble.report(error);
    if (error instanceof Refusal && (error.status === 403 || error.status === 404)) {
      content.hidden = true;
      permit([]);
    }
  });
}

/** @param {QueueDetail} q */
function describe(q) {
  const by = (/** @type {string | undefined} */ user) => (user ? ` by ${user}` : "");
  return [
    isBacklog(q.name) ? `Backlog${q.filters ? ` for ${q.filters.slice(0, 5).join(", ")}${q.filters.length > 5 ? " and more" : ""}` : ""}` : "Named queue",
    q.owner && `made${by(q.owner)}`,
    q.last_purge && `last purged ${moment(q.last_purge.time)}${by(q.last_purge.user)}`,
  ].filter(Boolean).join(" · ");
}

/** @param {QueueDetail} q */
const totals = (q) =>
  el("dl", { class: "pairs totals" },
    ...Object.entries({ Enqueued: q.enqueued, Acked: q.acked, Purged: q.purged, "Dead-stored": q.dead, Dropped: q.dropped })
      .flatMap(([label, n]) => [el("dt", {}, label), el("dd", { class: n ? undefined : "faint" }, count(n))]));

/**
 * The list of messages. It moves only when asked to, so that one can be read in peace.
 * @param {string} name @param {string} selector @param {AbortSignal} signal
 */
function browser(name, selector, signal) {
  const box = input({ type: "search", value: selector, class: "mono", "aria-label": "Selector", placeholder: "Selector, such as region = 'eu'" });
  const [list, trouble] = [el("div", { class: "messages" }), problem()];
  const pages = pager(load);
  let newest = 0;
  async function load() {
    const mine = ++newest;
    try {
      /** @type {{messages: Message[], next: string}} */
      const page = await call("GET", path`queues/${name}/messages`, { signal, query: { selector, after: pages.after(), limit: 20, max_body: maxBody } });
      if (mine !== newest) return;
      trouble.report();
      pages.show(page.messages.length, page);
      list.replaceChildren(...page.messages.map((m) => messageRow(m, name)));
      if (page.messages.length === 0) list.append(empty("queues", selector ? "No message matches" : "No message waits", "Browsing shows ready and delayed messages, and takes none."));
    } catch (error) {
      trouble.report(error);
      list.replaceChildren();
    }
  }
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    selector = box.value.trim();
    pages.rewind();
  }
  const bar = el("form", { class: "toolbar", onsubmit }, el("div", { class: "search" }, icon("search"), box), el("button", { class: "button" }, "Browse"));
  // A purge goes by what the box shows, also if that was never browsed.
  return { element: card("Messages", bar, trouble.element, list, pages.element), rewind: pages.rewind, selector: () => box.value.trim() };
}

/** @param {string} name @param {() => void} done */
function publish(name, done) {
  const draft = draftFields(false);
  ask({ title: `Publish to ${name}`, content: draft.elements, verb: "Publish", async act() {
    await draft.publish(`queue:${name}`);
    done();
    return `Published to ${name}.`;
  } });
}

/** @param {QueueDetail} q @param {string} selector @param {() => void} done */
function purge(q, selector, done) {
  const waiting = counted(q.ready + q.delayed, "message");
  const keepDead = input({ type: "checkbox", name: "keep_dead" });
  ask({
    title: `Purge ${q.name}?`,
    content: [
      selector
        ? el("p", {}, "Of ", el("strong", {}, waiting), ", those that match ", el("code", {}, selector), " will be gone for good.")
        : el("p", {}, el("strong", {}, waiting), " will be gone for good, with any that arrive before you confirm."),
      q.unacked > 0 && el("p", { class: "muted" }, `Consumers keep the ${counted(q.unacked, "message")} already on the wire.`),
      !selector && checkbox("Keep the dead letters that came from this queue", keepDead),
    ],
    verb: selector ? "Purge matching messages" : `Purge ${waiting}`,
    danger: true,
    async act() {
      /** @type {{purged: number, dead_purged: number}} */
      const report = await call("POST", path`queues/${q.name}/purge`, { query: { selector, keep_dead: keepDead.checked } });
      done();
      return `Purged ${counted(report.purged, "message")}${report.dead_purged ? ` and ${counted(report.dead_purged, "dead letter")}` : ""}.`;
    },
  });
}

/** @param {QueueDetail} q */
function remove(q) {
  ask({
    title: `Delete ${q.name}?`,
    content: [el("p", {}, "The queue, its declared rule and ", el("strong", {}, counted(q.ready + q.delayed + q.unacked, "message")),
      " will be gone for good.", q.consumers > 0 && ` ${counted(q.consumers, "consumer")} will be disconnected.`)],
    verb: "Delete the queue",
    danger: true,
    async act() {
      await call("DELETE", path`queues/${q.name}`);
      location.hash = "#/queues";
      return `Deleted ${q.name}.`;
    },
  });
}
