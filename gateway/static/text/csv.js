/** @import {Trace} from "../hub/api.js" */
/** @import {Calendar} from "./calendar.js" */

const CHUNK_ROWS = 20_000;

export const CSV_HEADER = "signal,unit,utc,seconds,value,kind\r\n";

/**
 * Quotes a cell. Text that starts like a formula gets a leading ', because a spreadsheet would evaluate it
 * even in quotes.
 * @param {string} text
 */
function cell(text) {
  const escaped = /^\s*[=+\-@]|^[\t\r\n]/.test(text) ? `'${text}` : text;
  return `"${escaped.replaceAll('"', '""')}"`;
}

/**
 * Whether a value may be a 64-bit integer that lost its last digits, since a zoom's values are float64.
 * @param {number | null} value
 * @param {string | undefined} type the signal's, if it is known
 */
export function isRounded(value, type) {
  const size = Math.abs(value ?? 0);
  return size > Number.MAX_SAFE_INTEGER && size <= 2 ** 64 && !type?.startsWith("float");
}

/**
 * Yields CSV rows in time order, one for each point and each gap. They come in chunks, so that the caller can
 * keep the page responsive.
 * @param {{key: string, unit: string, type: string | undefined, trace: Trace}} signal
 * @param {number} zero the time that the `seconds` column counts from
 * @param {Calendar} calendar
 */
export function* csvRows({ key, unit, type, trace }, zero, calendar) {
  const start = `${cell(key)},${cell(unit)}`;
  /** @param {number | null} value */
  const kindOf = (value) => (!trace.exact ? "envelope" : isRounded(value, type) ? "rounded" : "sample");
  /** @type {(t: number, value: number | null, kind: string) => string} */
  const row = (t, value, kind) =>
    `${start},${calendar.iso(t)},${(t - zero).toFixed(9)},${value ?? ""},${kind}\r\n`;
  const { t, v, gaps } = trace;
  let chunk = "";
  let gap = 0;
  for (let i = 0; i <= t.length; i++) {
    for (; gap < gaps.length && gaps[gap][0] < (t[i] ?? Infinity); gap++)
      chunk += row(gaps[gap][0], null, "gap");
    if (i < t.length) chunk += row(t[i], v[i], kindOf(v[i]));
    if (i % CHUNK_ROWS === 0 || i === t.length) {
      yield chunk;
      chunk = "";
    }
  }
}
