// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n */
export const compact = (n) => short.format(n);

/** @param {number} n @param {string} noun one whose plural ends in s */
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Counts in 1024s, as the configuration does. @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @param {string} time */
export const age = (time) => span((Date.now() - Date.parse(time)) / 1000);

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The time of day, or the date if that is not today. @param {string} time */
export function clock(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString(undefined, { hourCycle: "h23" });
  return date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

/** @param {string} protocol */
export const protocolName = (protocol) =>
  ["mqtt", "stomp", "amqp", "xmpp", "http"].includes(protocol) ? protocol.toUpperCase() : sentence(protocol);

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const reason = (error) => sentence(error instanceof Error ? error.message : String(error));

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** Takes the stray spaces out of a typed name, such as "queue: pay". @param {string} text */
export const typedAddress = (text) => text.trim().replace(/^(queue|topic)\s*:\s*/i, "$1:");
