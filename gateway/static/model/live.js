/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {FrameTrace} from "../hub/frames.js" */
/** @import {Traces} from "./traces.js" */
/** @import {View} from "./view.js" */
import { sourceOf } from "../hub/catalog.js";
import { Job } from "./job.js";
import { clamp } from "./view.js";

const PUSH_HZ = 30;
const [MIN_POINTS, MAX_POINTS] = [16, 1024];
const SILENCE_S = 2;
const KEPT_SPANS = 1.25;
/** The window requested while paused, so that the hub still has raw samples once the user has zoomed in. */
const PAUSED_WINDOW_S = 60;

/**
 * Manages live data: subscribes, stores the pushes, backfills the time before them, and estimates the current
 * time on the sources' clocks.
 */
export class Live {
  #hub;
  #catalog;
  #view;
  #traces;
  /**
   * For each subscribed source: when its last push arrived, and how far its clock is ahead of the hub's
   * (-Infinity before the first push).
   * @type {Map<string, {at: number, lead_s: number}>}
   */
  #lastPushes = new Map();
  /** @type {Set<string>} the keys that have been pushed since the last interruption */
  #uninterrupted = new Set();
  #lead_s = 0;
  #points = MIN_POINTS;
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
    traces.requestChanged.listen(() => this.#subscription.request());
    view.changed.listen(() => view.rollSpan_s !== this.#span_s && this.#subscription.request());
    view.changed.listen(() => this.#windowReport.request());
  }

  /**
   * The current time on the clock of the source that is furthest ahead. It keeps advancing when data stop, so
   * old data scroll out of view.
   */
  now() {
    return this.#hub.clock.now() + this.#lead_s;
  }

  /**
   * For how long a signal has been silent: 0 while its data arrive on time, and Infinity if no source sends
   * it.
   * @param {string} key
   */
  silence_s(key) {
    const source = sourceOf(key);
    const lastPush = this.#lastPushes.get(source);
    if (!lastPush) return this.#catalog.isSent(key) ? 0 : Infinity;
    const idle_s = lastPush.lead_s === -Infinity ? (this.#catalog.stats(source)?.idleSec ?? 0) : 0;
    const silence_s = Math.max(this.#hub.clock.now() - lastPush.at, idle_s);
    return silence_s > SILENCE_S + Math.min(2 * this.#catalog.cycle_s(source), 10) ? silence_s : 0;
  }

  #restart() {
    this.#window_s = 0;
    this.#windowReport.request();
    this.#lastPushes.clear();
    this.#uninterrupted.clear();
    this.#subscription.request();
  }

  /** Handles missed pushes: each line gets a break there until the backfill has filled it in. */
  #interrupt() {
    this.#uninterrupted.clear();
    this.#backfill.request();
  }

  async #subscribe() {
    if (!this.#hub.isOpen) return;
    const seconds = (this.#span_s = this.#view.rollSpan_s);
    const signals = document.hidden ? [] : this.#traces.keys.filter((key) => this.#catalog.isSent(key));
    for (const key of this.#uninterrupted) if (!signals.includes(key)) this.#uninterrupted.delete(key);
    const noPushYet = { at: this.#hub.clock.now(), lead_s: -Infinity };
    this.#lastPushes = new Map(
      signals.map(sourceOf).map((id) => [id, this.#lastPushes.get(id) ?? noPushYet]),
    );
    // A power of two, because the hub does the work once for all the clients that ask for the same.
    const wanted = 2 ** Math.ceil(Math.log2(this.#traces.pointsPerPlot / seconds / PUSH_HZ));
    this.#points = clamp(wanted, MIN_POINTS, MAX_POINTS);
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
    const [t0, t1] = [this.now() - 1.05 * span_s, this.now() + Math.min(span_s, 0.2)];
    const { signals } = await traces.read("zoom", { t0, t1, n: traces.pointsPerPlot });
    for (const [key, trace] of Object.entries(signals)) {
      // Ignore a gap after the last sample: it may only be the part of the range that is still in the future.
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
      if (!this.#uninterrupted.has(trace.key)) {
        this.#uninterrupted.add(trace.key);
        points.breakLine();
        this.#backfill.request();
      }
      points.append(trace, origin);
      points.exact &&= trace.length <= this.#points / 2;
      newest = Math.max(newest, trace.unixTime(trace.length - 1) - origin);
    }
    if (newest > -Infinity) this.#updateLead(source, newest);
  }

  /**
   * @param {string} source
   * @param {number} newest
   */
  #updateLead(source, newest) {
    const now = this.#hub.clock.now();
    this.#lastPushes.set(source, { at: now, lead_s: newest - now });
    let lead_s = -Infinity;
    for (const lastPush of this.#lastPushes.values())
      if (now - lastPush.at < SILENCE_S) lead_s = Math.max(lead_s, lastPush.lead_s);
    const step_s = lead_s - this.#lead_s;
    const isJump = Math.abs(step_s) > 1;
    this.#lead_s += isJump ? step_s : step_s / 32;
    if (isJump) this.#backfill.request();
  }
}
