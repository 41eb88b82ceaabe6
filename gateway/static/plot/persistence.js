/** @import {Ruler} from "./surface.js" */

const FADE_PER_CAPTURE = 0.08;
const GHOST_OPACITY = 0.45;

/** The afterglow of earlier captures. As on a bench scope, a zoom wipes it. */
export class Persistence {
  #canvas = document.createElement("canvas");
  #layer = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #geometry = "";
  /** The first axis's range, as the layer was drawn. */
  #range = { low: 0, high: 1 };
  /** @type {number | null} */
  #stamped = null;

  clear() {
    if (this.#geometry) this.#canvas.width = 0;
    this.#geometry = "";
  }

  /**
   * Lays the afterglow on the plot, and then adds to it a capture that is new.
   * @param {CanvasRenderingContext2D} context
   * @param {{id: number | null, at: number}} shot
   * @param {{x: Ruler, ys: Ruler[], fades: boolean}} how
   * @param {(layer: CanvasRenderingContext2D) => void} drawTraces
   */
  draw(context, shot, { x, ys, fades }, drawTraces) {
    const { width, height } = context.canvas;
    if (!ys.length) return;
    const time = [Math.round(x.pixel(shot.at)), (x.high - x.low).toPrecision(4)];
    // One picture cannot be stretched to follow two axes.
    const geometry = JSON.stringify([width, height, time, ys.length > 1 && ys]);
    if (geometry !== this.#geometry) {
      Object.assign(this.#canvas, { width, height });
      this.#geometry = geometry;
      this.#stamped = null;
    } else this.#stretchTo(ys[0]);
    this.#range = { low: ys[0].low, high: ys[0].high };
    context.save();
    context.resetTransform();
    context.globalAlpha = GHOST_OPACITY;
    context.drawImage(this.#canvas, 0, 0);
    context.restore();
    if (shot.id === null || shot.id === this.#stamped) return;
    this.#stamped = shot.id;
    if (fades) this.#fade();
    this.#layer.save();
    this.#layer.setTransform(context.getTransform());
    drawTraces(this.#layer);
    this.#layer.restore();
  }

  /**
   * A glitch widens an automatic scale, and must not wipe the glitches before it.
   * @param {Ruler} y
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
