/** Keyboard shortcuts, and the dialog that lists them. */

/** @import {Scope} from "../main.js" */
import { button, input, make } from "../dom.js";
import { facts, openDialog } from "./dialog.js";
import { showTab } from "./workspace.js";

const PAN_FRACTION = 0.2;

/** @type {[string, string, string][]} the key, the button that it presses, and what that does */
const KEYS = [
  [" ", "show-paused", "Pause or resume"],
  ["l", "show-live", "Live"],
  ["t", "show-trigger", "Follow captures"],
  ["Shift + A", "arm", "Arm or disarm"],
  ["+", "zoom-in", "Zoom in"],
  ["-", "zoom-out", "Zoom out"],
  ["f", "fit", "Fit"],
  ["g", "go-to", "Go to a date and time"],
  ["z", "box-zoom", "Box zoom"],
  ["c", "cursors-toggle", "Cursors"],
  ["m", "measurements-toggle", "Measurements"],
  ["s", "spectrum-toggle", "Spectrum"],
  ["n", "add-plot", "New plot"],
  ["b", "sidebar-toggle", "Side panel"],
  ["u", "zone", "Local time or UTC"],
  ["d", "theme", "Light or dark"],
  ["?", "help", "This list"],
];

const POINTER = [
  ["Wheel", "Zoom about the pointer"],
  ["Drag", "Pan"],
  ["Shift + drag", "Zoom to a box"],
  ["On an axis", "Drag or scroll to set its scale"],
  ["Double click", "Automatic scale"],
  ["T, A, B", "Drag the trigger or a cursor"],
  ["Signal", "Click to put it on the selected plot, or drag it to any"],
  ["Legend", "Click to hide a trace"],
];

/** @param {Scope} scope */
export function mountShortcuts(scope) {
  const { view } = scope;
  button("help").onclick = showHelp;
  // A button keeps the focus after a click, and would take the next Space for itself.
  addEventListener("click", ({ detail }) => {
    if (detail && document.activeElement?.matches("button:not(dialog *)"))
      /** @type {HTMLElement} */ (document.activeElement).blur();
  });
  addEventListener("keydown", (event) => {
    if (!isShortcut(event)) return;
    const key = nameOfKey(event);
    const id = KEYS.find(([listed]) => listed === key)?.[1];
    if (id && (!event.repeat || id.startsWith("zoom"))) button(id).click();
    else if (key === "arrowleft" || key === "arrowright")
      view.pan((key === "arrowleft" ? -1 : 1) * PAN_FRACTION * view.span_s);
    else if (key === "/") {
      showTab(scope, "signals");
      input("search").focus();
    } else return;
    event.preventDefault();
  });
}

/**
 * Names a key as `KEYS` does. The trigger is shared by all users, so its shortcut needs Shift: a stray key
 * press must not disarm it.
 * @param {KeyboardEvent} event
 */
function nameOfKey({ key, shiftKey }) {
  if (shiftKey && key.toLowerCase() === "a") return "Shift + A";
  return key === "=" ? "+" : key.toLowerCase();
}

/** @param {KeyboardEvent} event */
function isShortcut({ target, key, ctrlKey, metaKey, altKey, defaultPrevented }) {
  if (ctrlKey || metaKey || altKey || defaultPrevented || document.querySelector("dialog[open]"))
    return false;
  const keyConsumers = key === " " ? "input, select, button, summary" : "input, select";
  return !(target instanceof Element && target.matches(keyConsumers));
}

function showHelp() {
  const keys = KEYS.map(([key, , what]) => [
    key === " " ? "Space" : key[0].toUpperCase() + key.slice(1),
    what,
  ]);
  const column = (/** @type {string} */ title, /** @type {string[][]} */ pairs) =>
    make("div", {}, make("h3", {}, title), facts(pairs, "facts keys"));
  const columns = [
    column("Mouse", POINTER),
    column("Keys", [...keys, ["← →", "Pan"], ["/", "Search signals"]]),
  ];
  openDialog({ title: "Mouse and keyboard", content: [make("div", { className: "columns" }, ...columns)] });
}
