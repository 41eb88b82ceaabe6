/** @import {Replies} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { Busy } from "../hub/connection.js";
import { Job, sleep } from "./job.js";
import { clamp } from "./view.js";

const CHECK_MS = 100;
/** The hub reads every sample for these commands, so the delay between two is longer than one takes. */
const DELAY_FACTOR = 3;
const MIN_DELAY_MS = 300;

/**
 * Requests measurements or spectra of the visible range, or of the range between the cursors, and again
 * whenever that range or the signals change.
 * @template {"measure" | "spectrum"} K
 * @param {Scope} scope
 * @param {K} command
 * @param {() => string[]} keysWanted returns no keys while the panel is closed
 * @param {(signals: Replies[K]["signals"], note: string) => void} show
 */
export function pollAnalysis({ hub, view, traces, catalog }, command, keysWanted, show) {
  let lastRequest = "";
  const job = new Job(async () => {
    const [t0, t1] = (view.cursors ?? [view.t0, view.t1]).toSorted((a, b) => a - b);
    const signals = keysWanted().filter((key) => catalog.isReadable(key));
    const request = { signals, t0, t1, capture: view.capture?.id };
    if (lastRequest === (lastRequest = JSON.stringify(request))) return;
    if (!signals.length || t1 <= t0) return show({}, "");
    const start_ms = performance.now();
    try {
      const reply = /** @type {Replies[K]} */ (await traces.read(command, request));
      show(reply.signals, view.cursors ? "between the cursors" : "of the view");
    } catch (error) {
      if (error instanceof Busy) {
        lastRequest = "";
        show({}, "the hub is busy; trying again");
        throw error;
      }
      show({}, error instanceof Error ? error.message : "");
    }
    const delay_ms = clamp(DELAY_FACTOR * (performance.now() - start_ms), MIN_DELAY_MS, 10 * MIN_DELAY_MS);
    await sleep(delay_ms);
  });
  hub.statusChanged.listen(() => (lastRequest = ""));
  setInterval(() => hub.isOpen && !document.hidden && job.request(), CHECK_MS);
}
