/** @import {Replies} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { Job, pause } from "./job.js";
import { clamp } from "./view.js";

const CHECK_MS = 100;
/** The hub reads every sample for these, so they rest for longer than they take. */
const REST_FACTOR = 3;
const LEAST_REST_MS = 300;

/**
 * Keeps asking the hub for figures of what is in view, or between the cursors, whenever that changes.
 * @template {"measure" | "spectrum"} K
 * @param {Scope} scope
 * @param {K} command
 * @param {() => string[]} keysWanted none while the panel is closed
 * @param {(signals: Replies[K]["signals"], note: string) => void} show
 */
export function keepAnalysing({ hub, view, traces, catalog }, command, keysWanted, show) {
  let asked = "";
  const job = new Job(async () => {
    const [t0, t1] = (view.cursors ?? [view.t0, view.t1]).toSorted((a, b) => a - b);
    const signals = keysWanted().filter((key) => catalog.isReadable(key));
    const question = { signals, t0, t1, capture: view.shot?.id };
    if (asked === (asked = JSON.stringify(question))) return;
    if (!signals.length || t1 <= t0) return show({}, "");
    const start_ms = performance.now();
    try {
      const reply = /** @type {Replies[K]} */ (await traces.read(command, question));
      show(reply.signals, view.cursors ? "between the cursors" : "of the view");
    } catch (error) {
      show({}, error instanceof Error ? error.message : "");
    }
    const rest_ms = clamp(REST_FACTOR * (performance.now() - start_ms), LEAST_REST_MS, 10 * LEAST_REST_MS);
    await pause(rest_ms);
  });
  hub.statusChanged.listen(() => (asked = ""));
  setInterval(() => hub.isOpen && !document.hidden && job.request(), CHECK_MS);
}
