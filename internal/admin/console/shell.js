// What stands around every view: the navigation, and the alarms that must be seen everywhere.

/** @import { Identity, Stats } from "./types.js" */
import { login } from "./api.js";
import { el, patch } from "./dom.js";
import { counted, moment, reason } from "./format.js";
import { icon } from "./parts/icons.js";
import { banner, button, iconButton, logo } from "./parts/layout.js";
import { gather, watch } from "./pulse.js";
import { switchTheme } from "./theme.js";

/** @param {{id: string, title: string}[]} sections @param {Identity} me @param {AbortSignal} signal */
export function shell(sections, me, signal) {
  const links = sections.map(({ id, title }) => el("a", { href: `#/${id}`, "data-section": id }, icon(id), el("span", {}, title)));
  const [offline, partial, restarted, blocked] = [1, 2, 3, 4].map(() => el("div", { role: "alert" }));
  let view = el("div");
  const main = el("main", {}, el("div", { class: "alarms" }, offline, partial, restarted, blocked), view);
  let started = "";

  document.body.replaceChildren(
    el("button", { class: "skip button primary", onclick: () => view.focus() }, "Skip to content"),
    el("div", { class: "shell" },
      el("header", { class: "sidebar" }, logo(), el("nav", { "aria-label": "Sections" }, ...links), account(me)),
      main),
    el("div", { class: "toasts", role: "status" }));

  gather(signal, (error) => {
    main.classList.toggle("stale", !!error);
    patch(offline, !!error && banner("warning", reason(error), "What you see may be out of date. Trying again…"));
  });
  watch(signal, (stats) => {
    patch(partial, !!stats.unreached_partitions && partialBanner(stats.unreached_partitions));
    if (started && started !== stats.started) patch(restarted, restartBanner(stats, () => patch(restarted)));
    started = stats.started;
  });
  watch(signal, (stats) => patch(blocked, stats.blocked > 0 && blockedBanner(stats)));
  addEventListener("keydown", focusSearch, { signal });

  return {
    /** Returns an empty page for a section. @param {string} id */
    open(id) {
      for (const link of links) link.ariaCurrent = link.dataset.section === id ? "page" : null;
      const next = el("div", { class: "view", tabindex: -1 });
      view.replaceWith(next);
      scrollTo(0, 0);
      return (view = next);
    },
  };
}

/** @param {Identity} me */
function account(me) {
  return el("div", { class: "account" },
    el("div", { class: "who" },
      el("strong", {}, me.user || (me.admin ? "Open broker" : "Anonymous")),
      el("span", { title: me.version }, me.version)),
    iconButton("theme", "Switch between light and dark", switchTheme),
    !!login.get() && iconButton("leave", "Sign out", login.end));
}

/** @param {number[]} partitions */
const partialBanner = (partitions) =>
  banner("warning", "These figures are incomplete.", `Totals and lists lack partition ${partitions.join(" and ")}, which cannot be reached.`,
    el("a", { class: "button", href: "#/cluster" }, "Cluster"));

/** @param {Stats} stats @param {() => void} dismiss */
const restartBanner = (stats, dismiss) =>
  banner("warning", "The broker has restarted or failed over.", `Its counters began again on ${moment(stats.started)}.`, button("Dismiss", dismiss));

/** @param {Stats} stats */
function blockedBanner(stats) {
  const causes = stats.blockages.slice(0, 3).map((b) => `Cause: ${b.cause}. `).join("");
  return banner("danger", `${counted(stats.blocked, "producer")} blocked`, `${causes}Publishing goes on once there is room.`,
    el("a", { class: "button", href: "#/clients?blocked=true" }, "See who"));
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}
