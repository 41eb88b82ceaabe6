/** @import {Scale} from "./surface.js" */

const FADE_PER_CAPTURE = 0.08;
const OPACITY = 0.45;

/** Persistence: a faint image of earlier captures. As on a bench oscilloscope, zooming clears it. */
export class Persistence {
  #canvas = document.createElement("canvas");
  #layer = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #geometry = "";
  /** The first axis's range when the layer was last drawn. */
  #range = { low: 0, high: 1 };
  /** @type {number | null} */
  #lastCaptureId = null;

  clear() {
    if (this.#geometry) this.#canvas.width = 0;
    this.#geometry = "";
  }

  /**
   * Draws the earlier captures on the plot, and then adds the current capture to them if it is new.
   * @param {CanvasRenderingContext2D} context
   * @param {{id: number | null, at: number}} capture
   * @param {{x: Scale, ys: Scale[], fades: boolean}} options
   * @param {(layer: CanvasRenderingContext2D) => void} drawTraces
   */
  draw(context, capture, { x, ys, fades }, drawTraces) {
    const { width, height } = context.canvas;
    if (!ys.length) return;
    const time = [Math.round(x.pixel(capture.at)), (x.high - x.low).toPrecision(4)];
    // With two axes, a change of scale clears the image, because it cannot be stretched to follow both.
    const geometry = JSON.stringify([width, height, time, ys.length > 1 && ys]);
    if (geometry !== this.#geometry) {
      Object.assign(this.#canvas, { width, height });
      this.#geometry = geometry;
      this.#lastCaptureId = null;
    } else this.#stretchTo(ys[0]);
    this.#range = { low: ys[0].low, high: ys[0].high };
    context.save();
    context.resetTransform();
    context.globalAlpha = OPACITY;
    context.drawImage(this.#canvas, 0, 0);
    context.restore();
    if (capture.id === null || capture.id === this.#lastCaptureId) return;
    this.#lastCaptureId = capture.id;
    if (fades) this.#fade();
    this.#layer.save();
    this.#layer.setTransform(context.getTransform());
    drawTraces(this.#layer);
    this.#layer.restore();
  }

  /**
   * Stretches the image to a new scale. A glitch widens an automatic scale, and that must not erase the
   * earlier glitches.
   * @param {Scale} y
   */
  #stretchTo(y) {
    const { low, high } = this.#range;
    if (low === y.low && high === y.high) return;
    const { width, height } = this.#canvas;
    const stretch = (high - low) / (y.high - y.low);
    const top = (y.pixel(high) - stretch * y.end) * devicePixelRatio;
    this.#layer.globalCompositeOperation = "copy";
    this.#layer.drawImage(this.#canvas, 0, top, width, stretch * height);
    this.#layer.globalCompositeOperation = "source-over";
  }

  #fade() {
    const layer = this.#layer;
    layer.save();
    layer.globalCompositeOperation = "destination-out";
    layer.globalAlpha = FADE_PER_CAPTURE;
    layer.fillRect(0, 0, this.#canvas.width, this.#canvas.height);
    layer.restore();
  }
}
