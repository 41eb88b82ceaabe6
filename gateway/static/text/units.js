/** Formats and parses numbers with units and SI prefixes. */

const PREFIXES = ["f", "p", "n", "µ", "m", "", "k", "M", "G", "T"];
const UNITY = PREFIXES.indexOf("");
// Any other unit may have a prefix already (kA, mbar) or take none (°C, %).
const TAKES_PREFIX = new Set("V A W VA Hz s T Pa J N Ω Ohm m g F H Wb eV bar B B/s S/s".split(" "));
const LONG_TIMES = /** @type {const} */ ([
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
]);
const NUMBER = /^([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)$/i;

export const UNKNOWN = "–";

/**
 * The prefixed unit that suits a magnitude, and what to divide by.
 * @param {number} magnitude
 * @param {string} unit
 */
export function scaledUnit(magnitude, unit) {
  const thousands = Math.floor(Math.log10(Math.abs(magnitude)) / 3);
  const prefix = PREFIXES[UNITY + thousands];
  if (!TAKES_PREFIX.has(unit) || prefix === undefined) return { factor: 1, unit };
  return { factor: 1000 ** thousands, unit: prefix + unit };
}

/** @param {string} number */
export const withMinus = (number) => number.replace(/^-/, "−");

/**
 * Formats a measured value with a fixed number of digits, so that its width does not jitter.
 * @param {number | null | undefined} value
 * @param {string} unit
 */
export function reading(value, unit, digits = 5) {
  if (value == null || !Number.isFinite(value)) return UNKNOWN;
  const scaled = scaledUnit(Number(value.toPrecision(digits)), unit);
  const number = value / scaled.factor;
  const size = Math.abs(number);
  let text = number.toPrecision(digits);
  if (size === 0) text = "0";
  else if (size >= 1e10 || size < 1e-3) text = number.toExponential(digits - 1);
  else if (text.includes("e") || (!unit && Number.isInteger(number))) text = number.toFixed(0);
  return `${withMinus(text)} ${scaled.unit}`.trim();
}

/**
 * Formats a setting or a size, without trailing zeros.
 * @param {number | null | undefined} value
 * @param {string} unit
 */
export function quantity(value, unit, digits = 3) {
  return reading(value, unit, digits).replace(/(\.\d*[1-9])0+(?=$|[ e])|\.0+(?=$|[ e])/, "$1");
}

/** @param {number} seconds */
export function duration(seconds, digits = 3) {
  const [unit, size] = LONG_TIMES.find(([, size]) => Math.abs(seconds) >= 2 * size || seconds === size) ?? [
    "s",
    1,
  ];
  return quantity(seconds / size, unit, digits);
}

/** @param {number | null | undefined} value */
export const count = (value) =>
  value == null ? UNKNOWN : value.toLocaleString("en").replaceAll(",", "\u202f");

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Parses text such as "2.5", "1e-3", "20m", "20 ms" or "5 min". Returns NaN for anything else.
 * @param {string} text
 * @param {string} unit
 */
export function parseQuantity(text, unit) {
  const [, number, suffix] = NUMBER.exec(text.trim().replace("−", "-")) ?? [];
  if (number === undefined) return NaN;
  const long = unit === "s" && LONG_TIMES.find(([name]) => name === suffix);
  if (long) return Number(number) * long[1];
  const prefix = suffix.endsWith(unit) ? suffix.slice(0, suffix.length - unit.length).trim() : suffix;
  const index = PREFIXES.indexOf(prefix.replace(/^[uμ]$/, "µ"));
  return index < 0 ? NaN : Number((Number(number) * 1000 ** (index - UNITY)).toPrecision(15));
}
