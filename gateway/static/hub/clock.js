/** @import {Firing} from "./api.js" */

/**
 * The hub's time. The browser's own clock is not used, because it may be wrong by any amount.
 *
 * Every time inside the scope is in seconds after `origin`, a whole Unix second. A float64 then keeps
 * nanoseconds for months either side of it, where a Unix time moves in steps of 238 ns.
 */
export class Clock {
  origin = 0;
  #offset_s = 0;

  /** @param {number} unixNow the hub's Unix time, in seconds */
  set(unixNow) {
    this.origin ||= Math.floor(unixNow);
    const error_s = unixNow - this.origin - this.now();
    // The network delays every reading. One that is ahead of our estimate is therefore taken at once, and one
    // that is behind only moves it a little, unless it is over 2 s behind.
    this.#offset_s += error_s > 0 || error_s < -2 ? error_s : error_s / 16;
  }

  now() {
    return this.#offset_s + performance.now() / 1000;
  }

  /** @param {Firing} firing */
  triggerTime({ trigTime, trigTimeNs }) {
    if (!trigTimeNs) return trigTime - this.origin;
    return Number(BigInt(trigTimeNs) - BigInt(this.origin) * 1_000_000_000n) / 1e9;
  }
}
