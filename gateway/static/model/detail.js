/** @import {Trace} from "../hub/api.js" */
/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {FrameTrace} from "../hub/frames.js" */
/** @import {Live} from "./live.js" */
/** @import {Traces} from "./traces.js" */
/** @import {Shot, View} from "./view.js" */
import { sourceOf } from "../hub/catalog.js";
import { Job } from "./job.js";

const MARGIN = 0.05;
const FEW_POINTS = 1 / MARGIN;
const POLL_MS = 100;
/** How far behind the live edge a short window is taken, so that every source has delivered it. */
const SETTLE_S = 0.1;
/** Frames carry float64 Unix times, whose steps would show in a shorter window. */
const FRAME_SPAN_S = 2e-3;
const FRAME_POINTS = 20000;

/** Fetches what the view shows, at the screen's resolution, whenever pushes do not cover it. */
export class Detail {
  /** What the last answer lacked, in the hub's words. */
  missing = "";
  #hub;
  #catalog;
  #view;
  #traces;
  #live;
  /** @type {Shot | null} goes on the screen together with its points */
  #next = null;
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
    traces.needsChanged.listen(() => this.#job.request());
    hub.on("health", () => this.#job.request());
    setInterval(() => this.#isBehind() && this.#job.request(), POLL_MS);
  }

  /**
   * Shows a capture: at once from its frames if they are fine enough, or else when it has been fetched.
   * @param {Shot} shot
   * @param {FrameTrace[]} frames
   */
  present(shot, frames = []) {
    const [t0, t1] = this.#view.rangeFor(shot);
    const share = (t1 - t0) / (shot.pre_s + shot.post_s);
    const isFine = t1 - t0 >= FRAME_SPAN_S && share > 0.9999;
    if (!isFine || !this.#traces.keys.every((key) => frames.some((trace) => trace.key === key))) {
      this.#next = shot;
      return this.#job.request();
    }
    for (const trace of frames) {
      const series = this.#traces.series.get(trace.key);
      if (!series) continue;
      series.fetched.clear();
      series.fetched.append(trace, this.#hub.clock.origin);
      series.fetched.exact = !shot.isEnvelope && trace.length <= FRAME_POINTS / 2;
      series.isFetched = true;
    }
    this.#next = null;
    this.#show(shot);
    this.#traces.loaded.emit();
  }

  #viewChanged() {
    const view = this.#view;
    if (view.mode === "live" || view.mode === "paused") this.#next = null;
    if (view.isStreamed) {
      this.missing = "";
      for (const series of this.#traces.series.values()) series.isFetched = false;
    } else if (!this.#isPresenting) this.#job.request();
  }

  /** A short live window is fetched over and over, and so is a paused one that reaches into the future. */
  #isBehind() {
    const view = this.#view;
    if (document.hidden || view.isStreamed || view.shot) return false;
    const edge = this.#live.edge();
    return (
      view.isRolling || (this.#fetchedAt < view.t1 + 0.5 && edge > view.t0 && edge > this.#fetchedAt + 0.5)
    );
  }

  /** @param {Shot} shot */
  #show(shot) {
    this.#isPresenting = true;
    this.#view.show(shot);
    this.#isPresenting = false;
  }

  async #fetch() {
    const view = this.#view;
    const next = this.#next;
    this.#next = null;
    if (!this.#hub.isOpen || (view.isStreamed && !next)) return;
    const { mode, shot } = view;
    const isPoll = view.isRolling && !next;
    this.#fetchedAt = this.#live.edge();
    const edge = this.#fetchedAt - SETTLE_S;
    const [t0, t1] = next
      ? view.rangeFor(next)
      : isPoll
        ? [edge - view.rollSpan_s, edge]
        : [view.t0, view.t1];
    const capture = (next ?? shot)?.id;
    const signals = this.#traces.keys.length ? await this.#read(t0, t1, capture) : {};
    if (view.mode !== mode || view.shot !== shot) return;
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
   * @param {number | null | undefined} capture
   */
  async #read(t0, t1, capture) {
    const n = this.#traces.screenful;
    /** @type {(margin_s: number, signals?: string[]) => Promise<{signals: Record<string, Trace>, missing?: string[]}>} */
    const zoom = (margin_s, signals) =>
      this.#traces.read("zoom", { t0: t0 - margin_s, t1: t1 + margin_s, n, capture, signals });
    const { signals, missing = [] } = await zoom(MARGIN * (t1 - t0));
    this.missing = missing.join("; ");
    // With few samples in view, the lines to the next ones outside it are a good part of the picture.
    const sparse = Object.keys(signals).filter(
      (key) => signals[key].exact && signals[key].t.length < FEW_POINTS,
    );
    const reachOut = async (/** @type {string} */ key) => {
      const step_s = this.#step_s(key, signals[key]);
      if (step_s <= MARGIN * (t1 - t0)) return;
      const wider = (await zoom(1.5 * step_s, [key])).signals[key];
      if (wider?.exact) signals[key] = wider;
    };
    await Promise.all(sparse.map(reachOut));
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
