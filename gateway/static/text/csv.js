/** @import {Trace} from "../hub/api.js" */
/** @import {Calendar} from "./calendar.js" */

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
 * One row a point, and one in place for each gap.
 * @param {{key: string, unit: string, trace: Trace}} signal
 * @param {number} zero the time that the `seconds` column counts from
 * @param {Calendar} calendar
 */
export function csvRows({ key, unit, trace }, zero, calendar) {
  const start = `${cell(key)},${cell(unit)}`;
  const kind = trace.exact ? "sample" : "envelope";
  const points = trace.t.map((t, index) => ({ t, end: `${trace.v[index] ?? ""},${kind}` }));
  const gaps = trace.gaps.map(([t]) => ({ t, end: ",gap" }));
  return [...points, ...gaps]
    .sort((a, b) => a.t - b.t)
    .map(({ t, end }) => `${start},${calendar.iso(t)},${(t - zero).toFixed(9)},${end}\r\n`)
    .join("");
}
