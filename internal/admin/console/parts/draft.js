// The fields of a message to publish.

import { call } from "../api.js";
import { el } from "../dom.js";
import { checkbox, field, input } from "./layout.js";

/** @param {boolean} forTopic */
export function draftFields(forTopic) {
  const body = el("textarea", { name: "body", rows: 3, spellcheck: "false" });
  const headers = el("textarea", { name: "headers", rows: 1, spellcheck: "false", placeholder: "name: value" });
  const ttl = input({ name: "ttl", placeholder: "none" });
  const retain = input({ type: "checkbox", name: "retain" });
  const waiting = el("p", { class: "muted", role: "status", hidden: true }, "The broker has not taken it yet; a limit may be reached. Cancel takes it back.");
  return {
    elements: [
      field("Body", body),
      el("div", { class: "fields" }, field("Headers, one a line", headers), field("Time to live", ttl)),
      forTopic && checkbox("Retain for later subscribers", retain),
      waiting,
    ],
    /** @param {string} to queue:NAME or topic:NAME @param {AbortSignal} signal takes back a publish that is blocked */
    async publish(to, signal) {
      const draft = { to, body: body.value, header_list: parseHeaders(headers.value), ttl: ttl.value.trim(), retain: retain.checked };
      const timer = setTimeout(() => (waiting.hidden = false), 1000);
      await call("POST", "messages", { body: draft, signal }).finally(() => {
        clearTimeout(timer);
        waiting.hidden = true;
      });
    },
  };
}

/** @param {string} text */
const parseHeaders = (text) =>
  text.split("\n").filter((line) => line.trim()).map((line) => {
    const colon = line.indexOf(":");
    const name = line.slice(0, Math.max(colon, 0)).trim();
    if (!name) throw new Error(`Write the header “${line}” as name: value.`);
    return { name, value: line.slice(colon + 1).trim() };
  });
