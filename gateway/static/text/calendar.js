/** @import {Clock} from "../hub/clock.js" */

/** Formats the scope's times as dates and times of day, in UTC or in the browser's time zone. */
export class Calendar {
  #clock;
  #isUtc;
  /** Caches the last second formatted, because an export may format the same one a million times. */
  #last = { second: NaN, date: "", time: "" };

  /**
   * @param {Clock} clock
   * @param {() => boolean} isUtc
   */
  constructor(clock, isUtc) {
    this.#clock = clock;
    this.#isUtc = isUtc;
  }

  /**
   * How far the zone is ahead of UTC at that time.
   * @param {number} t
   */
  offset_s(t) {
    return this.#isUtc() ? 0 : -60 * new Date((this.#clock.origin + t) * 1000).getTimezoneOffset();
  }

  /** @param {number} t */
  zone(t) {
    const minutes = Math.round(this.offset_s(t) / 60);
    if (this.#isUtc() || LOCAL_ZONE === "UTC") return "UTC";
    const hhmm = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
    return `${LOCAL_ZONE} (UTC${minutes < 0 ? "−" : "+"}${hhmm})`;
  }

  /**
   * The date, the time of day and the nine digits of the second's fraction.
   * @param {number} t
   */
  parts(t, offset_s = this.offset_s(t)) {
    const { second, fraction } = this.#split(t);
    if (second + offset_s !== this.#last.second) {
      const [date, time] = new Date((second + offset_s) * 1000).toISOString().split("T");
      this.#last = { second: second + offset_s, date, time: time.slice(0, 8) };
    }
    return { date: this.#last.date, time: this.#last.time, fraction };
  }

  /** @param {number} t */
  timeOfDay(t, decimals = 0) {
    const { time, fraction } = this.parts(t);
    return decimals ? `${time}.${grouped(fraction.slice(0, decimals))}` : time;
  }

  /** @param {number} t */
  dateTime(t, decimals = 0) {
    return `${this.parts(t).date} ${this.timeOfDay(t, decimals)}`;
  }

  /** @param {number} t */
  iso(t) {
    const { date, time, fraction } = this.parts(t, 0);
    return `${date}T${time}.${fraction}Z`;
  }

  /** @param {string} text as a datetime-local field holds it */
  parse(text) {
    return new Date(this.#isUtc() ? `${text}Z` : text).getTime() / 1000 - this.#clock.origin;
  }

  /**
   * Seconds since a midnight of the zone, so that ticks fall on round times of day.
   * @param {number} t
   */
  phase_s(t) {
    return (this.#clock.origin + this.offset_s(t)) % 86400;
  }

  /** @param {number} t */
  #split(t) {
    const whole = Math.floor(t);
    const ns = Math.round((t - whole) * 1e9);
    const second = this.#clock.origin + whole + Math.floor(ns / 1e9);
    return { second, fraction: String(ns % 1e9).padStart(9, "0") };
  }
}

const LOCAL_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {string} digits */
export const grouped = (digits) => digits.replace(/(\d{3})(?=\d)/g, "$1\u202f");

/**
 * How many decimals of a second are needed to distinguish times that are `step_s` apart.
 * @param {number} step_s
 */
export const decimalsFor = (step_s) => Math.min(9, Math.max(0, Math.ceil(-Math.log10(step_s) - 1e-6)));
