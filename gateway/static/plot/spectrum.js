/** Draws spectra: decibels of each signal's own unit against frequency. */

/** @import {Spectrum} from "../hub/api.js" */
/** @import {Surface} from "./surface.js" */
import { quantity } from "../text/units.js";
import { Axis } from "./axis.js";
import { Scale, clipToPlotArea, theme, verticalLine } from "./surface.js";
import { valueTicks } from "./ticks.js";

const DYNAMIC_RANGE_DB = 160;

/** @typedef {{colour: number, spectrum: Spectrum}} Curve */

/** @param {number | null} amplitude */
const decibels = (amplitude) => 20 * Math.log10(amplitude ?? 0);

export class SpectrumChart {
  #axis = new Axis();
  #x = new Scale();
  #isLog = true;
  #surface;

  /** @param {Surface} surface */
  constructor(surface) {
    this.#surface = surface;
  }

  /**
   * The frequency at a pixel; null outside the chart.
   * @param {number} pixel
   */
  frequencyAt(pixel) {
    if (!this.#x.contains(pixel)) return null;
    return this.#isLog ? 10 ** this.#x.value(pixel) : this.#x.value(pixel);
  }

  /**
   * @param {Curve[]} curves each with two frequencies or more
   * @param {boolean} isLog
   * @param {number | null} hover_px
   */
  draw(curves, isLog, hover_px) {
    const context = this.#surface.begin();
    if (!curves.length) return;
    this.#isLog = isLog;
    this.#fit(curves);
    const [x, y] = [this.#x, this.#axis.scale];
    this.#axis.draw(context, x, 0);
    this.#drawFrequencies(context);
    clipToPlotArea(context, x, y);
    for (const { colour, spectrum } of curves) {
      context.beginPath();
      spectrum.f.forEach((hz, i) => {
        const db = Math.max(decibels(spectrum.amplitude[i]), y.low - 1);
        if (hz > 0 || !isLog) context.lineTo(this.#pixel(hz), y.pixel(db));
      });
      context.strokeStyle = theme.traces[colour];
      context.stroke();
    }
    context.fillStyle = theme.muted;
    if (hover_px !== null) verticalLine(context, hover_px, y);
    context.restore();
  }

  /** @param {number} hz */
  #pixel(hz) {
    return this.#x.pixel(this.#isLog ? Math.log10(hz) : hz);
  }

  /** @param {Curve[]} curves */
  #fit(curves) {
    const { width, height } = this.#surface;
    const lowest = Math.min(...curves.map(({ spectrum: { f } }) => f[0] || f[1]));
    const highest = Math.max(...curves.map(({ spectrum: { f } }) => f[f.length - 1]));
    const [low, high] = this.#isLog ? [Math.log10(lowest), Math.log10(highest)] : [0, highest];
    this.#x.set(low, high, Math.round(3.4 * theme.rem), width - Math.round(theme.rem));
    const levels = curves.flatMap(({ spectrum }) => spectrum.amplitude.map(decibels)).filter(Number.isFinite);
    const max = levels.reduce((a, b) => Math.max(a, b), -Infinity);
    const min = levels.reduce((a, b) => Math.min(a, b), Infinity);
    this.#axis.extent = { min: Math.max(min, max - DYNAMIC_RANGE_DB), max };
    Object.assign(this.#axis.scale, {
      start: height - Math.round(1.7 * theme.rem),
      end: Math.round(0.4 * theme.rem),
    });
    this.#axis.fit(null, true);
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawFrequencies(context) {
    const [x, y] = [this.#x, this.#axis.scale];
    const decades = () =>
      Array.from({ length: Math.ceil(x.high - x.low) + 1 }, (_, i) => 10 ** (Math.floor(x.low) + i));
    let written = -Infinity;
    const frequencies = this.#isLog ? decades() : valueTicks(x, "Hz", 5 * theme.rem).values;
    context.textAlign = "center";
    for (const hz of frequencies) {
      const pixel = this.#pixel(hz);
      if (!x.contains(pixel)) continue;
      context.fillStyle = theme.grid;
      verticalLine(context, pixel, y);
      if (pixel - written < 4 * theme.rem || pixel > x.end - theme.rem) continue;
      written = pixel;
      context.fillStyle = theme.muted;
      context.fillText(quantity(hz, "Hz"), pixel, y.start + 0.9 * theme.rem);
    }
  }
}
