// The list of what needs attention.

/** @import { Concern } from "../types.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { reason } from "../format.js";
import { poll } from "../poll.js";
import { icon } from "./icons.js";
import { badge, card } from "./layout.js";

/** Where to look for each kind that is not about one queue. @type {Record<string, string>} */
const pages = { node: "#/cluster", partition: "#/cluster", link: "#/links", dead: "#/dead", block: "#/clients?blocked=true" };

/** @param {Concern} c */
function pageOf({ kind, name }) {
  if (!["held", "full", "paused", "growing"].includes(kind)) return pages[kind];
  return name ? path`#/queues/${name}` : "#/queues";
}

/** @param {Concern} c */
function row(c) {
  const href = pageOf(c);
  return el(href ? "a" : "div", { class: "concern", href },
    badge(c.kind, c.urgent ? "danger" : "warning"), el("span", {}, c.text), !!href && icon("next"));
}

/** @param {AbortSignal} signal */
export function attentionCard(signal) {
  const [state, list] = [el("span"), el("div")];
  poll(signal, 3000, async (signal) => {
    /** @type {{concerns: Concern[]}} */
    const { concerns } = await call("GET", "attention", { signal });
    patch(state, concerns.length === 0 && badge("nothing", "good"));
    patch(list, ...concerns.map(row));
  }, (error) => !!error && patch(state, el("span", { class: "failure" }, reason(error))));
  return card("Needs attention", state, list);
}
