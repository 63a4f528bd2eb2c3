// One queue: its counters, its messages and its rule.

/** @import { QueueDetail, Visit } from "../types.js" */
import { asLeft } from "../address.js";
import { call, path, Refusal } from "../api.js";
import { el, patch } from "../dom.js";
import { age, count, counted, moment, size } from "../format.js";
import { browser } from "../parts/browser.js";
import { ask, askCounted, countLimit } from "../parts/dialog.js";
import { draftFields } from "../parts/draft.js";
import { icon } from "../parts/icons.js";
import { banner, button, card, figure, heading, lacking, problem } from "../parts/layout.js";
import { editRule, namesList, ruleList } from "../parts/terms.js";
import { purgeQueue, transfer } from "../parts/transfer.js";
import { poll } from "../poll.js";
import { fillBadge, isBacklog, pausedBadge } from "./queues.js";

/** @param {Visit} visit */
export function queueView({ root, name, signal }) {
  const route = path`queues/${name}`;
  const [note, locked, rule, names, flow, trouble] = [el("span", { class: "named" }), el("div"), el("div"), el("div"), el("div"), problem()];
  const [figures, held] = [el("dl", { class: "figures" }), el("div")];
  const messages = browser(name, signal);
  /** @type {QueueDetail} */
  let queue;
  const changed = () => void (refresh(), messages.rewind());
  const actions = {
    publish: button("Publish", () => publish(name, changed)),
    pause: button("Pause", () => setPaused(name, !queue.paused, changed)),
    move: button("Move", () => transfer("move", name, { selector: messages.selector() }, changed)),
    purge: button("Purge", () => purgeQueue(name, messages.selector(), changed), "danger"),
    remove: button("Delete", () => remove(name), "danger"),
    edit: button("Edit", () => editRule(route, queue, changed), "small"),
  };
  const permit = (/** @type {string[]} */ allowed) => {
    actions.publish.disabled = !allowed.includes("publish");
    actions.purge.disabled = !allowed.includes("purge");
    actions.remove.disabled = actions.edit.disabled = actions.pause.disabled = !allowed.includes("manage");
    actions.move.disabled = !allowed.includes("manage") || !allowed.includes("browse");
  };
  const content = el("div", { class: "stack", hidden: true }, locked, held, figures,
    el("div", { class: "split" }, messages.element, el("div", { class: "stack" }, card("Rule", actions.edit, rule), card("Totals", null, flow), names)));
  permit([]);
  root.append(
    el("a", { class: "back", href: asLeft("#/queues") }, icon("previous"), "Queues"),
    heading(name, note, !isBacklog(name) && actions.publish, actions.pause, actions.move, actions.purge, actions.remove), trouble.element, content);

  const refresh = poll(signal, 1000, async (signal) => {
    queue = await call("GET", route, { signal });
    content.hidden = false;
    messages.follow(queue);
    actions.pause.textContent = queue.paused ? "Resume" : "Pause";
    permit(queue.allowed);
    patch(note, describe(queue), pausedBadge(queue), fillBadge(queue));
    patch(locked, lacking(queue.allowed, ["purge", "manage"]));
    patch(held, queue.held > 0 && banner("warning", `${counted(queue.held, "failed message")} held.`,
      `${queue.failure_store} has no room for the letters. They move there by themselves once it has.`));
    patch(figures,
      figure("Ready", count(queue.ready), `${size(queue.bytes)} in all${queue.oldest ? `, oldest ${age(queue.oldest)}` : ""}`),
      figure("Unacked", count(queue.unacked), "with consumers"),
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

/** @param {string} name @param {() => void} done */
function publish(name, done) {
  const draft = draftFields(false);
  ask({ title: `Publish to ${name}`, content: draft.elements, verb: "Publish", async act(signal) {
    await draft.publish(`queue:${name}`, signal);
    done();
    return `Published to ${name}.`;
  } });
}

/** @param {string} name @param {boolean} paused @param {() => void} done */
function setPaused(name, paused, done) {
  const [verb, effect] = paused
    ? ["Pause", "It delivers nothing until it is resumed, even after a restart. It still takes messages, and they still expire. Its consumers stay connected."]
    : ["Resume", "Its consumers get what has been waiting."];
  ask({ title: `${verb} ${name}?`, content: [el("p", {}, effect)], verb, async act(signal) {
    await call("POST", path`queues/${name}/${verb.toLowerCase()}`, { signal });
    done();
    return `${verb}d ${name}.`;
  } });
}

/** What else ends with a backlog, by the prefix of its name. @type {Record<string, string>} */
const owners = {
  mqtt: "This ends the client’s session, with its subscriptions. Nothing is kept for it until it connects and subscribes again.",
  share: "This ends the shared subscription. Nothing is kept for the group until a member subscribes again.",
  stomp: "This ends the durable subscription. Nothing is kept for it until its client subscribes again.",
  xmpp: "This ends the account’s subscriptions. Nothing is kept for it until it subscribes again.",
  link: "This ends the link’s session. What waits here never reaches the remote.",
};

/** @param {string} name */
function remove(name) {
  const route = path`queues/${name}`;
  const limit = countLimit("Delete it even if more messages arrive meanwhile");
  askCounted({ title: `Delete ${name}?`, fields: [limit.element], danger: true, async plan(signal) {
    /** @type {QueueDetail} */
    const q = await call("GET", route, { signal });
    const depth = q.ready + q.delayed + q.unacked;
    return {
      content: [
        el("p", {}, "The queue, its declared rule and ", el("strong", {}, counted(depth, "message")),
          " will be gone for good.", q.consumers > 0 && ` ${counted(q.consumers, "consumer")} will be disconnected.`),
        isBacklog(name) && banner("warning", "It is a backlog.", owners[name.split(":")[0]]),
      ],
      verb: isBacklog(name) ? "Delete it and end the session" : "Delete the queue",
      async act(signal) {
        await limit.hold(depth, (limit) => call("DELETE", route, { signal, query: { limit } }));
        location.hash = asLeft("#/queues");
        return `Deleted ${name}.`;
      },
    };
  } });
}
