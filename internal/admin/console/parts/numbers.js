// A chart of one number in a topic's bodies.

/** @import { Message } from "../types.js" */
import { el } from "../dom.js";
import { watch } from "../pulse.js";
import { chart } from "./chart.js";
import { card } from "./layout.js";

const keptPoints = 1000;
const mostNumbers = 50;
const deepest = 8;

const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

/**
 * Yields each number in a JSON value with its path, as a selector writes it.
 * @param {unknown} value @returns {Generator<[string, number]>}
 */
function* numbersIn(value, path = "$", depth = 0) {
  if (typeof value === "number" && Number.isFinite(value)) yield [path, value];
  if (!(value instanceof Object) || depth === deepest) return;
  for (const [key, inner] of Object.entries(value)) {
    const step = Array.isArray(value) ? `[${key}]` : /^[a-z_]\w*$/i.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
    yield* numbersIn(inner, path + step, depth + 1);
  }
}

/** @param {Message} m @returns {unknown} */
function parse(m) {
  try {
    return m.truncated ? undefined : JSON.parse(m.body ?? "");
  } catch {
    return undefined; // a body that is not JSON has no numbers
  }
}

/** It stays hidden until a body has a number, and for a filter with wildcards. @param {string} topic @param {AbortSignal} signal */
export function numberChart(topic, signal) {
  const plot = chart({ label: `A number in the bodies on ${topic}`, format: precise.format });
  const choice = el("select", { "aria-label": "Number to chart", onchange: draw });
  const latest = el("strong");
  const element = card(el("span", { class: "named" }, "Chart", latest), choice, plot.element);
  element.hidden = true;
  /** @type {Map<string, [number, number][]>} */
  const series = new Map();
  let now = 0;

  function draw() {
    const points = series.get(choice.value) ?? [];
    const last = points.at(-1);
    if (!last) return;
    element.hidden = false;
    latest.textContent = precise.format(last[1]);
    plot.show([{ name: choice.value, points: [...points, [Math.max(now, last[0]), last[1]]] }]);
  }
  /** @param {Message} m */
  function add(m) {
    if (m.name !== topic) return;
    const time = Date.parse(m.time);
    for (const [path, value] of numbersIn(parse(m))) {
      if (!series.has(path) && series.size < mostNumbers) {
        series.set(path, []);
        choice.append(el("option", { value: path }, path));
      }
      const points = series.get(path);
      if (!points || time < (points.at(-1)?.[0] ?? 0)) continue; // a retained message comes again after an outage
      points.push([time, value]);
      if (points.length > keptPoints) points.shift();
    }
  }
  watch(signal, (stats) => {
    now = Date.parse(stats.time);
    draw();
  });
  return { element, add };
}
