/** @import {Range} from "../model/layout.js" */
import { Ruler, ink, level } from "./surface.js";
import { valueTicks } from "./ticks.js";

const HEADROOM = 0.08;
/** The distance between larger values would overflow. */
const LARGEST = 1e307;
const LEAST_FILL = 0.5;
const SHRINK_AFTER_MS = 1500;

/** A plot's vertical axis. On automatic it grows at once and shrinks after a while, so the picture is steady. */
export class Axis {
  ruler = new Ruler().set(-1, 1, 1, 0);
  unit = "";
  isUsed = false;
  /** Of the values in view; the plot fills it in. */
  extent = { min: Infinity, max: -Infinity };
  #filled_ms = -Infinity;

  /** Lets the next picture set the scale afresh. */
  release() {
    this.#filled_ms = -Infinity;
  }

  /**
   * @param {Range} manual
   * @param {boolean} mayShrink
   */
  fit(manual, mayShrink) {
    const { ruler } = this;
    const min = Math.max(this.extent.min, -LARGEST);
    const max = Math.min(this.extent.max, LARGEST);
    if (manual) {
      [ruler.low, ruler.high] = manual;
      return this.release();
    }
    if (min > max) return;
    const size = Math.max(-min, max);
    const margin = max - min > 1e-13 * size ? HEADROOM * (max - min) : size / 10 || 1;
    const now_ms = performance.now();
    const isReleased = this.#filled_ms === -Infinity;
    const isLoose = max - min + 2 * margin < LEAST_FILL * (ruler.high - ruler.low);
    if (isReleased || (isLoose && mayShrink && now_ms - this.#filled_ms > SHRINK_AFTER_MS)) {
      [ruler.low, ruler.high] = [min - margin, max + margin];
    } else if (isLoose && min >= ruler.low && max <= ruler.high) return;
    if (min < ruler.low + margin / 3) ruler.low = min - margin;
    if (max > ruler.high - margin / 3) ruler.high = max + margin;
    this.#filled_ms = now_ms;
  }

  /**
   * Draws the labels in the gutter, and the grid if this is the left axis.
   * @param {CanvasRenderingContext2D} context
   * @param {Ruler} x
   * @param {number} side
   */
  draw(context, x, side) {
    const { values, labels, caption } = valueTicks(this.ruler, this.unit);
    const gap = 0.5 * ink.rem;
    context.textAlign = side ? "left" : "right";
    values.forEach((value, index) => {
      const y = this.ruler.pixel(value);
      context.fillStyle = side ? ink.frame : ink.grid;
      if (side) context.fillRect(x.end, Math.round(y), gap / 2, 1);
      else level(context, x, y);
      context.fillStyle = ink.muted;
      context.fillText(labels[index], side ? x.end + gap : x.start - gap, y + 1);
    });
    return caption;
  }
}
