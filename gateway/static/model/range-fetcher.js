/** @import {Trace} from "../hub/api.js" */
/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {FrameTrace} from "../hub/frames.js" */
/** @import {Live} from "./live.js" */
/** @import {Traces} from "./traces.js" */
/** @import {ShownCapture, View} from "./view.js" */
import { sourceOf } from "../hub/catalog.js";
import { Busy } from "../hub/connection.js";
import { Job } from "./job.js";

const MARGIN = 0.05;
const SPARSE_POINTS = 1 / MARGIN;
const POLL_MS = 100;
/** How far a short live window lags behind now, so that every source has delivered its samples. */
const SETTLE_S = 0.1;
/** Frames carry float64 Unix times, whose rounding would be visible in a shorter window than this. */
const MIN_FRAME_SPAN_S = 2e-3;
const FRAME_POINTS = 20000;

/**
 * Fetches the visible range from the hub, at the screen's resolution, whenever live pushes do not cover it.
 */
export class RangeFetcher {
  /** The hub's description of the data that its last reply lacked, or why there was no reply. */
  missing = "";
  #hub;
  #catalog;
  #view;
  #traces;
  #live;
  /** @type {ShownCapture | null} The capture to show as soon as its points have been fetched. */
  #pendingCapture = null;
  #isPresenting = false;
  #fetchedAt = 0;
  #job = new Job(() => this.#fetch());

  /** @param {{hub: Connection, catalog: Catalog, view: View, traces: Traces, live: Live}} parts */
  constructor({ hub, catalog, view, traces, live }) {
    this.#hub = hub;
    this.#catalog = catalog;
    this.#view = view;
    this.#traces = traces;
    this.#live = live;
    view.changed.listen(() => this.#viewChanged());
    traces.requestChanged.listen(() => this.#job.request());
    hub.on("health", () => this.#job.request());
    setInterval(() => this.#needsRefetch() && this.#job.request(), POLL_MS);
  }

  /**
   * Shows a capture: at once from its frames if they have enough detail, or else when it has been fetched.
   * @param {ShownCapture} capture
   * @param {FrameTrace[]} frames
   */
  present(capture, frames = []) {
    const [t0, t1] = this.#view.rangeFor(capture);
    const fraction = (t1 - t0) / (capture.pre_s + capture.post_s);
    const isDetailedEnough = t1 - t0 >= MIN_FRAME_SPAN_S && fraction > 0.9999;
    if (!isDetailedEnough || !this.#traces.keys.every((key) => frames.some((trace) => trace.key === key))) {
      this.#pendingCapture = capture;
      return this.#job.request();
    }
    for (const trace of frames) {
      const series = this.#traces.series.get(trace.key);
      if (!series) continue;
      series.fetched.clear();
      series.fetched.append(trace, this.#hub.clock.origin);
      series.fetched.exact = !capture.isEnvelope && trace.length <= FRAME_POINTS / 2;
      series.isFetched = true;
    }
    this.#pendingCapture = null;
    this.#show(capture);
    this.#traces.loaded.emit();
  }

  #viewChanged() {
    const view = this.#view;
    if (view.mode === "live" || view.mode === "paused") this.#pendingCapture = null;
    if (view.isStreamed) {
      this.missing = "";
      for (const series of this.#traces.series.values()) series.isFetched = false;
    } else if (!this.#isPresenting) this.#job.request();
  }

  /** Whether to poll: true for a short live window, and for a paused one that reaches into the future. */
  #needsRefetch() {
    const view = this.#view;
    if (document.hidden || view.isStreamed || view.capture) return false;
    const edge = this.#live.now();
    return (
      view.isRolling || (this.#fetchedAt < view.t1 + 0.5 && edge > view.t0 && edge > this.#fetchedAt + 0.5)
    );
  }

  /** @param {ShownCapture} capture */
  #show(capture) {
    this.#isPresenting = true;
    this.#view.show(capture);
    this.#isPresenting = false;
  }

  async #fetch() {
    const view = this.#view;
    const next = this.#pendingCapture;
    this.#pendingCapture = null;
    if (!this.#hub.isOpen || (view.isStreamed && !next)) return;
    const { mode, capture } = view;
    const isPoll = view.isRolling && !next;
    this.#fetchedAt = this.#live.now();
    const edge = this.#fetchedAt - SETTLE_S;
    const [t0, t1] = next
      ? view.rangeFor(next)
      : isPoll
        ? [edge - view.rollSpan_s, edge]
        : [view.t0, view.t1];
    const captureId = (next ?? capture)?.id;
    /** @type {Record<string, Trace>} */
    let signals = {};
    try {
      if (this.#traces.keys.length) signals = await this.#read(t0, t1, captureId);
    } catch (error) {
      if (error instanceof Busy && view.mode === mode && view.capture === capture) {
        this.#pendingCapture ??= next;
        if (!view.isStreamed) this.missing = "⚠ the hub is busy, so this picture is out of date; trying again";
      }
      throw error;
    }
    if (view.mode !== mode || view.capture !== capture) return;
    if (next) this.#show(next);
    if (isPoll) view.rollTo(edge);
    for (const [key, series] of this.#traces.series) {
      series.fetched.load(signals[key] ?? { t: [], v: [], gaps: [], exact: true });
      series.isFetched = true;
    }
    this.#traces.loaded.emit();
  }

  /**
   * @param {number} t0
   * @param {number} t1
   * @param {number | null | undefined} captureId
   */
  async #read(t0, t1, captureId) {
    const n = this.#traces.pointsPerPlot;
    /** @type {(margin_s: number, signals?: string[]) => Promise<{signals: Record<string, Trace>, missing?: string[]}>} */
    const zoom = (margin_s, signals) =>
      this.#traces.read("zoom", { t0: t0 - margin_s, t1: t1 + margin_s, n, capture: captureId, signals });
    const { signals, missing = [] } = await zoom(MARGIN * (t1 - t0));
    this.missing = missing.join("; ");
    // With few samples in view, the lines to their neighbours outside it are much of the picture, so fetch
    // those neighbours too.
    const sparse = Object.keys(signals).filter(
      (key) => signals[key].exact && signals[key].t.length < SPARSE_POINTS,
    );
    const fetchNeighbours = async (/** @type {string} */ key) => {
      const step_s = this.#step_s(key, signals[key]);
      if (step_s <= MARGIN * (t1 - t0)) return;
      const wider = (await zoom(1.5 * step_s, [key])).signals[key];
      if (wider?.exact) signals[key] = wider;
    };
    await Promise.all(sparse.map(fetchNeighbours));
    return signals;
  }

  /**
   * The likely time between a signal's samples.
   * @param {string} key
   * @param {Trace} trace
   */
  #step_s(key, { t }) {
    if (t.length > 1) return t[1] - t[0];
    const signal = this.#catalog.signal(key);
    const isWaveform = signal?.samplingRate && key.endsWith(signal.name) && signal.elements > 1;
    return isWaveform ? 1 / signal.samplingRate : this.#catalog.cycle_s(sourceOf(key));
  }
}
