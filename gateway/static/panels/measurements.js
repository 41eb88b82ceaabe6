/** @import {Measure, Measurement} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { find, byId, setText } from "../dom.js";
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
    const hasEnvelope = Object.values(signals).some((measured) => measured?.exact === false);
    const caveat = hasEnvelope
      ? " · an envelope gives only the extremes: choose a later or shorter range"
      : "";
    setText(byId("measurements-note"), note + caveat);
    fillTable(scope, find("measurement-table", HTMLTableElement), HEADINGS, (key) => {
      const measured = signals[key];
      const values = COLUMNS.map(([, name, unit]) => reading(measured?.[name], unit ?? catalog.unit(key)));
      return [...values, measured?.exact === false ? "envelope only" : count(measured?.count)];
    });
  };
  layout.changed.listen(() => (byId("measurements").hidden = !layout.options.measurements));
  pollAnalysis(scope, "measure", () => (layout.options.measurements ? traces.keys : []), show);
}
