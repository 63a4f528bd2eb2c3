// The broker's totals over the last minutes. They are gathered in every view, so the charts have a past.

/** @import { Stats } from "./types.js" */
import { call, Refusal } from "./api.js";
import { poll } from "./poll.js";

const keptMilliseconds = 5 * 60 * 1000;

// A broker that hangs keeps its connections open, so only waiting tells.
const patienceMilliseconds = 5000;

/** Oldest first. @type {Stats[]} */
export const samples = [];

const events = new EventTarget();

/** @param {AbortSignal} signal @param {(error?: unknown) => void} report */
export function gather(signal, report) {
  samples.length = 0;
  poll(signal, 1000, async (signal) => {
    const patience = AbortSignal.timeout(patienceMilliseconds);
    /** @type {Stats} */
    const stats = await call("GET", "stats", { signal: AbortSignal.any([signal, patience]) }).catch((error) => {
      throw patience.aborted ? new Refusal(0, "The broker does not answer.") : error;
    });
    if (samples[0]?.started !== stats.started) samples.length = 0; // a restart resets the counters
    samples.push(stats);
    while (Date.parse(stats.time) - Date.parse(samples[0].time) > keptMilliseconds) samples.shift();
    events.dispatchEvent(new Event("sample"));
  }, report);
}

/** Calls show with the newest sample, now and whenever one comes. @param {AbortSignal} signal @param {(stats: Stats) => void} show */
export function watch(signal, show) {
  const update = () => samples.length > 0 && show(samples[samples.length - 1]);
  events.addEventListener("sample", update, { signal });
  update();
}

/** @param {(stats: Stats) => number} read @returns {[number, number][]} times and values */
export const levels = (read) => samples.map((stats) => [Date.parse(stats.time), read(stats)]);

/** @param {(stats: Stats) => number} read a counter @returns {[number, number][]} times and increases per second */
export const rates = (read) => perSecond(levels(read));

/** @param {[number, number][]} points times and a counter's values @returns {[number, number][]} */
export function perSecond(points) {
  return points.slice(1).map(([time, value], i) => [time, (Math.max(value - points[i][1], 0) * 1000) / Math.max(time - points[i][0], 1)]);
}
