/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {FrameTrace} from "../hub/frames.js" */
/** @import {Traces} from "./traces.js" */
/** @import {View} from "./view.js" */
import { sourceOf } from "../hub/catalog.js";
import { Job } from "./job.js";
import { clamp } from "./view.js";

const PUSH_HZ = 30;
const [LEAST_POINTS, MOST_POINTS] = [16, 1024];
const QUIET_S = 2;
const KEPT_SPANS = 1.25;
/** Asked for on a pause, so that the hub still has the raw samples when the user has zoomed in on them. */
const PAUSED_WINDOW_S = 60;

/** Live data: the subscription, the pushes, the back-fill behind them, and where "now" is on the data's clock. */
export class Live {
  #hub;
  #catalog;
  #view;
  #traces;
  /**
   * By subscribed source: its last push, and its clock's lead on the hub's, which is -Infinity before any.
   * @type {Map<string, {at: number, lead_s: number}>}
   */
  #heard = new Map();
  /** @type {Set<string>} the keys that have been pushed since the last interruption */
  #flowing = new Set();
  #lead_s = 0;
  #points = LEAST_POINTS;
  #span_s = 0;
  #window_s = 0;
  #windowReport = new Job(() => this.#reportWindow(), 200);
  #subscription = new Job(() => this.#subscribe());
  #backfill = new Job(() => this.#fetchPast(), 50);

  /** @param {{hub: Connection, catalog: Catalog, view: View, traces: Traces}} parts */
  constructor({ hub, catalog, view, traces }) {
    this.#hub = hub;
    this.#catalog = catalog;
    this.#view = view;
    this.#traces = traces;
    hub.frames.listen(({ source, traces }) => source !== null && this.#receive(source, traces));
    hub.statusChanged.listen(() => hub.isOpen && this.#restart());
    hub.on("dropped", () => this.#interrupt());
    hub.on("health", () => this.#interrupt());
    document.addEventListener("visibilitychange", () => this.#restart());
    traces.needsChanged.listen(() => this.#subscription.request());
    view.changed.listen(() => view.rollSpan_s !== this.#span_s && this.#subscription.request());
    view.changed.listen(() => this.#windowReport.request());
  }

  /** Now, on the clock of the source that is furthest ahead. It moves on when data stop, so old data leave. */
  edge() {
    return this.#hub.clock.now() + this.#lead_s;
  }

  /**
   * For how long a signal has been overdue: 0 while it flows, and Infinity if no source sends it.
   * @param {string} key
   */
  silence_s(key) {
    const source = sourceOf(key);
    const heard = this.#heard.get(source);
    if (!heard) return this.#catalog.isSent(key) ? 0 : Infinity;
    const idle_s = heard.lead_s === -Infinity ? (this.#catalog.stats(source)?.idleSec ?? 0) : 0;
    const silence_s = Math.max(this.#hub.clock.now() - heard.at, idle_s);
    return silence_s > QUIET_S + Math.min(2 * this.#catalog.cycle_s(source), 10) ? silence_s : 0;
  }

  #restart() {
    this.#window_s = 0;
    this.#windowReport.request();
    this.#heard.clear();
    this.#flowing.clear();
    this.#subscription.request();
  }

  /** Pushes were missed: the line is broken there until the back-fill has mended it. */
  #interrupt() {
    this.#flowing.clear();
    this.#backfill.request();
  }

  async #subscribe() {
    if (!this.#hub.isOpen) return;
    const seconds = (this.#span_s = this.#view.rollSpan_s);
    const signals = document.hidden ? [] : this.#traces.keys.filter((key) => this.#catalog.isSent(key));
    for (const key of this.#flowing) if (!signals.includes(key)) this.#flowing.delete(key);
    const unheard = { at: this.#hub.clock.now(), lead_s: -Infinity };
    this.#heard = new Map(signals.map(sourceOf).map((id) => [id, this.#heard.get(id) ?? unheard]));
    // A power of two, because the hub does the work once for all the clients that ask for the same.
    const suited = 2 ** Math.ceil(Math.log2(this.#traces.screenful / seconds / PUSH_HZ));
    this.#points = clamp(suited, LEAST_POINTS, MOST_POINTS);
    const subscribed = this.#hub.ask("subscribe", { signals, points: this.#points });
    this.#backfill.request();
    await subscribed;
  }

  async #reportWindow() {
    const seconds = Math.max(this.#view.rollSpan_s, this.#view.mode === "paused" ? PAUSED_WINDOW_S : 0);
    if (!this.#hub.isOpen || seconds === this.#window_s) return;
    this.#window_s = seconds;
    await this.#hub.ask("setWindow", { seconds });
  }

  async #fetchPast() {
    const traces = this.#traces;
    if (!this.#hub.isOpen || document.hidden || !traces.keys.length) return;
    const span_s = this.#view.rollSpan_s;
    const [t0, t1] = [this.edge() - 1.05 * span_s, this.edge() + Math.min(span_s, 0.2)];
    const { signals } = await traces.read("zoom", { t0, t1, n: traces.screenful });
    for (const [key, trace] of Object.entries(signals)) {
      // A silence that lasts to the end of the range may be no more than the future.
      const gaps = trace.gaps.filter(([start]) => start < (trace.t.at(-1) ?? start));
      traces.series.get(key)?.live.backfill({ ...trace, gaps });
    }
    traces.loaded.emit();
  }

  /**
   * @param {string} source
   * @param {FrameTrace[]} pushed
   */
  #receive(source, pushed) {
    if (!this.#hub.isOpen) return;
    const { origin } = this.#hub.clock;
    let newest = -Infinity;
    for (const trace of pushed) {
      const points = this.#traces.series.get(trace.key)?.live;
      if (!points || !trace.length) continue;
      points.makeRoom(trace.length + 1, KEPT_SPANS * this.#view.rollSpan_s + 1);
      if (!this.#flowing.has(trace.key)) {
        this.#flowing.add(trace.key);
        points.breakLine();
        this.#backfill.request();
      }
      points.append(trace, origin);
      points.exact &&= trace.length <= this.#points / 2;
      newest = Math.max(newest, trace.unixTime(trace.length - 1) - origin);
    }
    if (newest > -Infinity) this.#track(source, newest);
  }

  /**
   * @param {string} source
   * @param {number} newest
   */
  #track(source, newest) {
    const now = this.#hub.clock.now();
    this.#heard.set(source, { at: now, lead_s: newest - now });
    let lead_s = -Infinity;
    for (const heard of this.#heard.values())
      if (now - heard.at < QUIET_S) lead_s = Math.max(lead_s, heard.lead_s);
    const step_s = lead_s - this.#lead_s;
    const isJump = Math.abs(step_s) > 1;
    this.#lead_s += isJump ? step_s : step_s / 32;
    if (isJump) this.#backfill.request();
  }
}
