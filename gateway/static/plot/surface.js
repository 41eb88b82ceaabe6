/** Drawing helpers: a canvas that tracks its size and pixel ratio, the theme's colours, and linear scales. */

import { COLOURS } from "../model/layout.js";

/** The style sheet's colours and fonts, for drawing on a canvas. */
export const theme = {
  rem: 13,
  font: "",
  boldFont: "",
  plot: "",
  muted: "",
  grid: "",
  frame: "",
  accent: "",
  trigger: "",
  cursor: "",
  /** @type {string[]} */
  traces: [],
};

export function refreshTheme() {
  const style = getComputedStyle(document.documentElement);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  theme.rem = parseFloat(style.fontSize);
  theme.font = `${0.85 * theme.rem}px ${style.fontFamily}`;
  theme.boldFont = `600 ${theme.font}`;
  for (const name of /** @type {const} */ ([
    "plot",
    "muted",
    "grid",
    "frame",
    "accent",
    "trigger",
    "cursor",
  ])) {
    theme[name] = colour(name);
  }
  theme.traces = Array.from({ length: COLOURS }, (_, index) => colour(`trace-${index}`));
}

export class Surface {
  /** The size is in CSS pixels, like all drawing coordinates. */
  width = 0;
  height = 0;
  #observer;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {() => void} resized
   */
  constructor(canvas, resized) {
    this.canvas = canvas;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#observer = new ResizeObserver(([{ contentRect }]) => {
      this.width = Math.floor(contentRect.width);
      this.height = Math.floor(contentRect.height);
      resized();
    });
    this.#observer.observe(canvas);
  }

  dispose() {
    this.#observer.disconnect();
  }

  /** Clears the canvas for a new picture. */
  begin() {
    const { canvas, context } = this;
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = theme.plot;
    context.fillRect(0, 0, this.width + 1, this.height + 1);
    context.font = theme.font;
    context.textBaseline = "middle";
    return context;
  }
}

/** A linear map between values and pixels. */
export class Scale {
  low = 0;
  high = 1;
  start = 0;
  end = 1;

  /**
   * @param {number} low the value at pixel `start`
   * @param {number} high the value at pixel `end`
   * @param {number} start
   * @param {number} end
   */
  set(low, high, start, end) {
    this.low = low;
    this.high = high;
    this.start = start;
    this.end = end;
    return this;
  }

  get pixels() {
    return Math.abs(this.end - this.start);
  }

  /** @param {number} value */
  pixel(value) {
    return this.start + ((value - this.low) / (this.high - this.low)) * (this.end - this.start);
  }

  /** @param {number} pixel */
  value(pixel) {
    return this.low + ((pixel - this.start) / (this.end - this.start)) * (this.high - this.low);
  }

  /** @param {number} pixel */
  contains(pixel) {
    return (pixel - this.start) * (pixel - this.end) <= 0;
  }
}

/**
 * Draws a sharp one-pixel line from the top of a plot to its bottom.
 * @param {CanvasRenderingContext2D} context
 * @param {number} x
 * @param {Scale} y
 */
export const verticalLine = (context, x, y) => context.fillRect(Math.round(x), y.end, 1, y.pixels);

/**
 * Draws a sharp one-pixel line across the width of a plot.
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} x
 * @param {number} y
 */
export const horizontalLine = (context, x, y) => context.fillRect(x.start, Math.round(y), x.pixels, 1);

/**
 * Frames a plot's area and confines drawing to it, until the context is restored.
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} x
 * @param {Scale} y
 */
export function clipToPlotArea(context, x, y) {
  context.strokeStyle = theme.frame;
  context.lineWidth = 1;
  context.strokeRect(x.start + 0.5, y.end + 0.5, x.pixels, y.pixels);
  context.save();
  context.beginPath();
  context.rect(x.start + 1, y.end, x.pixels - 1, y.pixels + 1);
  context.clip();
}
