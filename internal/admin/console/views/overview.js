// Rates, limits and losses at a glance.

/** @import { LargeBacklog, Sample, Stats, Traffic, Visit } from "../types.js" */
import { call, path } from "../api.js";
import { el, patch } from "../dom.js";
import { compact, count, counted, protocolName, sentence, size, span, sum } from "../format.js";
import { attentionCard } from "../parts/attention.js";
import { chart } from "../parts/chart.js";
import { badge, card, empty, figure, heading } from "../parts/layout.js";
import { table, tally } from "../parts/table.js";
import { poll } from "../poll.js";
import { levels, perSecond, rates, watch } from "../pulse.js";

/** @param {keyof Traffic} key @returns {(stats: Stats) => number} */
const total = (key) => (stats) => sum(Object.values(stats.protocols).map((traffic) => traffic[key]));

/** @param {(stats: Stats) => number} read */
const rateNow = (read) => rates(read).at(-1)?.[1] ?? 0;

/**
 * Puts the broker's samples of the last hour before the finer ones that this tab has gathered.
 * @param {Sample[]} past @param {Exclude<keyof Sample, "time">} key @param {[number, number][]} recent
 * @returns {[number, number][]}
 */
function withPast(past, key, recent) {
  const earlier = past.filter((s) => Date.parse(s.time) < recent[0][0]);
  return [...earlier.map((s) => /** @type {[number, number]} */ ([Date.parse(s.time), s[key]])), ...recent];
}

/** @param {Visit} visit */
export function overviewView({ root, signal }) {
  const [uptime, state, backlogs, protocols, losses] = [el("span"), el("span"), el("div"), el("div"), el("div")];
  const figures = el("dl", { class: "figures" });
  const traffic = chart({ label: "Messages per second, in and out", format: compact });
  const legend = el("div", { class: "legend" }, el("span", { class: "key series-0" }, "In"), el("span", { class: "key series-1" }, "Out"));
  const gauges = [gauge("memory"), gauge("store"), gauge("temp")];

  root.append(
    heading("Overview", uptime, state), attentionCard(signal), figures, backlogs,
    card("Messages per second", legend, traffic.element),
    el("div", { class: "thirds" }, ...gauges.map((g) => g.element)),
    el("div", { class: "halves" }, card("Protocols", null, protocols), card("Not delivered", el("span", { class: "muted" }, "since the start"), losses)));

  /** @type {Sample[]} */
  let past = [];
  poll(signal, 30_000, async (signal) => {
    /** @type {{samples: Sample[]}} */
    const answer = await call("GET", "samples", { signal });
    past = answer.samples;
  }, () => {}); // the shell says that the broker is away

  watch(signal, (stats) => {
    past = past.filter((s) => Date.parse(s.time) >= Date.parse(stats.started)); // a restart resets the counters
    /** @param {"received" | "sent"} key */
    const points = (key) => perSecond(withPast(past, key, levels(total(key))));
    patch(uptime, `Up for ${span((Date.parse(stats.time) - Date.parse(stats.started)) / 1000)}`);
    patch(state, stats.blocked > 0 ? badge(`${counted(stats.blocked, "producer")} blocked`, "danger") : badge("No producer blocked", "good"));
    patch(figures,
      figure("Messages in", `${count(rateNow(total("received")))}/s`, `${size(rateNow(total("received_bytes")))}/s`),
      figure("Messages out", `${count(rateNow(total("sent")))}/s`, `${size(rateNow(total("sent_bytes")))}/s`),
      figure("Clients", count(total("clients")(stats)), counted(stats.subscriptions, "subscription")),
      figure("Queues", count(stats.queues), counted(stats.retained, "retained message")));
    traffic.show([{ name: "In", points: points("received") }, { name: "Out", points: points("sent") }]);
    for (const g of gauges) g.show(stats, past);
    patch(backlogs, stats.large_backlogs.length > 0 && backlogCard(stats.large_backlogs));
    patch(protocols, protocolTable(stats));
    patch(losses, lossTable(stats));
  });
}

/** @param {keyof Stats["usage"]} name */
function gauge(name) {
  const title = sentence(name);
  const [share, amount, fill] = [el("span"), el("p", { class: "amount" }), el("div")];
  const meter = el("div", { class: "meter", role: "meter", "aria-label": title }, fill);
  const history = chart({ label: `${title} in use over time`, format: size, base: 1024 });
  return {
    element: card(title, share, el("div", { class: "gauge" }, amount, meter), history.element),
    /** @param {Stats} stats @param {Sample[]} past */
    show(stats, past) {
      const { used, limit } = stats.usage[name];
      const percent = limit > 0 ? Math.min(Math.round((100 * used) / limit), 100) : 0;
      const tone = percent >= 90 ? "danger" : percent >= 75 ? "warning" : "";
      patch(share, limit > 0 && badge(`${percent}%`, tone));
      patch(amount, el("strong", {}, size(used)), el("span", { class: "muted" }, limit > 0 ? ` of ${size(limit)}` : " with no limit"));
      meter.className = `meter ${tone}`;
      meter.ariaValueNow = String(percent);
      fill.style.width = `${percent}%`;
      history.show([{ name: "Used", points: withPast(past, name, levels((s) => s.usage[name].used)) }], limit);
    },
  };
}

/** @param {LargeBacklog[]} backlogs */
const backlogCard = (backlogs) =>
  card("Backlogs are filling the store", el("span", { class: "muted" }, "Bring their consumers back, or purge or bound them"), table([
    { title: "Backlog", cell: (b) => el("span", { class: "named" },
      el("a", { href: path`#/queues/${b.name}` }, b.name), b.blocking && badge("holds publishers back", "danger")) },
    { title: "A rule that would drop its oldest", kind: "minor", cell: (b) => el("code", {}, b.rule) },
    { title: "Size", kind: "number", cell: (b) => size(b.bytes) },
  ], backlogs, (b) => b.name));

/** @param {Stats} stats */
function protocolTable(stats) {
  const names = Object.keys(stats.protocols).sort();
  if (names.length === 0) return empty("clients", "No client yet", "Each protocol appears with its first client.");
  /** @param {string} name @param {keyof Traffic} key */
  const rate = (name, key) => tally(Math.round(rateNow((s) => s.protocols[name]?.[key] ?? 0)));
  return table([
    { title: "Protocol", cell: (name) => el("a", { href: `#/clients?protocol=${encodeURIComponent(name)}` }, protocolName(name)) },
    { title: "Clients", kind: "number", cell: (name) => tally(stats.protocols[name].clients) },
    { title: "In/s", kind: "number", cell: (name) => rate(name, "received") },
    { title: "Out/s", kind: "number", cell: (name) => rate(name, "sent") },
  ], names, (name) => name);
}

/** @param {Stats} stats */
function lossTable({ dead, dropped, refused }) {
  const reasons = Object.keys({ ...dead, ...dropped }).filter((reason) => dead[reason] || dropped[reason]).sort();
  if (reasons.length === 0 && refused === 0) return empty("check", "Nothing lost", "No message has been dead-stored, dropped or refused.");
  return el("div", {},
    reasons.length > 0 && table([
      { title: "Reason", cell: (reason) => sentence(reason.replaceAll("_", " ")) },
      { title: "Dead-stored", kind: "number", cell: (reason) => tally(dead[reason] ?? 0) },
      { title: "Dropped", kind: "number", cell: (reason) => tally(dropped[reason] ?? 0) },
    ], reasons, (reason) => reason),
    refused > 0 && el("p", { class: "card-foot muted" }, `${counted(refused, "message")} refused on publishing.`));
}
