/** Dragging a signal from the tree to a plot. */

import { reportingErrors } from "../notices.js";

const TYPE = "application/x-streamhub-signal";

/**
 * @param {HTMLElement} element
 * @param {string} key
 */
export function makeSignalDraggable(element, key) {
  element.draggable = true;
  element.ondragstart = (event) => event.dataTransfer?.setData(TYPE, key);
}

/**
 * @param {HTMLElement} element
 * @param {(key: string) => void} onDrop
 */
export function acceptSignalDrops(element, onDrop) {
  element.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes(TYPE)) return;
    event.preventDefault();
    element.classList.add("dropping");
  };
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = reportingErrors((/** @type {DragEvent} */ event) => {
    event.preventDefault();
    element.classList.remove("dropping");
    onDrop(event.dataTransfer?.getData(TYPE) ?? "");
  });
}
