/** The table of readouts, with a row for each trace. */

/** @import {Scope} from "../main.js" */
/** @import {TraceSpec} from "../model/layout.js" */
import { make, rebuild, setText, span, swatch } from "../dom.js";
import { nameOf, sourceOf } from "../hub/catalog.js";

/**
 * @param {Scope} scope
 * @param {TraceSpec} trace
 */
export function traceLabel({ catalog }, { key, colour }) {
  const names = [span("name", nameOf(key)), span("source", catalog.label(sourceOf(key)))];
  return make("div", { className: "row", title: key }, swatch(colour), ...names);
}

/**
 * @param {Scope} scope
 * @param {HTMLTableElement} table
 * @param {string[]} headings
 * @param {(key: string) => string[]} cellsOf
 */
export function fillTable(scope, table, headings, cellsOf) {
  const traces = scope.layout.shownTraces;
  const row = (/** @type {TraceSpec} */ trace) =>
    make("tr", {}, make("th", { scope: "row" }, traceLabel(scope, trace)), ...headings.map(() => make("td")));
  rebuild(table, traces, () => [
    make("thead", {}, make("tr", {}, ...["Signal", ...headings].map((heading) => make("th", {}, heading)))),
    make("tbody", {}, ...traces.map(row)),
  ]);
  traces.forEach(({ key }, index) => {
    const { cells } = table.tBodies[0].rows[index];
    cellsOf(key).forEach((text, column) => setText(cells[column + 1], text));
  });
}
