/** @import {Ruler} from "./surface.js" */

const FADE_PER_CAPTURE = 0.08;
const GHOST_OPACITY = 0.45;

/** The afterglow of earlier captures. As on a bench scope, a change of scale wipes it. */
export class Persistence {
  #layer = document.createElement("canvas");
  #scales = "";
  /** @type {number | null} */
  #stamped = null;

  clear() {
    this.#scales = "";
    this.#layer.width = 0;
  }

  /**
   * Adds a capture that is new, and lays the afterglow on the plot.
   * @param {CanvasRenderingContext2D} context
   * @param {{id: number | null, at: number}} shot
   * @param {{x: Ruler, ys: Ruler[], fades: boolean}} how
   * @param {(layer: CanvasRenderingContext2D) => void} drawTraces
   */
  draw(context, shot, { x, ys, fades }, drawTraces) {
    const { width, height } = context.canvas;
    const scales = JSON.stringify([
      width,
      height,
      Math.round(x.pixel(shot.at)),
      (x.high - x.low).toPrecision(4),
      ys,
    ]);
    if (scales !== this.#scales) {
      Object.assign(this.#layer, { width, height });
      this.#scales = scales;
      this.#stamped = null;
    }
    context.save();
    context.resetTransform();
    context.globalAlpha = GHOST_OPACITY;
    context.drawImage(this.#layer, 0, 0);
    context.restore();
    if (shot.id === null || shot.id === this.#stamped) return;
    this.#stamped = shot.id;
    const layer = /** @type {CanvasRenderingContext2D} */ (this.#layer.getContext("2d"));
    layer.save();
    if (fades) {
      layer.globalCompositeOperation = "destination-out";
      layer.globalAlpha = FADE_PER_CAPTURE;
      layer.fillRect(0, 0, width, height);
      layer.globalCompositeOperation = "source-over";
      layer.globalAlpha = 1;
    }
    layer.setTransform(context.getTransform());
    drawTraces(layer);
    layer.restore();
  }
}
