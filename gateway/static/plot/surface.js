/** A canvas that follows its size and the screen's density, and the theme's colours to draw on it with. */

import { COLOURS } from "../model/layout.js";

/** The style sheet's colours and type, for drawing. */
export const ink = {
  rem: 13,
  font: "",
  boldFont: "",
  plot: "",
  text: "",
  muted: "",
  grid: "",
  frame: "",
  accent: "",
  trigger: "",
  cursor: "",
  /** @type {string[]} */
  traces: [],
};

export function refreshInk() {
  const style = getComputedStyle(document.documentElement);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  ink.rem = parseFloat(style.fontSize);
  ink.font = `${0.85 * ink.rem}px ${style.fontFamily}`;
  ink.boldFont = `600 ${ink.font}`;
  for (const name of /** @type {const} */ ([
    "plot",
    "text",
    "muted",
    "grid",
    "frame",
    "accent",
    "trigger",
    "cursor",
  ])) {
    ink[name] = colour(name);
  }
  ink.traces = Array.from({ length: COLOURS }, (_, index) => colour(`trace-${index}`));
}

export class Surface {
  /** In CSS pixels, as all drawing is. */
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
    context.fillStyle = ink.plot;
    context.fillRect(0, 0, this.width + 1, this.height + 1);
    context.font = ink.font;
    context.textBaseline = "middle";
    return context;
  }
}

/** A linear map between values and pixels. */
export class Ruler {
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
  holds(pixel) {
    return (pixel - this.start) * (pixel - this.end) <= 0;
  }
}

/**
 * A crisp line of one pixel, right across a plot.
 * @param {CanvasRenderingContext2D} context
 * @param {number} x
 * @param {Ruler} y
 */
export const upright = (context, x, y) => context.fillRect(Math.round(x), y.end, 1, y.pixels);

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Ruler} x
 * @param {number} y
 */
export const level = (context, x, y) => context.fillRect(x.start, Math.round(y), x.pixels, 1);

/**
 * Frames a plot's area and confines drawing to it, until the context is restored.
 * @param {CanvasRenderingContext2D} context
 * @param {Ruler} x
 * @param {Ruler} y
 */
export function enterArea(context, x, y) {
  context.strokeStyle = ink.frame;
  context.lineWidth = 1;
  context.strokeRect(x.start + 0.5, y.end + 0.5, x.pixels, y.pixels);
  context.save();
  context.beginPath();
  context.rect(x.start + 1, y.end, x.pixels - 1, y.pixels + 1);
  context.clip();
}
