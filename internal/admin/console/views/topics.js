// The topic explorer: what exists, what passes now, and a box to publish from.

/** @import { Identity, Terms, Visit } from "../types.js" */
import { rename } from "../address.js";
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { toast } from "../parts/dialog.js";
import { draftFields } from "../parts/draft.js";
import { button, card, empty, field, form, heading, input, lacking } from "../parts/layout.js";
import { numberChart } from "../parts/numbers.js";
import { liveTail } from "../parts/tail.js";
import { editRule, namesList, ruleList } from "../parts/terms.js";
import { purgeTopic } from "../parts/transfer.js";
import { topicTree } from "../parts/tree.js";
import { poll } from "../poll.js";

/** @param {Visit} visit */
export function topicsView({ root, name, me, signal }) {
  const box = input({ name: "filter", class: "mono", "aria-label": "Topic or filter", placeholder: "sensors/+/temp", required: true });
  const detail = el("div", { class: "stack" });
  let following = new AbortController();
  let chosen = "";

  // Choosing a topic is no new visit, so the list keeps its search, its page and the focus.
  /** @param {string} filter */
  function follow(filter) {
    following.abort();
    following = new AbortController();
    box.value = chosen = filter;
    rename(path`#/topics/${filter}`);
    const until = AbortSignal.any([signal, following.signal]);
    const numbers = numberChart(filter, until);
    detail.replaceChildren(numbers.element, liveTail(filter, until, numbers.add), ...about(filter, me, until, () => follow(filter)));
    list.refresh();
  }
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    follow(box.value);
  }
  const list = topicTree(me, signal, follow, () => chosen);
  root.append(
    heading("Topics", "Follow a topic or a filter, and see its name in each protocol.",
      el("form", { class: "toolbar", onsubmit }, box, el("button", { class: "button primary" }, "Follow"))),
    el("div", { class: "explorer" }, list.element, detail));
  // While nothing is chosen, an admin sees all that passes. There is no rule to edit then, and nothing to purge.
  const unchosen = AbortSignal.any([signal, following.signal]);
  if (name) follow(name);
  else if (me.admin) detail.append(liveTail("#", unchosen), publishBox("", me, unchosen));
  else detail.append(el("section", { class: "card" }, empty("topics", "Choose a topic", "Pick one from the list, or type a filter that you may subscribe to.")));
}

/** @param {string} filter @param {Identity} me @param {AbortSignal} signal */
function publishBox(filter, me, signal) {
  if (!me.may_publish) return el("div", {}, lacking([], ["publish"]));
  const topic = input({ name: "topic", class: "mono", required: true, value: /[+#]/.test(filter) ? "" : filter, placeholder: "sensors/kitchen/temp" });
  const draft = draftFields(true);
  let publishing = new AbortController();
  const cancel = button("Cancel", () => publishing.abort(new Error("Cancelled before the broker had confirmed it.")));
  cancel.hidden = true;
  async function submit() {
    publishing = new AbortController();
    cancel.hidden = false;
    await draft.publish(`topic:${topic.value}`, AbortSignal.any([signal, publishing.signal])).finally(() => (cancel.hidden = true));
    toast(`Published to ${topic.value}.`);
  }
  return card("Publish", null, form(submit, [field("Topic", topic), ...draft.elements], [cancel, el("button", { class: "button primary" }, "Publish")]));
}

/** The cards under the tail. @param {string} filter @param {Identity} me @param {AbortSignal} signal @param {() => void} purged */
function about(filter, me, signal, purged) {
  const route = path`topics/${filter}`;
  const [names, rule] = [el("div"), el("div")];
  /** @type {Terms} */
  let terms;
  const edit = button("Edit", () => editRule(route, terms, refresh), "small");
  const clear = button("Purge", () => purgeTopic(filter, purged), "small danger");
  const cards = [card("Names", null, names), card("Rule", el("div", { class: "actions" }, edit, clear), rule)];
  const reveal = (/** @type {boolean} */ shown) => cards.forEach((element) => (element.hidden = !shown));
  reveal(false);
  const refresh = poll(signal, 5000, async (signal) => {
    terms = await call("GET", route, { signal });
    edit.disabled = !terms.allowed.includes("manage");
    clear.disabled = !terms.allowed.includes("purge");
    patch(names, namesList(terms.names));
    patch(rule, ruleList(terms));
  }, (error) => reveal(!error)); // the tail says what is wrong
  return [cards[0], el("div", { class: "halves" }, publishBox(filter, me, signal), cards[1])];
}
