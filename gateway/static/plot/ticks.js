/** Where the grid lines go, and what is written beside them. */

/** @import {Calendar} from "../text/calendar.js" */
/** @import {Scale} from "./surface.js" */
import { decimalsFor, grouped } from "../text/calendar.js";
import { scaledUnit, withMinus } from "../text/units.js";
import { theme } from "./surface.js";

const DAY_S = 86400;
const CLOCK_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const LONGEST_LABEL = 8;

/** @typedef {{step: number, values: number[], labels: string[], caption: string}} Ticks */

/**
 * The smallest number of the form 1, 2 or 5 times a power of ten that is at least `least`.
 * @param {number} least
 */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((multiple) => multiple * power >= least) ?? 10);
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} step
 */
function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 200);
  return Array.from({ length }, (_, index) => (first + index) * step + 0);
}

/**
 * Ticks for a value axis. The caption is the prefixed unit. If the labels would be too long, they are
 * relative to an offset, which the caption also gives.
 * @param {Scale} scale
 * @param {string} unit
 * @returns {Ticks}
 */
export function valueTicks({ low, high, pixels }, unit, spacing = 2.2 * theme.rem) {
  let step = roundStep((high - low) / Math.max(pixels / spacing, 2.5));
  if (multiples(low, high, step).length < 2) step = roundStep(step / 2.6);
  const values = multiples(low, high, step);
  const size = Math.max(-low, high);
  const base = size / step > 10 ** (LONGEST_LABEL - 2) ? (values[0] ?? 0) : 0;
  const magnitude = base ? high - base : size;
  let { factor, unit: caption } = scaledUnit(magnitude < 1e4 && magnitude >= 0.1 ? 1 : magnitude, unit);
  if (magnitude / factor >= 1e7 || step / factor < 1e-5) {
    const power = Math.floor(Math.log10(magnitude));
    [factor, caption] = [10 ** power, `×1e${withMinus(String(power))} ${unit}`];
  }
  const decimals = decimalsFor(step / factor);
  const labels = values.map((value) => withMinus(((value - base) / factor).toFixed(decimals)));
  if (base) caption = `${caption} + ${withMinus(String(Number(base.toPrecision(15))))} ${unit}`;
  return { step, values, labels, caption: caption.trim() };
}

/**
 * Times counted from `zero`, such as the trigger.
 * @param {Scale} scale
 * @param {number} zero
 * @returns {Ticks}
 */
export function relativeTicks({ low, high, pixels }, zero) {
  const step = roundStep(((high - low) / pixels) * 6.5 * theme.rem);
  const offsets = multiples(low - zero, high - zero, step);
  const { factor, unit } = scaledUnit(Math.min(Math.max(zero - low, high - zero), 1), "s");
  const decimals = decimalsFor(step / factor);
  const labels = offsets.map((t) => (t ? `${withMinus((t / factor).toFixed(decimals))} ${unit}` : "0"));
  return { step, values: offsets.map((t) => zero + t), labels, caption: "" };
}

/**
 * Times of day. The caption has what the labels leave out.
 * @param {Scale} scale
 * @param {Calendar} calendar
 * @returns {Ticks}
 */
export function clockTicks({ low, high, pixels }, calendar) {
  const least = ((high - low) / pixels) * 6.5 * theme.rem;
  const long = CLOCK_STEPS_S.find((step) => step >= least) ?? DAY_S * roundStep(Math.max(least / DAY_S, 1));
  const step = least < 0.5 ? roundStep(least) : long;
  const phase = step < 1 ? 0 : calendar.phase_s(low);
  const values = multiples(low + phase, high + phase, step).map((t) => t - phase);
  const decimals = decimalsFor(step);
  const labels = values.map((t) => {
    const { date, time, fraction } = calendar.parts(t);
    if (decimals > 3) return `.${grouped(fraction.slice(0, decimals))}`;
    if (decimals) return `${time}.${fraction.slice(0, decimals)}`;
    if (step < 60) return time;
    return step >= DAY_S || time === "00:00:00" ? date : time.slice(0, 5);
  });
  return { step, values, labels, caption: decimals > 3 ? calendar.dateTime(low) : calendar.parts(low).date };
}
