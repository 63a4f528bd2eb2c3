// A live line chart. The lines stretch with their box; the labels are text beside it, so they do not.

import { el, patch, svg } from "../dom.js";
import { span } from "../format.js";

/** @typedef {{name: string, points: [number, number][]}} Series times in milliseconds, and values */

const shortestMilliseconds = 20_000;

/** The least round number that holds value, and whose half is round too. @param {number} value @param {number} base */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  const steps = base === 10 ? [2, 3, 4, 6, 8, 10] : [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];
  return unit * (steps.find((step) => step * unit >= value) ?? base);
}

/** @param {{label: string, format: (value: number) => string, base?: number}} options base is 1024 for bytes */
export function chart({ label, format, base = 10 }) {
  const scale = el("div", { class: "chart-scale", "aria-hidden": "true" });
  const lines = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label });
  const tip = el("div", { class: "chart-tip", hidden: true });
  const plot = el("div", { class: "chart-plot" }, lines, tip);
  const times = el("div", { class: "chart-times", "aria-hidden": "true" });
  /** @type {Series[]} */
  let series = [];
  let limit = 0;
  /** Where the pointer is, from 0 to 1. @type {number | undefined} */
  let pointer;

  function draw() {
    const points = series[0]?.points ?? [];
    const end = points.at(-1)?.[0] ?? 0;
    const width = Math.max(end - (points[0]?.[0] ?? end), shortestMilliseconds);
    const highest = Math.max(0, ...series.flatMap((s) => s.points.map(([, value]) => value)));
    const top = limit > 0 && highest >= limit / 4 ? Math.max(limit, highest) : ceiling(1.1 * highest, base);
    const lowest = Math.min(0, ...series.flatMap((s) => s.points.map(([, value]) => value)));
    const bottom = lowest < 0 ? -ceiling(-1.1 * lowest, base) : 0;
    const x = (/** @type {number} */ time) => 100 - (100 * (end - time)) / width;
    const y = (/** @type {number} */ value) => (100 * (top - value)) / (top - bottom);
    const at = pointer === undefined ? -1 : points.findIndex(([time]) => x(time) >= 100 * (pointer ?? 0));

    lines.replaceChildren(
      svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      ...series.filter((s) => s.points.length > 0).map((s, i) => {
        const line = "M" + s.points.map(([time, value]) => `${x(time).toFixed(2)} ${y(value).toFixed(2)}`).join("L");
        return svg("g", { class: `series-${i}` },
          svg("path", { class: "area", d: `${line}V${y(0)}H${x(s.points[0][0])}Z` }), svg("path", { class: "line", d: line }));
      }));
    if (limit > 0 && limit <= top) lines.append(svg("path", { class: "limit", d: `M0 ${y(limit)}H100` }));
    patch(scale, ...[top, (top + bottom) / 2, bottom].map((value) => el("span", {}, format(value))));
    patch(times, el("span", {}, `${span(width / 1000)} ago`), el("span", {}, "now"));

    tip.hidden = at < 0;
    if (at < 0) return;
    const left = x(points[at][0]);
    lines.append(svg("path", { class: "cursor", d: `M${left} 0V100` }));
    tip.style.left = `${left}%`;
    tip.classList.toggle("flipped", left > 50);
    patch(tip, el("span", { class: "muted" }, `${span((end - points[at][0]) / 1000)} ago`),
      ...series.map((s, i) => el("span", { class: `key series-${i}` }, `${s.name} `, el("strong", {}, format(s.points[at][1])))));
  }

  plot.addEventListener("pointermove", (event) => {
    pointer = (event.clientX - plot.getBoundingClientRect().left) / plot.clientWidth;
    draw();
  });
  plot.addEventListener("pointerleave", () => {
    pointer = undefined;
    draw();
  });
  return {
    element: el("div", { class: "chart" }, scale, plot, times),
    /** @param {Series[]} newSeries all at the same times @param {number} [newLimit] */
    show(newSeries, newLimit = 0) {
      [series, limit] = [newSeries, newLimit];
      draw();
    },
  };
}
