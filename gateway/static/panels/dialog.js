/** Modal dialogs, and the fields and fact lists that go in them. */

import { make } from "../dom.js";
import { errorMessage } from "../notices.js";

/**
 * @typedef {object} DialogSpec
 * @property {string} title
 * @property {(Node | string)[]} content
 * @property {{name: string, run: () => unknown}} [action] if it fails, the dialog stays open with the error
 * @property {HTMLElement} [aside] an extra button in the footer
 * @property {boolean} [isRequired] leaves out the Cancel button
 */

/** @param {DialogSpec} spec */
export function openDialog({ title, content, action, aside, isRequired = false }) {
  const problem = make("p", { className: "error", role: "alert" });
  const dismiss = make(
    "button",
    { type: "button", onclick: () => dialog.close() },
    action ? "Cancel" : "Close",
  );
  const submit = action && make("button", { className: "primary" }, action.name);
  const footer = make("footer", {}, aside ?? "", isRequired ? "" : dismiss, submit ?? "");
  const form = make("form", {}, make("h2", {}, title), ...content, problem, footer);
  const dialog = make("dialog", { ariaLabel: title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!submit) return;
    submit.disabled = true;
    try {
      await action.run();
      dialog.close();
    } catch (error) {
      problem.textContent = errorMessage(error);
    }
    submit.disabled = false;
  };
  dialog.addEventListener("close", () => dialog.remove());
  dismiss.autofocus = !form.querySelector("input");
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} name
 * @param {Record<string, string | number | boolean>} properties of the input
 */
export function field(name, properties = {}) {
  const input = Object.assign(make("input"), { autocomplete: "off" }, properties);
  return { input, label: make("label", {}, name, input) };
}

/** @param {{label: HTMLElement}[]} fields */
export const fieldRow = (...fields) => make("div", { className: "row" }, ...fields.map(({ label }) => label));

/** @param {string} text */
export const hint = (text) => make("p", { className: "hint" }, text);

/** @param {string[][]} pairs */
export function facts(pairs, className = "facts") {
  return make(
    "dl",
    { className },
    ...pairs.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]),
  );
}
