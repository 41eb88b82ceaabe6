/** Short messages in the corner of the page. */

import { iconButton, make, byId, span } from "./dom.js";
import { Offline } from "./hub/connection.js";

const MAX_SHOWN = 4;
const DISPLAY_MS = { good: 4000, warn: 8000, bad: 10_000 };

/**
 * Shows a message, unless the same one is on the screen already.
 * @param {string} text
 * @param {keyof typeof DISPLAY_MS} tone
 */
export function notify(text, tone = "good") {
  const list = byId("notices");
  if ([...list.children].some((shown) => shown.textContent === text)) return;
  const notice = make(
    "div",
    {},
    span("", text),
    iconButton("close", "Dismiss", () => notice.remove()),
  );
  notice.dataset.tone = tone;
  list.append(notice);
  if (list.children.length > MAX_SHOWN) list.firstElementChild?.remove();
  setTimeout(() => notice.remove(), DISPLAY_MS[tone]);
}

/** @param {unknown} error */
export function errorMessage(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {unknown} error */
export function report(error) {
  notify(errorMessage(error), "bad");
}

/**
 * Reports an error of background work. A lost connection is left out, because it has its own banner.
 * @param {unknown} error
 */
export function reportUnlessOffline(error) {
  if (!(error instanceof Offline)) report(error);
}

/**
 * Wraps an event handler so that its errors are shown to the user.
 * @template {unknown[]} A
 * @param {(...values: A) => unknown} action
 * @returns {(...values: A) => Promise<void>}
 */
export const reportingErrors =
  (action) =>
  async (...values) => {
    try {
      await action(...values);
    } catch (error) {
      report(error);
    }
  };
