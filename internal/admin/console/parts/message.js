// One message: a line that opens to its headers and body. Whatever it holds is shown as text.

/** @import { Message } from "../types.js" */
import { el } from "../dom.js";
import { clock, moment, size } from "../format.js";
import { bodyView, bytesOf, hex, visible } from "./body.js";
import { icon } from "./icons.js";
import { badge } from "./layout.js";

/** How much of a body the console asks for. */
export const maxBody = 16 << 10;

/**
 * @param {Message} m @param {string} [place] the queue that is being browsed, whose name needs no repeating
 * @param {() => Promise<Message | undefined>} [whole] fetches it with all of its body
 */
export function messageRow(m, place, whole) {
  const cause = m.headers["dead-reason"];
  const row = el("details", { class: "message" },
    el("summary", {}, icon("next"),
      el("time", { datetime: m.time, class: "muted" }, clock(m.time)),
      m.name !== place && el("bdi", { class: "message-name" }, m.name),
      !!m.retained && badge("retained", "accent"),
      !!cause && badge(cause, "warning"),
      m.attempts > 0 && badge(`failed ${m.attempts}×`, "warning"),
      el("code", { class: "message-preview" }, preview(m)),
      el("span", { class: "muted message-size" }, size(m.size))));
  row.addEventListener("toggle", async () => {
    const shown = row.appendChild(details(m));
    const all = m.truncated && (await whole?.().catch(() => undefined)); // or else it says that it is only a part
    if (all) shown.replaceWith(details(all));
  }, { once: true });
  return row;
}

/** @param {Message} m */
function preview(m) {
  if (m.body === undefined) return el("span", { class: "muted" }, hex(bytesOf(m).subarray(0, 32)));
  return m.body === "" ? el("span", { class: "faint" }, "empty") : visible(m.body.slice(0, 240));
}

/** @param {Message} m */
function details(m) {
  const fields = [
    ["Id", m.id], ["Sent to", m.source], ["Published", moment(m.time)], ["Expires", m.expires && moment(m.expires)],
    ["Due", m.due && moment(m.due)], ["Persistent", m.persistent ? "yes" : "no"], ["Content type", m.content_type],
    ["Reply to", m.reply_to], ["Correlation id", m.correlation_id], ["Group", m.group], ["Priority", String(m.priority)],
    ["Failed attempts", String(m.attempts + (Number(m.headers["dead-deliveries"]) || 0))],
  ].filter(([, value]) => value);
  const headers = m.header_list?.map((h) => [h.name, h.value]) ?? Object.entries(m.headers);
  /** @param {(string | undefined)[][]} pairs */
  const rows = (pairs) => pairs.flatMap(([name = "", value = ""]) => [el("dt", {}, visible(name)), el("dd", {}, visible(value))]);
  return el("div", { class: "message-details" },
    el("dl", { class: "pairs" }, ...rows(fields)),
    headers.length > 0 && el("dl", { class: "pairs headers" }, ...rows(headers)),
    bodyView(m));
}
