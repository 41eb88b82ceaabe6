/** @import {Trace} from "../hub/api.js" */
/** @import {FrameTrace} from "../hub/frames.js" */

const CAPACITY = 32768;
/** The most points to request from the hub. It leaves room in the buffer for a break after each. */
export const MAX_FETCHED = 12000;
const DECIMATED_BUCKETS = 4096;

/** One trace's points in time order, in arrays that are allocated once. A NaN value breaks the line. */
export class Points {
  t = new Float64Array(CAPACITY);
  v = new Float64Array(CAPACITY);
  length = 0;
  /** True if the points are raw samples, and false if they are the minima and maxima of buckets. */
  exact = true;

  clear() {
    this.length = 0;
    this.exact = true;
  }

  get newest() {
    return this.length ? this.t[this.length - 1] : -Infinity;
  }

  /**
   * The index of the first point at or after a time.
   * @param {number} time
   */
  search(time) {
    let low = 0;
    for (let high = this.length; low < high;) {
      const middle = (low + high) >> 1;
      if (this.t[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /**
   * The value of the nearest point; NaN in a gap and beyond either end.
   * @param {number} time
   */
  valueAt(time) {
    const after = this.search(time);
    if (after === this.length) return NaN;
    if (this.t[after] === time) return this.v[after];
    if (after === 0 || Number.isNaN(this.v[after - 1] + this.v[after])) return NaN;
    return this.v[time - this.t[after - 1] < this.t[after] - time ? after - 1 : after];
  }

  /**
   * Extends `extent` to include the finite values in a time range. If the range has few points, the nearest
   * one outside each end counts too, because the line to it is visible.
   * @param {number} t0
   * @param {number} t1
   * @param {{min: number, max: number}} extent
   */
  extendExtent(t0, t1, extent) {
    const first = this.search(t0);
    const end = this.search(t1);
    const margin = end - first < 50 && first < this.length && end > 0 ? 1 : 0;
    let { min, max } = extent;
    for (let i = Math.max(first - margin, 0), stop = Math.min(end + margin, this.length); i < stop; i++) {
      const value = this.v[i];
      if (value < min) min = value;
      if (value > max) max = value;
    }
    extent.min = min;
    extent.max = max;
  }

  /** @param {Trace} trace */
  load({ t, v, gaps, exact }) {
    this.length = 0;
    this.exact = exact;
    let gap = 0;
    for (let i = 0; i < t.length; i++) {
      const first = gap;
      while (gap < gaps.length && gaps[gap][0] < t[i]) gap++;
      if (gap > first) this.#add(Math.max(gaps[first][0], this.newest), NaN);
      this.#add(t[i], v[i] ?? NaN);
    }
    if (gap < gaps.length) this.#add(Math.max(gaps[gap][0], this.newest), NaN);
  }

  /**
   * Replaces all points up to the end of `trace` with it, and keeps the later ones.
   * @param {Trace} trace
   */
  backfill(trace) {
    if (!trace.t.length) return;
    scratch.load(trace);
    const end = scratch.newest;
    for (let i = this.search(end); i < this.length; i++)
      if (this.t[i] > end) scratch.#add(this.t[i], this.v[i]);
    [this.t, this.v, scratch.t, scratch.v] = [scratch.t, scratch.v, this.t, this.v];
    this.length = scratch.length;
    this.exact = trace.exact;
  }

  /**
   * @param {FrameTrace} trace
   * @param {number} origin
   */
  append(trace, origin) {
    const newest = this.newest;
    for (let i = 0; i < trace.length; i++) {
      const time = trace.unixTime(i) - origin;
      const value = trace.value(i);
      if (time >= newest) this.#add(time, Number.isFinite(value) ? value : NaN);
    }
  }

  breakLine() {
    if (this.length) this.#add(this.newest, NaN);
  }

  /**
   * Frees room for `count` points: drops those older than `keep_s`, then decimates the rest if necessary.
   * @param {number} count
   * @param {number} keep_s
   */
  makeRoom(count, keep_s) {
    if (this.length + count <= CAPACITY) return;
    const first = Math.max(this.search(this.newest - keep_s) - 1, 0);
    this.t.copyWithin(0, first, this.length);
    this.v.copyWithin(0, first, this.length);
    this.length -= first;
    if (this.length > 0.75 * CAPACITY) this.#decimate(keep_s / DECIMATED_BUCKETS);
  }

  /**
   * Reduces each bucket to its minimum, its maximum and its last break.
   * @param {number} bucket_s
   */
  #decimate(bucket_s) {
    const { t, v, length } = this;
    this.length = 0;
    this.exact = false;
    for (let i = 0; i < length;) {
      const bucket = Math.floor(t[i] / bucket_s);
      let [low, high, broken] = [i, i, -1];
      for (; i < length && Math.floor(t[i] / bucket_s) === bucket; i++) {
        if (Number.isNaN(v[i])) broken = i;
        if (v[i] < v[low] || Number.isNaN(v[low])) low = i;
        if (v[i] > v[high] || Number.isNaN(v[high])) high = i;
      }
      const kept = [...new Set([low, high, broken])].filter((index) => index >= 0);
      for (const index of kept.sort((a, b) => a - b)) this.#add(t[index], v[index]);
    }
  }

  /**
   * @param {number} time
   * @param {number} value
   */
  #add(time, value) {
    if (this.length === CAPACITY) return;
    this.t[this.length] = time;
    this.v[this.length++] = value;
  }
}

const scratch = new Points();
