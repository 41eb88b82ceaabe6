import { Topic } from "../topic.js";

export const MIN_SPAN_S = 1e-7;
export const MAX_SPAN_S = 31 * 86400;
/** Below this a push holds many screens of data, so the newest window is fetched instead. */
const STREAMED_SPAN_S = 0.2;
const MAX_REACH_S = 40 * 365 * 86400;

/**
 * A capture on the screen. One that is still filling has no id.
 * @typedef {{id: number | null, at: number, pre_s: number, post_s: number, isEnvelope: boolean,
 *   notes: string[]}} Shot
 */

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The stretch of time that all plots show, and the cursors on it. */
export class View {
  /** @type {"live" | "paused" | "trigger" | "held"} trigger follows new captures; held stays on one */
  mode = "live";
  t0 = -10;
  t1 = 0;
  liveSpan_s = 10;
  triggerSpan_s = 1;
  /** @type {Shot | null} */
  shot = null;
  /** @type {[number, number] | null} */
  cursors = null;
  /** The mode or the range was changed, other than by the passing of time. */
  changed = new Topic();

  get span_s() {
    return this.t1 - this.t0;
  }

  /** The right edge is now. So it is while the trigger has caught nothing yet. */
  get isRolling() {
    return this.mode === "live" || (this.mode === "trigger" && !this.shot);
  }

  /** The span that live data must cover. */
  get rollSpan_s() {
    if (this.shot?.id === null) return this.shot.pre_s + this.shot.post_s;
    return this.mode === "trigger" ? this.triggerSpan_s : this.liveSpan_s;
  }

  /** The plots are drawn from pushes. */
  get isStreamed() {
    return this.isRolling ? this.rollSpan_s >= STREAMED_SPAN_S : this.shot?.id === null;
  }

  get showsWholeShot() {
    return this.shot !== null && this.span_s > 0.9999 * (this.shot.pre_s + this.shot.post_s);
  }

  /** The time that the axis counts from; null where it shows the time of day. */
  get zero() {
    return this.shot?.at ?? (this.isRolling && !this.isStreamed ? this.t1 : null);
  }

  /** @param {number} edge */
  rollTo(edge) {
    this.#carryTo(edge - this.rollSpan_s, edge);
  }

  /** @param {"live" | "trigger"} mode */
  follow(mode, liveSpan_s = this.liveSpan_s) {
    this.liveSpan_s = clamp(liveSpan_s, MIN_SPAN_S, MAX_SPAN_S);
    this.mode = mode;
    if (mode === "live") this.shot = null;
    if (this.isRolling) this.rollTo(this.t1);
    this.changed.emit();
  }

  pause() {
    if (this.shot?.id === null) this.shot = null;
    this.mode = this.shot ? "held" : "paused";
    this.changed.emit();
  }

  /**
   * Leaves live data and captures for a fixed range.
   * @param {number} t0
   * @param {number} t1
   */
  visit(t0, t1) {
    this.shot = null;
    this.mode = "paused";
    this.setRange(t0, t1);
  }

  /**
   * @param {number} t0
   * @param {number} t1
   */
  setRange(t0, t1) {
    if (this.isRolling) this.mode = "paused";
    const { shot } = this;
    const [first, last] = shot ? [shot.at - shot.pre_s, shot.at + shot.post_s] : [-MAX_REACH_S, MAX_REACH_S];
    // Far from the origin a float64 cannot tell the pixels of a very short span apart.
    const least_s = Math.max(MIN_SPAN_S, Math.abs(t0) * 1e-13);
    const span_s = clamp(t1 - t0, least_s, Math.min(MAX_SPAN_S, last - first));
    this.t0 = clamp((t0 + t1 - span_s) / 2, first, last - span_s);
    this.t1 = this.t0 + span_s;
    this.changed.emit();
  }

  /**
   * Live data stay live, unless the zoom closes in on a particular time. A capture zooms about its trigger.
   * @param {number} factor below 1 zooms in
   * @param {number} [about]
   */
  zoom(factor, about) {
    if (this.mode === "live" && (about === undefined || factor > 1)) {
      return this.follow("live", this.liveSpan_s * factor);
    }
    const at = this.shot?.at ?? NaN;
    const fixed = about ?? (at >= this.t0 && at <= this.t1 ? at : (this.t0 + this.t1) / 2);
    const possible = clamp(factor, MIN_SPAN_S / this.span_s, MAX_SPAN_S / this.span_s);
    this.setRange(fixed - (fixed - this.t0) * possible, fixed + (this.t1 - fixed) * possible);
  }

  /** @param {number} seconds */
  pan(seconds) {
    this.setRange(this.t0 + seconds, this.t1 + seconds);
  }

  /**
   * What to show of a shot: the part that is shown of the last one, if their windows are alike.
   * @param {Shot} shot
   * @returns {[number, number]}
   */
  rangeFor({ at, pre_s, post_s }) {
    const last = this.shot;
    if (last?.pre_s !== pre_s || last.post_s !== post_s) return [at - pre_s, at + post_s];
    return [at + (this.t0 - last.at), at + (this.t1 - last.at)];
  }

  /** @param {Shot} shot */
  show(shot) {
    this.#carryTo(...this.rangeFor(shot));
    this.shot = shot;
    this.changed.emit();
  }

  toggleCursors() {
    this.cursors = this.cursors ? null : [this.t0 + this.span_s / 3, this.t1 - this.span_s / 3];
    this.changed.emit();
  }

  /**
   * Moves the view and keeps the cursors where they are on the screen.
   * @param {number} t0
   * @param {number} t1
   */
  #carryTo(t0, t1) {
    const { cursors } = this;
    if (cursors) for (const i of [0, 1]) cursors[i] = t0 + ((cursors[i] - this.t0) / this.span_s) * (t1 - t0);
    this.t0 = t0;
    this.t1 = t1;
  }
}
