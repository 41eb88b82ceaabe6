/** The spectrum of the selected plot's signals, which the hub computes from raw samples. */

/** @import {Spectrum} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { find, make, byId, rebuild, setText } from "../dom.js";
import { pollAnalysis } from "../model/analysis.js";
import { SpectrumChart } from "../plot/spectrum.js";
import { Surface } from "../plot/surface.js";
import { quantity, reading } from "../text/units.js";
import { traceLabel } from "./table.js";

/** @param {Scope} scope */
export function mountSpectrum(scope) {
  const { layout, catalog } = scope;
  const canvas = find("spectrum-canvas", HTMLCanvasElement);
  const chart = new SpectrumChart(new Surface(canvas, () => draw()));
  /** @type {Record<string, Spectrum | undefined>} */
  let spectra = {};
  /** @type {number | null} */
  let hover_px = null;
  const wanted = () =>
    layout.options.spectrum ? (layout.selected?.traces.filter(({ hidden }) => !hidden) ?? []) : [];

  const draw = () => {
    const traces = wanted();
    const curves = traces.flatMap(({ key, colour }) => {
      const spectrum = spectra[key];
      return spectrum && spectrum.f.length > 2 ? [{ colour, spectrum }] : [];
    });
    chart.draw(curves, layout.options.logFrequency, hover_px);
    const hz = hover_px === null ? null : chart.frequencyAt(hover_px);
    const texts = traces.map(({ key }) => describe(spectra[key], catalog.unit(key), hz));
    rebuild(byId("spectrum-peaks"), [traces, texts], () =>
      traces.map((trace, i) => make("li", {}, traceLabel(scope, trace), make("small", {}, texts[i]))),
    );
  };
  canvas.onpointermove = canvas.onpointerleave = ({ type, offsetX }) => {
    hover_px = type === "pointermove" ? offsetX : null;
    draw();
  };
  layout.changed.listen(() => {
    byId("spectrum").hidden = !layout.options.spectrum;
    draw();
  });
  byId("theme").addEventListener("click", draw);
  pollAnalysis(
    scope,
    "spectrum",
    () => wanted().map(({ key }) => key),
    (signals, note) => {
      spectra = signals;
      setText(byId("spectrum-note"), Object.keys(signals).length ? `in dB, ${note}` : note);
      draw();
    },
  );
}

/**
 * The amplitude at a frequency, or else the highest peak, with the resolution there; or why there is no
 * spectrum.
 * @param {Spectrum | undefined} spectrum
 * @param {string} unit
 * @param {number | null} hz
 */
function describe(spectrum, unit, hz) {
  if (!spectrum) return "";
  const { f, amplitude, exact, problem, bands } = spectrum;
  if (f.length <= 2) return problem ?? (exact ? "too few samples" : "only a min/max envelope remains here");
  const score = (/** @type {number} */ i) =>
    hz === null ? (f[i] > 0 && amplitude[i]) || 0 : -Math.abs(f[i] - hz);
  const best = f.reduce((found, _, i) => (score(i) > score(found) ? i : found), 0);
  const figure = `${hz === null ? "peak " : ""}${reading(amplitude[best], unit, 4)} at ${reading(f[best], "Hz", 4)}`;
  const [, resolution_hz] = bands.findLast(([lowest_hz]) => lowest_hz <= f[best]) ?? [];
  return `${figure}, resolution ${quantity(resolution_hz, "Hz")}${problem ? `; ${problem}` : ""}`;
}
