// What queues and topics have in common: their names in each protocol, and their rule.

/** @import { Rule, RuleKey, Spelling, Terms } from "../types.js" */
import { call } from "../api.js";
import { el } from "../dom.js";
import { counted, typedAddress } from "../format.js";
import { askCounted, countLimit, toast } from "./dialog.js";
import { badge, banner, field, iconButton, input } from "./layout.js";

/** @type {{key: RuleKey, label: string, example: string}[]} */
const keys = [
  { key: "ttl", label: "Time to live", example: "90s, 7d or none" },
  { key: "max_deliveries", label: "Max deliveries", example: "5 or none" },
  { key: "max_messages", label: "Max messages", example: "100000 or none" },
  { key: "max_bytes", label: "Max bytes", example: "200 mb or none" },
  { key: "when_full", label: "When full", example: "" },
  { key: "dead_store", label: "Dead store", example: "queue:NAME or none" },
  { key: "history", label: "History", example: "50 or none" },
];

/** @param {Spelling[]} names */
export const namesList = (names) =>
  el("dl", { class: "pairs names" }, ...names.map(({ protocol, name }) =>
    el("div", { "data-key": `${protocol} ${name}` }, el("dt", {}, protocol), el("dd", {}, el("code", {}, name),
      // Browsers offer the clipboard only on https and on loopback.
      isSecureContext && iconButton("copy", `Copy the ${protocol} name`, () => navigator.clipboard.writeText(name).then(() => toast("Copied.")))))));

/** @param {NonNullable<Rule["retry"]>} retry @param {number} immediate */
const retryText = ({ delay, factor, max }, immediate) =>
  [immediate > 0 ? `${immediate} at once, then after ${delay}` : `after ${delay}`, factor > 1 && `×${factor}`, factor > 1 && max !== "none" && `up to ${max}`].filter(Boolean).join(", ");

/** @param {Terms} terms */
export function ruleList({ policy, declared, failure_store, immediate_retries }) {
  /** @param {keyof Rule} key @param {string} label @param {string} [value] */
  const row = (key, label, value) => !!value && el("div", { "data-key": key }, el("dt", {}, label),
    el("dd", {}, el("span", { class: value === "none" ? "faint" : undefined }, value), !!declared[key] && badge("declared", "accent")));
  return el("dl", { class: "pairs rule" },
    ...keys.map(({ key, label }) => row(key, label, policy[key])),
    failure_store !== policy.dead_store && el("div", { "data-key": "failure_store" }, el("dt", {}, "Failed messages"), el("dd", {}, failure_store)),
    row("retry", "Retry", policy.retry && retryText(policy.retry, immediate_retries)));
}

/**
 * The fields of a rule. Keys that have no field are kept as they were declared.
 * @param {Rule} declared @param {Rule} policy what holds now
 */
export function ruleFields(declared, policy) {
  const fields = keys.filter(({ key }) => key !== "history" || key in policy).map(({ key, label, example }) => {
    const configured = !declared[key] && policy[key] !== "none" && policy[key] && `Now ${policy[key]}`;
    const control = key === "when_full"
      ? el("select", { name: key }, ...["", "block", "reject", "drop_oldest"].map((value) => el("option", { value }, value || configured || "As configured")))
      : input({ name: key, placeholder: configured || example });
    control.value = declared[key] ?? "";
    return { key, label, control };
  });
  return {
    element: el("div", { class: "fields" }, ...fields.map(({ label, control }) => field(label, control))),
    /** @returns {Rule} */
    read: () => ({ ...declared, ...Object.fromEntries(fields.map(({ key, control }) => [key, typedAddress(control.value) || undefined])) }),
    /** Takes over somebody else's change, in the fields that the user has left alone. @param {Rule} theirs */
    merge(theirs) {
      for (const { key, control } of fields) if (control.value === (declared[key] ?? "")) control.value = theirs[key] ?? "";
      declared = theirs;
    },
  };
}

/** @param {string} route of the queue or the topic @param {Terms} terms @param {() => void} done */
export function editRule(route, terms, done) {
  const rule = ruleFields(terms.declared, terms.policy);
  const limit = countLimit("Save it even if more messages arrive meanwhile");
  askCounted({
    title: `Rule for ${terms.name}`,
    fields: [el("p", { class: "muted" }, "What you set here is kept across restarts and wins over the configuration file. An empty field leaves it to the file."), rule.element, limit.element],
    verb: "Save",
    async plan(signal) {
      /** @type {Terms} */
      const known = await call("GET", route, { signal });
      rule.merge(known.declared);
      const [body, revision] = [rule.read(), known.revision];
      /** @type {{displaced: number}} */
      const { displaced } = await call("PUT", route, { signal, body, query: { revision, dry_run: true } });
      return {
        content: [
          revision !== terms.revision && banner("warning", "Somebody else has changed this rule.", `It is now ${summary(known.declared)}. The fields that you had not edited have followed.`),
          displaced > 0 && banner("danger", `${counted(displaced, "message")} no longer ${displaced === 1 ? "fits" : "fit"}.`, "The oldest go to the dead store if there is one, and are otherwise gone for good."),
        ],
        verb: displaced > 0 ? `Save and displace ${counted(displaced, "message")}` : "Save",
        danger: displaced > 0,
        async act(signal) {
          await limit.hold(displaced, (limit) => call("PUT", route, { signal, body, query: { revision, limit } }));
          done();
          return "Saved the rule.";
        },
      };
    },
  });
}

/** @param {Rule} rule */
const summary = (rule) => Object.entries(rule).map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join(", ") || "empty";
