// The small pieces that views are laid out with.

/** @import { Attributes, Child } from "../dom.js" */
import { Refusal } from "../api.js";
import { el, patch } from "../dom.js";
import { reason } from "../format.js";
import { icon } from "./icons.js";

export const logo = () => el("div", { class: "logo" }, el("img", { src: "console/logo.svg", alt: "", width: 28, height: 28 }), "Bridge");

/** @param {string} title @param {Child} note @param {...Child} actions */
export const heading = (title, note, ...actions) =>
  el("div", { class: "heading" },
    el("div", {}, el("h1", {}, title), el("p", { class: "muted" }, note)),
    el("div", { class: "actions" }, ...actions));

/** @param {Child} title @param {Child} aside @param {...Child} content */
export const card = (title, aside, ...content) =>
  el("section", { class: "card" }, el("div", { class: "card-head" }, el("h2", {}, title), aside), ...content);

/** @param {string} label @param {string} value @param {Child} [note] */
export const figure = (label, value, note) =>
  el("div", { class: "figure" }, el("dt", {}, label), el("dd", {}, el("strong", {}, value), el("span", {}, note)));

/** @param {string} text @param {"" | "good" | "warning" | "danger" | "accent"} [tone] */
export const badge = (text, tone = "") => el("span", { class: `badge ${tone}` }, text);

/** @param {string} iconName @param {string} title @param {string} text */
export const empty = (iconName, title, text) =>
  el("div", { class: "empty" }, icon(iconName), el("strong", {}, title), el("p", {}, text));

/** @param {"warning" | "danger"} tone @param {string} title @param {string} [text] @param {Child} [action] */
export const banner = (tone, title, text, action) =>
  el("div", { class: `banner ${tone}` }, icon("alert"), el("p", {}, el("strong", {}, title), " ", text), action);

/** @param {string} text @param {() => void} onclick @param {string} [kind] */
export const button = (text, onclick, kind = "") => el("button", { type: "button", class: `button ${kind}`, onclick }, text);

/** @param {string} iconName @param {string} label @param {() => void} onclick */
export const iconButton = (iconName, label, onclick) =>
  el("button", { type: "button", class: "icon-button", "aria-label": label, title: label, onclick }, icon(iconName));

/** Says which permissions the user lacks, of those that a view needs. @param {string[]} allowed @param {string[]} needed */
export function lacking(allowed, needed) {
  const missing = needed.filter((action) => !allowed.includes(action));
  const list = new Intl.ListFormat("en", { type: "disjunction" }).format(missing);
  return missing.length > 0 && el("p", { class: "lacking" }, icon("lock"), `You have no permission to ${list} here.`);
}

/** @param {Attributes} attributes */
export const input = (attributes) => el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => el("label", { class: "field" }, el("span", {}, label), control);

/** @param {string} label @param {HTMLInputElement} box */
export const checkbox = (label, box) => el("label", { class: "checkbox" }, box, label);

/** A place for what went wrong in a view's last refresh. That the broker is away, the shell says. */
export function problem() {
  const element = el("div", { role: "alert" });
  /** @param {unknown} [error] */
  const report = (error) => patch(element, !!error && !(error instanceof Refusal && error.status === 0) && banner("danger", reason(error)));
  return { element, report };
}

/** The second half of a double click must not send a form again, however quick the broker is. */
const repeatMilliseconds = 500;

/**
 * A form that stays put while submit runs, and shows what it throws.
 * @param {() => Promise<void>} submit @param {Child[]} content @param {Child[]} buttons
 */
export function form(submit, content, buttons) {
  const failure = el("p", { class: "failure", role: "alert" });
  const element = el("form", { class: "form" }, ...content, failure, el("div", { class: "actions" }, ...buttons));
  /** @type {(value?: unknown) => void} */
  let settle = () => {};
  element.addEventListener("input", () => settle()); // what follows an edit is no repeat
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    failure.textContent = "";
    const settled = new Promise((resolve) => {
      settle = resolve;
      setTimeout(resolve, repeatMilliseconds);
    });
    await submit().then(() => settled, (error) => (failure.textContent = reason(error)));
    element.ariaBusy = null;
  });
  // Nor may a double click on the button that opens a dialog answer that dialog.
  element.addEventListener("click", (event) => event.detail > 1 && event.target instanceof HTMLButtonElement && event.preventDefault());
  return element;
}
