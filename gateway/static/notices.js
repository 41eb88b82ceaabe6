/** Short messages in the corner of the page. */

import { iconButton, make, part, span } from "./dom.js";
import { Offline } from "./hub/connection.js";

const MOST_SHOWN = 4;
const LIFE_MS = { good: 4000, warn: 8000, bad: 10_000 };

/**
 * A message that is on the screen already is not repeated.
 * @param {string} text
 * @param {keyof typeof LIFE_MS} tone
 */
export function notify(text, tone = "good") {
  const list = part("notices");
  if ([...list.children].some((shown) => shown.textContent === text)) return;
  const notice = make(
    "div",
    {},
    span("", text),
    iconButton("close", "Dismiss", () => notice.remove()),
  );
  notice.dataset.tone = tone;
  list.append(notice);
  if (list.children.length > MOST_SHOWN) list.firstElementChild?.remove();
  setTimeout(() => notice.remove(), LIFE_MS[tone]);
}

/** @param {unknown} error */
export function wordsOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {unknown} error */
export function report(error) {
  notify(wordsOf(error), "bad");
}

/**
 * For work that the user did not ask for: a lost connection has its own alarm.
 * @param {unknown} error
 */
export function reportUnlessOffline(error) {
  if (!(error instanceof Offline)) report(error);
}

/**
 * An event handler whose failure is said in words.
 * @template {unknown[]} A
 * @param {(...values: A) => unknown} action
 * @returns {(...values: A) => Promise<void>}
 */
export const reporting =
  (action) =>
  async (...values) => {
    try {
      await action(...values);
    } catch (error) {
      report(error);
    }
  };
