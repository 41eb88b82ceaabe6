/** @import {Range} from "../model/layout.js" */
import { Scale, theme, horizontalLine } from "./surface.js";
import { valueTicks } from "./ticks.js";

const HEADROOM = 0.08;
/** The distance between larger values would overflow. */
const LARGEST = 1e307;
const MIN_FILL = 0.5;
const SHRINK_AFTER_MS = 1500;

/**
 * A plot's vertical axis. An automatic scale grows at once but shrinks only after a delay, so that the
 * picture is steady.
 */
export class Axis {
  scale = new Scale().set(-1, 1, 1, 0);
  unit = "";
  isUsed = false;
  /** The minimum and maximum of the visible values. The plot sets it before calling `fit`. */
  extent = { min: Infinity, max: -Infinity };
  #fitted_ms = -Infinity;

  /** Makes the next `fit` choose the scale without regard to the current one. */
  reset() {
    this.#fitted_ms = -Infinity;
  }

  /**
   * @param {Range} manual
   * @param {boolean} mayShrink
   */
  fit(manual, mayShrink) {
    const { scale } = this;
    const min = Math.max(this.extent.min, -LARGEST);
    const max = Math.min(this.extent.max, LARGEST);
    if (manual) {
      [scale.low, scale.high] = manual;
      return this.reset();
    }
    if (min > max) return;
    const size = Math.max(-min, max);
    const margin = max - min > 1e-13 * size ? HEADROOM * (max - min) : size / 10 || 1;
    const now_ms = performance.now();
    const wasReset = this.#fitted_ms === -Infinity;
    const isTooWide = max - min + 2 * margin < MIN_FILL * (scale.high - scale.low);
    if (wasReset || (isTooWide && mayShrink && now_ms - this.#fitted_ms > SHRINK_AFTER_MS)) {
      [scale.low, scale.high] = [min - margin, max + margin];
    } else if (isTooWide && min >= scale.low && max <= scale.high) return;
    if (min < scale.low + margin / 3) scale.low = min - margin;
    if (max > scale.high - margin / 3) scale.high = max + margin;
    this.#fitted_ms = now_ms;
  }

  /**
   * Draws the labels in the gutter, and the grid if this is the left axis.
   * @param {CanvasRenderingContext2D} context
   * @param {Scale} x
   * @param {number} side
   */
  draw(context, x, side) {
    const { values, labels, caption } = valueTicks(this.scale, this.unit);
    const gap = 0.5 * theme.rem;
    context.textAlign = side ? "left" : "right";
    values.forEach((value, index) => {
      const y = this.scale.pixel(value);
      context.fillStyle = side ? theme.frame : theme.grid;
      if (side) context.fillRect(x.end, Math.round(y), gap / 2, 1);
      else horizontalLine(context, x, y);
      context.fillStyle = theme.muted;
      context.fillText(labels[index], side ? x.end + gap : x.start - gap, y + 1);
    });
    return caption;
  }
}
