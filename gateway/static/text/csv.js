/** @import {Trace} from "../hub/api.js" */
/** @import {Calendar} from "./calendar.js" */

const PIECE_ROWS = 20_000;

export const CSV_HEADER = "signal,unit,utc,seconds,value,kind\r\n";

/**
 * A spreadsheet would run a cell that starts like a formula, quoted or not.
 * @param {string} text
 */
function cell(text) {
  const inert = /^\s*[=+\-@]|^[\t\r\n]/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

/**
 * One row a point, and one in place for each gap. They come in pieces, so that the page can breathe.
 * @param {{key: string, unit: string, trace: Trace}} signal
 * @param {number} zero the time that the `seconds` column counts from
 * @param {Calendar} calendar
 */
export function* csvRows({ key, unit, trace }, zero, calendar) {
  const start = `${cell(key)},${cell(unit)}`;
  const kind = trace.exact ? "sample" : "envelope";
  /** @type {(t: number, value: number | null, kind: string) => string} */
  const row = (t, value, kind) =>
    `${start},${calendar.iso(t)},${(t - zero).toFixed(9)},${value ?? ""},${kind}\r\n`;
  const { t, v, gaps } = trace;
  let piece = "";
  let gap = 0;
  for (let i = 0; i <= t.length; i++) {
    for (; gap < gaps.length && gaps[gap][0] < (t[i] ?? Infinity); gap++)
      piece += row(gaps[gap][0], null, "gap");
    if (i < t.length) piece += row(t[i], v[i], kind);
    if (i % PIECE_ROWS === 0 || i === t.length) {
      yield piece;
      piece = "";
    }
  }
}
