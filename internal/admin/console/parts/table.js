// Tables, and the search and paging around them.

/** @import { Child } from "../dom.js" */
import { recall, remember } from "../address.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { icon } from "./icons.js";
import { iconButton, input } from "./layout.js";

/**
 * On a narrow screen the minor columns fold into a line under their row.
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Child, kind?: string}} Column kind holds any of: number, minor, action
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => string | number} key
 */
export const table = (columns, rows, key) =>
  el("div", { class: "table" }, el("table", {},
    el("thead", {}, el("tr", {}, ...columns.map((c) => el("th", { scope: "col", class: c.kind }, el("span", {}, c.title))))),
    el("tbody", {}, ...rows.flatMap((row) => [
      el("tr", { "data-key": key(row) }, ...columns.map((c) => el("td", { class: c.kind }, c.cell(row)))),
      folded(columns, row, key(row))]))));

/** @template Row @param {Column<Row>[]} columns @param {Row} row @param {string | number} key */
function folded(columns, row, key) {
  const minor = columns.filter((c) => c.kind?.includes("minor"));
  return minor.length > 0 && el("tr", { class: "folded", "data-key": `\n${key}` }, el("td", { colspan: columns.length - minor.length },
    el("dl", {}, ...minor.map((c) => el("div", {}, el("dt", {}, c.title), el("dd", {}, c.cell(row)))))));
}

/** A count in which zero steps back. @param {number} n */
export const tally = (n) => el("span", { class: n === 0 ? "faint" : undefined }, count(n));

/** Its text is kept in the address. @param {string} label @param {() => void} onchange is called once the user pauses */
export function searchBox(label, onchange) {
  let timer = 0;
  const box = input({ type: "search", placeholder: label, "aria-label": label, value: recall("search"), oninput() {
    remember("search", box.value);
    clearTimeout(timer);
    timer = setTimeout(onchange, 150);
  } });
  return { element: el("div", { class: "search" }, icon("search"), box), text: () => box.value.trim() };
}

/** Walks through pages by the API's cursors. @param {() => void} onchange */
export function pager(onchange) {
  /** The pages before this one. @type {{next: string, length: number}[]} */
  const passed = [];
  let current = { next: "", length: 0 };
  const range = el("span", { class: "muted" });
  const previous = iconButton("previous", "Previous page", () => passed.pop() && onchange());
  const next = iconButton("next", "Next page", () => {
    if (!current.next) return;
    passed.push(current);
    current = { next: "", length: 0 };
    onchange();
  });
  const element = el("div", { class: "pager", hidden: true }, range, previous, next);
  return {
    element,
    after: () => passed.at(-1)?.next ?? "",
    rewind() {
      passed.length = 0;
      onchange();
    },
    /** @param {number} length @param {{next: string, total?: number}} page */
    show(length, page) {
      current = { next: page.next, length };
      if (length === 0 && passed.pop()) onchange(); // the page has emptied meanwhile
      const before = passed.reduce((n, p) => n + p.length, 0);
      range.textContent = `${count(before + 1)}–${count(before + length)}` + (page.total ? ` of ${count(page.total)}` : "");
      // Not `disabled`, which would take the keyboard's focus away on the last page.
      previous.ariaDisabled = String(passed.length === 0);
      next.ariaDisabled = String(!page.next);
      element.hidden = passed.length === 0 && !page.next;
    },
  };
}
