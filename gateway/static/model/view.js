import { Topic } from "../topic.js";

export const MIN_SPAN_S = 1e-7;
export const MAX_SPAN_S = 31 * 86400;
/** Below this span one push holds many screens of data, so the newest window is polled instead. */
const STREAMED_SPAN_S = 0.2;
const MAX_OFFSET_S = 40 * 365 * 86400;

/**
 * A capture on the screen. `at` is its trigger time. `id` is null while it is still filling.
 * @typedef {{id: number | null, at: number, pre_s: number, post_s: number, isEnvelope: boolean,
 *   notes: string[]}} ShownCapture
 */

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The time range that all plots show, and the cursors on it. */
export class View {
  /** @type {"live" | "paused" | "trigger" | "held"} "trigger" follows new captures; "held" stays on one */
  mode = "live";
  t0 = -10;
  t1 = 0;
  liveSpan_s = 10;
  triggerSpan_s = 1;
  /** @type {ShownCapture | null} */
  capture = null;
  /** @type {[number, number] | null} */
  cursors = null;
  /** Emitted when the mode or the range changes, except by the scrolling of live data. */
  changed = new Topic();

  get span_s() {
    return this.t1 - this.t0;
  }

  /** Whether the right edge follows the current time. In trigger mode it does until the first capture. */
  get isRolling() {
    return this.mode === "live" || (this.mode === "trigger" && !this.capture);
  }

  /** The span that live data must cover. */
  get rollSpan_s() {
    if (this.capture?.id === null) return this.capture.pre_s + this.capture.post_s;
    return this.mode === "trigger" ? this.triggerSpan_s : this.liveSpan_s;
  }

  /** Whether the plots are drawn from live pushes. */
  get isStreamed() {
    return this.isRolling ? this.rollSpan_s >= STREAMED_SPAN_S : this.capture?.id === null;
  }

  get showsWholeCapture() {
    return this.capture !== null && this.span_s > 0.9999 * (this.capture.pre_s + this.capture.post_s);
  }

  /** The time that the axis counts from; null where it shows the time of day. */
  get zero() {
    return this.capture?.at ?? (this.isRolling && !this.isStreamed ? this.t1 : null);
  }

  /** @param {number} edge */
  rollTo(edge) {
    this.#moveWithCursors(edge - this.rollSpan_s, edge);
  }

  /** @param {"live" | "trigger"} mode */
  follow(mode, liveSpan_s = this.liveSpan_s) {
    this.liveSpan_s = clamp(liveSpan_s, MIN_SPAN_S, MAX_SPAN_S);
    this.mode = mode;
    if (mode === "live") this.capture = null;
    if (this.isRolling) this.rollTo(this.t1);
    this.changed.emit();
  }

  pause() {
    if (this.capture?.id === null) this.capture = null;
    this.mode = this.capture ? "held" : "paused";
    this.changed.emit();
  }

  /**
   * Pauses on a fixed time range, leaving live data or the capture.
   * @param {number} t0
   * @param {number} t1
   */
  goTo(t0, t1) {
    this.capture = null;
    this.mode = "paused";
    this.setRange(t0, t1);
  }

  /**
   * @param {number} t0
   * @param {number} t1
   */
  setRange(t0, t1) {
    if (this.isRolling) this.mode = "paused";
    const { capture } = this;
    const [first, last] = capture
      ? [capture.at - capture.pre_s, capture.at + capture.post_s]
      : [-MAX_OFFSET_S, MAX_OFFSET_S];
    // Far from the origin a float64 cannot tell the pixels of a very short span apart.
    const minSpan_s = Math.max(MIN_SPAN_S, Math.abs(t0) * 1e-13);
    const span_s = clamp(t1 - t0, minSpan_s, Math.min(MAX_SPAN_S, last - first));
    this.t0 = clamp((t0 + t1 - span_s) / 2, first, last - span_s);
    this.t1 = this.t0 + span_s;
    this.changed.emit();
  }

  /**
   * Zooms the time axis. A live view stays live, unless it zooms in on a particular time. A capture zooms
   * about its trigger by default.
   * @param {number} factor below 1 zooms in
   * @param {number} [about] the time that stays in place
   */
  zoom(factor, about) {
    if (this.mode === "live" && (about === undefined || factor > 1)) {
      return this.follow("live", this.liveSpan_s * factor);
    }
    const at = this.capture?.at ?? NaN;
    const fixed = about ?? (at >= this.t0 && at <= this.t1 ? at : (this.t0 + this.t1) / 2);
    const possible = clamp(factor, MIN_SPAN_S / this.span_s, MAX_SPAN_S / this.span_s);
    this.setRange(fixed - (fixed - this.t0) * possible, fixed + (this.t1 - fixed) * possible);
  }

  /** @param {number} seconds */
  pan(seconds) {
    this.setRange(this.t0 + seconds, this.t1 + seconds);
  }

  /**
   * The range to show of a capture. If it has the same window as the one on the screen, the zoom relative to
   * the trigger is kept.
   * @param {ShownCapture} capture
   * @returns {[number, number]}
   */
  rangeFor({ at, pre_s, post_s }) {
    const last = this.capture;
    if (last?.pre_s !== pre_s || last.post_s !== post_s) return [at - pre_s, at + post_s];
    return [at + (this.t0 - last.at), at + (this.t1 - last.at)];
  }

  /** @param {ShownCapture} capture */
  show(capture) {
    this.#moveWithCursors(...this.rangeFor(capture));
    this.capture = capture;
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
  #moveWithCursors(t0, t1) {
    const { cursors } = this;
    if (cursors) for (const i of [0, 1]) cursors[i] = t0 + ((cursors[i] - this.t0) / this.span_s) * (t1 - t0);
    this.t0 = t0;
    this.t1 = t1;
  }
}
