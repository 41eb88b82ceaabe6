/** @import {Measure, Measurement} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { find, byId, make, rebuild, setText } from "../dom.js";
import { pollAnalysis } from "../model/analysis.js";
import { count, reading } from "../text/units.js";
import { fillTable } from "./table.js";

/** @type {[string, Measure, string?][]} the heading, the field, and the unit where it is not the signal's */
const COLUMNS = [
  ["Min", "min"],
  ["Max", "max"],
  ["Peak to peak", "peakToPeak"],
  ["Mean", "mean"],
  ["RMS", "rms"],
  ["Frequency", "frequency", "Hz"],
  ["Rise time", "riseTime", "s"],
];
const HEADINGS = [...COLUMNS.map(([heading]) => heading), "Samples"];

/**
 * The table of measurements, which the hub takes from raw samples.
 * @param {Scope} scope
 */
export function mountMeasurements(scope) {
  const { layout, traces, catalog } = scope;
  /** @type {(signals: Record<string, Measurement | undefined>, note: string) => void} */
  const show = (signals, note) => {
    setText(byId("measurements-note"), note);
    fillTable(scope, find("measurement-table", HTMLTableElement), HEADINGS, (key) => {
      const measured = signals[key];
      const values = COLUMNS.map(([, name, unit]) => reading(measured?.[name], unit ?? catalog.unit(key)));
      return [...values, sampleCount(measured)];
    });
    const lines = problemLines(signals);
    rebuild(byId("measurement-problems"), lines, () => lines.map((line) => make("li", {}, line)));
  };
  layout.changed.listen(() => (byId("measurements").hidden = !layout.options.measurements));
  pollAnalysis(scope, "measure", () => (layout.options.measurements ? traces.keys : []), show);
}

/** @param {Measurement | undefined} measured */
function sampleCount(measured) {
  if (!measured || measured.exact) return count(measured?.count);
  return measured.count === null ? "envelope only" : `${count(measured.count)}, not exact`;
}

/**
 * Says why values are missing. Signals that lack the same values for the same reason share a line.
 * @param {Record<string, Measurement | undefined>} signals
 */
function problemLines(signals) {
  /** @type {Map<string, {values: string, reason: string, keys: string[]}>} */
  const lines = new Map();
  for (const [key, measured] of Object.entries(signals)) {
    const reasons = COLUMNS.map(([, name]) => measured?.problems[name]);
    for (const reason of new Set(reasons)) {
      if (!reason) continue;
      const values = HEADINGS.filter((_, column) => reasons[column] === reason).join(", ");
      const line = lines.get(values + reason) ?? { values, reason, keys: [] };
      line.keys.push(key);
      lines.set(values + reason, line);
    }
  }
  return [...lines.values()].map(({ values, reason, keys }) => `${values}: ${reason} (${keys.join(", ")})`);
}
