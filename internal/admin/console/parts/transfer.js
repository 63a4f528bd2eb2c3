// The dialogs that take messages out of a queue: purge, move and redrive.

/** @import { Child } from "../dom.js" */
/** @import { Terms } from "../types.js" */
import { call, path, Refusal } from "../api.js";
import { el } from "../dom.js";
import { counted, reason, typedAddress } from "../format.js";
import { askCounted } from "./dialog.js";
import { banner, field, input } from "./layout.js";

/** Returns the id that keeps an action from all that is published from now on. @param {string} route @param {AbortSignal} signal */
async function lastId(route, signal) {
  /** @type {Terms} */
  const { last_id } = await call("GET", route, { signal });
  return last_id;
}

/** @param {number} n @param {string} noun @param {string} selector @returns {Child[]} */
const chosen = (n, noun, selector) => [el("strong", {}, counted(n, noun)), ...(selector ? [n === 1 ? " that matches " : " that match ", el("code", {}, selector)] : [])];

/** @param {string} name @param {string} selector @param {() => void} done */
export function purgeQueue(name, selector, done) {
  const route = path`queues/${name}`;
  const withLetters = input({ type: "checkbox", name: "with_letters" });
  const lettersText = el("span");
  const lettersChoice = el("label", { class: "checkbox", hidden: true }, withLetters, lettersText);
  askCounted({ title: `Purge ${name}?`, fields: [lettersChoice], danger: true, async plan(signal) {
    const query = { selector, up_to: await lastId(route, signal) };
    /** @type {{purged: number, unacked: number, dead_purged: number}} */
    const found = await call("POST", `${route}/purge`, { signal, query: { ...query, dry_run: true } });
    lettersChoice.hidden = found.dead_purged === 0;
    lettersText.textContent = `Also delete the ${counted(found.dead_purged, "dead letter")} that came from this queue`;
    const letters = withLetters.checked ? found.dead_purged : 0;
    /** @param {number} messages @param {number} letters */
    const both = (messages, letters) => counted(messages, "message") + (letters > 0 ? ` and ${counted(letters, "dead letter")}` : "");
    return {
      content: [
        el("p", {}, ...chosen(found.purged, "message", selector), letters > 0 && ` and ${counted(letters, "dead letter")}`, " will be gone for good. Any that arrive from now on stay."),
        found.unacked > 0 && el("p", { class: "muted" }, `Consumers keep the ${counted(found.unacked, "message")} already on the wire.`),
      ],
      verb: `Purge ${both(found.purged, letters)}`,
      act: found.purged + letters > 0 && (async (signal) => {
        /** @type {{purged: number, dead_purged: number}} */
        const report = await call("POST", `${route}/purge`, { signal, query: { ...query, limit: found.purged, keep_dead: letters === 0, dead_limit: letters } });
        done();
        return `Purged ${both(report.purged, report.dead_purged)}.`;
      }),
    };
  } });
}

/** @param {string} filter @param {() => void} done */
export function purgeTopic(filter, done) {
  const route = path`topics/${filter}`;
  askCounted({ title: `Purge ${filter}?`, danger: true, async plan(signal) {
    const query = { up_to: await lastId(route, signal) };
    /** @type {{purged: number}} */
    const found = await call("POST", `${route}/purge`, { signal, query: { ...query, dry_run: true } });
    return {
      content: [el("p", {}, el("strong", {}, counted(found.purged, "message")), " under ", el("code", {}, filter),
        " will be gone for good: the retained ones and the history, in rooms too. Backlogs keep what they hold.")],
      verb: `Purge ${counted(found.purged, "message")}`,
      act: found.purged > 0 && (async (signal) => {
        /** @type {{purged: number}} */
        const report = await call("POST", `${route}/purge`, { signal, query: { ...query, limit: found.purged } });
        done();
        return `Purged ${counted(report.purged, "message")}.`;
      }),
    };
  } });
}

const transfers = {
  move: { verb: "Move", past: "Moved", noun: "message", label: "To", terms: "in order, and with their headers" },
  redrive: { verb: "Redrive", past: "Redrove", noun: "dead letter", label: "Or send them elsewhere", terms: "with a fresh time to live and delivery count" },
};

/**
 * @param {keyof transfers} kind @param {string} name of the queue
 * @param {{selector?: string, origin?: string}} which origin is where a redrive's letters came from, if all from one place
 * @param {() => void} done
 */
export function transfer(kind, name, { selector = "", origin }, done) {
  const { verb, past, noun, label, terms } = transfers[kind];
  const route = path`queues/${name}`;
  const to = input({ name: "to", placeholder: "queue:NAME" });
  const most = input({ name: "limit", inputmode: "numeric", placeholder: "all" });
  /** @param {Record<string, string | number | boolean>} query @param {AbortSignal} signal */
  async function request(query, signal) {
    /** @type {{moved?: number, redriven?: number}} */
    const report = await call("POST", `${route}/${kind}`, { signal, query });
    return report.moved ?? report.redriven ?? 0;
  }
  const fields = [el("div", { class: "fields" }, field(label, to), field("At most, oldest first", most))];
  askCounted({ title: `${verb} ${noun}s from ${name}`, fields, async plan(signal) {
    const target = typedAddress(to.value);
    if (kind === "move" && !target) return { content: [el("p", { class: "muted" }, "Name a queue, or topic:NAME.")], verb };
    const query = { selector, to: target, up_to: await lastId(route, signal) };
    /** @type {Refusal | undefined} */
    let obstacle;
    const n = await request({ ...query, limit: most.value.trim(), dry_run: true }, signal).catch((error) => {
      if (!(error instanceof Refusal && error.progress > 0)) throw error;
      return (obstacle = error).progress;
    });
    const place = target || origin;
    return {
      title: `${verb} ${counted(n, noun)}?`,
      content: [
        el("p", {}, ...chosen(n, noun, origin ? "" : selector), " will go to ", place ? el("strong", {}, place) : "where they came from", `, ${terms}.`),
        obstacle && banner("warning", "The others stay.", reason(obstacle)),
      ],
      verb: `${verb} ${counted(n, noun)}`,
      act: n > 0 && (async (signal) => `${past} ${counted(await request({ ...query, limit: n }, signal).finally(done), noun)}.`),
    };
  } });
}
