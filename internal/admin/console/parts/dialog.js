// Asking before an action, and saying that it is done.

/** @import { Child } from "../dom.js" */
import { Refusal } from "../api.js";
import { el, patch } from "../dom.js";
import { reason } from "../format.js";
import { icon } from "./icons.js";
import { button, checkbox, form, input } from "./layout.js";

/**
 * Does something, and returns the words for what it did. The signal ends if the user gives up.
 * @typedef {(signal: AbortSignal) => Promise<string>} Action
 */

/** @param {string} text */
export function toast(text) {
  const note = el("div", { class: "toast" }, icon("check"), el("span", {}, text));
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), 6000);
}

/**
 * Opens a dialog. Closing it ends the signal, and so the requests that it has made.
 * @param {string} title @param {Child[]} content @param {HTMLButtonElement} confirm @param {() => Promise<void>} submit
 */
function open(title, content, confirm, submit) {
  const closed = new AbortController();
  const heading = el("h2", { id: "dialog-title" }, title);
  const cancel = button("Cancel", () => dialog.close());
  const fields = form(submit, content, [cancel, confirm]);
  let acting = false;
  function onclose() {
    closed.abort();
    dialog.remove();
    if (acting) toast("Cancelled. What the broker had done by then stays done.");
  }
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", { "aria-labelledby": "dialog-title", onclose }, heading, fields);
  document.body.append(dialog);
  dialog.showModal();
  /** @param {Action} act */
  async function run(act) {
    acting = true;
    toast(await act(closed.signal).finally(() => (acting = false)));
    dialog.close();
  }
  return { heading, fields, cancel, run, signal: closed.signal };
}

/**
 * Opens a dialog that stays until its action succeeds or the user gives up.
 * @param {{title: string, content: Child[], verb: string, danger?: boolean, act: Action}} question
 */
export function ask({ title, content, verb, danger = false, act }) {
  const confirm = el("button", { class: `button ${danger ? "destructive" : "primary"}` }, verb);
  /** @type {ReturnType<typeof open>} */
  const dialog = open(title, content, confirm, () => dialog.run(act));
  if (danger) dialog.cancel.focus(); // so that a stray Enter destroys nothing
}

/**
 * What a dry run has found, and the action that is held to that. Without an action there is nothing to do.
 * @typedef {{title?: string, content: Child[], verb: string, danger?: boolean, act?: Action | false}} Plan
 */

/**
 * Is ask for an action that is counted first, and again whenever a field changes. It acts only
 * on a plan that the user has seen, or on one that has nothing to show.
 * @param {{title: string, fields?: Child[], verb?: string, danger?: boolean, plan: (signal: AbortSignal) => Promise<Plan>}} question
 *   with a verb, the user need not wait for the count
 */
export function askCounted({ title, fields = [], verb, danger = false, plan }) {
  const findings = el("div", { class: "findings", role: "status" });
  const confirm = el("button");
  let counting = new AbortController();
  let timer = 0;
  /** @type {Plan | undefined} */
  let shown;

  /** @param {Plan} view @param {boolean} enabled */
  function show(view, enabled) {
    dialog.heading.textContent = view.title ?? title;
    patch(findings, ...view.content);
    confirm.textContent = view.verb;
    confirm.className = `button ${view.danger ?? danger ? "destructive" : "primary"}`;
    confirm.disabled = !enabled;
  }
  function forget() {
    clearTimeout(timer);
    counting.abort();
    shown = undefined;
    show({ content: [!verb && el("p", { class: "muted" }, "Counting…")], verb: verb ?? "Counting…" }, !!verb);
  }
  async function count() {
    forget();
    counting = new AbortController();
    const signal = AbortSignal.any([dialog.signal, counting.signal]);
    try {
      const found = await plan(signal);
      if (!signal.aborted) show((shown = found), !!found.act);
    } catch (error) {
      if (!signal.aborted) show({ content: [el("p", { class: "failure" }, reason(error))], verb: verb ?? "Count again", danger: false }, true);
    }
  }
  async function submit() {
    if (!shown) {
      await count();
      if (findings.hasChildNodes()) return;
    }
    if (!shown?.act) return;
    await dialog.run(shown.act).catch((error) => {
      count(); // a part may be done, or things have changed
      throw error;
    });
  }

  const dialog = open(title, [...fields, findings], confirm, submit);
  dialog.fields.addEventListener("input", () => {
    forget();
    timer = setTimeout(count, 300);
  });
  if (danger) dialog.cancel.focus();
  count();
}

/**
 * Holds an action to the count that was shown. On a busy queue that may never succeed, so
 * after the first refusal the user can choose to include what arrives meanwhile.
 * @param {string} label
 */
export function countLimit(label) {
  const box = input({ type: "checkbox", name: "regardless" });
  const element = checkbox(label, box);
  element.hidden = true;
  return {
    element,
    /** @param {number} counted @param {(limit: number | "") => Promise<unknown>} request */
    async hold(counted, request) {
      await request(box.checked ? "" : counted).catch((error) => {
        if (counted > 0 && error instanceof Refusal && error.status === 409) element.hidden = false;
        throw error;
      });
    },
  };
}
