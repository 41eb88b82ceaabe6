/** Dragging a signal from the tree to a plot. */

import { reporting } from "../notices.js";

const TYPE = "application/x-streamhub-signal";

/**
 * @param {HTMLElement} element
 * @param {string} key
 */
export function offerSignal(element, key) {
  element.draggable = true;
  element.ondragstart = (event) => event.dataTransfer?.setData(TYPE, key);
}

/**
 * @param {HTMLElement} element
 * @param {(key: string) => void} take
 */
export function acceptSignals(element, take) {
  element.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes(TYPE)) return;
    event.preventDefault();
    element.classList.add("dropping");
  };
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = reporting((/** @type {DragEvent} */ event) => {
    event.preventDefault();
    element.classList.remove("dropping");
    take(event.dataTransfer?.getData(TYPE) ?? "");
  });
}
