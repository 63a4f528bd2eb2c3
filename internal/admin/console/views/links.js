// The links to other brokers.

/** @import { Link, Visit } from "../types.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { age, count } from "../format.js";
import { badge, banner, card, empty, figure, heading, problem } from "../parts/layout.js";
import { poll } from "../poll.js";

/** @param {Visit} visit */
export function linksView({ root, me, signal }) {
  const [list, trouble] = [el("div", { class: "stack" }), problem()];
  root.append(heading("Links", "Connections to other brokers. Outbound messages wait here until the remote confirms them."), trouble.element, list);
  poll(signal, 2000, async (signal) => {
    /** @type {{links: Link[]}} */
    const { links } = await call("GET", "links", { signal });
    patch(list, ...links.map(linkCard),
      links.length === 0 && el("section", { class: "card" }, me.admin
        ? empty("links", "No links to show", "Add one under links in the configuration file, and reload.")
        : empty("lock", "No link that you may see", "There may be others. To see one, you need the permission to browse its backlog.")));
  }, trouble.report);
}

/** @param {Link} link */
function linkCard(link) {
  const tone = link.state === "connected" ? "good" : ["connecting", "throttled"].includes(link.state) ? "warning" : "danger";
  const element = card(
    el("span", { class: "named" }, link.name, badge(`${link.state} for ${age(link.since)}`, tone)),
    el("code", { class: "muted" }, link.url),
    !!link.last_error && banner(tone === "danger" ? "danger" : "warning", `Last error, ${age(link.last_error_at ?? link.since)} ago:`, link.last_error),
    el("dl", { class: "figures" },
      figure("Waiting", count(link.waiting), el("a", { href: path`#/queues/${"link:" + link.name}` }, "Open the backlog")),
      figure("Sent", count(link.sent), "confirmed there"), figure("Received", count(link.received), "safe here"),
      figure("Refused", count(link.refused), "for good, by either side"),
      link.held_topics > 0 && figure("Held topics", count(link.held_topics), "refused there, waiting here"),
      link.sessions_lost > 0 && figure("Sessions lost", count(link.sessions_lost), "forgotten by the remote")));
  element.dataset.key = link.name;
  return element;
}
