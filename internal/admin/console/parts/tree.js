// The tree of topics. Only the branches that are open are asked for, a page of each.

/** @import { Identity, LastValue, TopicRow, TopicRowPage } from "../types.js" */
import { call, follow } from "../api.js";
import { el, patch } from "../dom.js";
import { age, compact, count, counted, size } from "../format.js";
import { poll } from "../poll.js";
import { visible } from "./body.js";
import { icon } from "./icons.js";
import { button, empty, problem } from "./layout.js";
import { searchBox } from "./table.js";

const pageRows = 100;

/** A level with no more topics than this opens its branches by itself, down to this depth. */
const fewTopics = 12;
const deepestUnasked = 8;

/** @param {LastValue} last */
const preview = (last) => (last.body === undefined ? `binary, ${size(last.size)}` : visible(last.body) + (last.truncated ? "…" : ""));

/** @param {TopicRow} row */
const rate = (row) => row.rate > 0 && `${compact(row.rate)}/s`;

/** @param {...(string | false | undefined)} facts */
const note = (...facts) => el("span", { class: "muted tree-note" }, facts.filter(Boolean).join(" · "));

/** @param {Identity} me @param {AbortSignal} signal @param {(filter: string) => void} choose @param {() => string} chosen */
export function topicTree(me, signal, choose, chosen) {
  const [list, foot, trouble] = [el("div", { class: "topic-list" }), el("div"), problem()];
  /** The branches that the user has opened or closed. @type {Map<string, boolean>} */
  const opened = new Map();
  /** For each level, the cursors of the pages up to the one that it shows. @type {Map<string, string[]>} */
  const cursors = new Map();
  const search = searchBox("Search topics", () => {
    cursors.clear();
    refresh();
  });

  /** @param {string} prefix @param {number} depth @param {AbortSignal} signal */
  async function level(prefix, depth, signal) {
    const query = { prefix, search: search.text(), fold: !search.text(), after: cursors.get(prefix)?.at(-1) ?? "", limit: pageRows };
    /** @type {TopicRowPage} */
    const page = await call("GET", "explorer", { signal, query });
    const few = page.total === 1 || page.rows.reduce((n, row) => n + (row.topics ?? 1), 0) <= fewTopics;
    /** @type {HTMLElement[]} */
    const rows = await Promise.all(page.rows.map(async (row) => {
      if (!row.topics) return leaf(row, prefix);
      const open = opened.get(row.name) ?? (chosen().startsWith(row.name) || few && depth < deepestUnasked);
      return branch(row, prefix, open && (await level(row.name, depth + 1, signal)).rows);
    }));
    if (page.next || query.after) rows.push(pagesOf(prefix, page));
    return { rows, page };
  }

  /** @param {TopicRow} row @param {string} prefix */
  const leaf = (row, prefix) =>
    el("button", { class: "tree-row", "data-key": row.name, "aria-label": row.name, "aria-current": row.name === chosen() && "true", onclick: () => choose(row.name) },
      el("span", { class: "tree-name" }, visible(row.name.slice(prefix.length))),
      note(rate(row), row.last?.retained && "retained", row.last && age(row.last.time)),
      row.last && el("code", { class: "tree-value" }, preview(row.last)));

  /** @param {TopicRow} row @param {string} prefix @param {HTMLElement[] | false} children */
  function branch(row, prefix, children) {
    /** @param {Event} event */
    function onclick({ currentTarget }) {
      opened.set(row.name, currentTarget instanceof Element && currentTarget.ariaExpanded !== "true");
      refresh();
    }
    return el("div", { "data-key": row.name },
      el("button", { class: "tree-row", "aria-expanded": String(!!children), onclick },
        el("span", { class: "tree-name" }, icon("next"), visible(row.name.slice(prefix.length))),
        note(rate(row), counted(row.topics ?? 0, "topic"))),
      children && el("div", { class: "tree-level" }, ...children));
  }

  /** @param {string} prefix @param {TopicRowPage} page */
  function pagesOf(prefix, page) {
    const passed = cursors.get(prefix) ?? [];
    /** @param {string[]} to */
    const turn = (to) => () => {
      cursors.set(prefix, to);
      refresh();
    };
    const before = passed.length * pageRows;
    return el("div", { class: "actions tree-pages", "data-key": `\n${passed.length} ${page.next}` },
      el("span", { class: "muted" }, `${count(before + 1)}–${count(before + page.rows.length)} of ${count(page.total)}`),
      passed.length > 0 && button("Previous", turn(passed.slice(0, -1)), "small"),
      !!page.next && button("Next", turn([...passed, page.next]), "small"));
  }

  // The broker measures only while this stream is open. What keeps it from opening shows when the tree is asked for.
  const watch = poll(signal, 2000, async (signal) => void (document.hidden || (await follow("watch", { signal }, () => {}))), () => {});
  document.addEventListener("visibilitychange", watch, { signal });

  const refresh = poll(signal, 2000, async (signal) => {
    const { rows, page } = await level("", 0, signal);
    patch(list, ...rows, page.total === 0 && empty("topics", search.text() ? "No topic matches" : me.admin ? "No topics yet" : "No topic that you may see",
      "Topics show here once something is published to them."));
    patch(foot, page.partial && el("p", { class: "card-foot muted" }, "There are too many topics to measure them all, so some lack their rate and their newest value."));
  }, trouble.report);
  return { element: el("section", { class: "card" }, el("div", { class: "card-head" }, search.element), trouble.element, list, foot), refresh };
}
