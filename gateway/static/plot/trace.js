/** Draws one trace: a line with dots when close, and the band between its extremes when it is dense. */

/** @import {Points} from "../model/points.js" */
/** @import {Ruler} from "./surface.js" */
import { ink } from "./surface.js";

const MAX_COLUMNS = 16384;
const DOT_SPACING_PX = 7;
const BAND_OPACITY = 0.45;
/** Canvas coordinates are float32, so a point far outside the plot would bend the line to it. */
const FAR_PX = 1e5;

const lows = new Float64Array(MAX_COLUMNS);
const highs = new Float64Array(MAX_COLUMNS);

/**
 * @param {CanvasRenderingContext2D} context clipped to the plot
 * @param {Points} points
 * @param {Ruler} x
 * @param {Ruler} y
 * @param {string} colour
 */
export function drawTrace(context, points, x, y, colour) {
  const first = Math.max(points.search(x.low) - 1, 0);
  const end = Math.min(points.search(x.high) + 1, points.length);
  context.fillStyle = context.strokeStyle = colour;
  context.lineJoin = "bevel";
  if (points.exact && end - first < x.pixels) drawSamples(context, points, first, end, x, y);
  else drawBand(context, points, first, end, x, y);
  markBreaks(context, points, first, end, x, y);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {Ruler} x
 * @param {Ruler} y
 */
function drawSamples(context, { t, v, length }, first, end, x, y) {
  const covered_px = Math.min(x.pixel(t[end - 1]) - x.pixel(t[first]), 3 * x.pixels);
  const hasDots = covered_px >= (end - first - 1) * DOT_SPACING_PX;
  const radius = 0.17 * ink.rem;
  const dots = new Path2D();
  context.beginPath();
  for (let i = first; i < end; i++) {
    if (Number.isNaN(v[i])) continue;
    const px = near(x.pixel(t[i]));
    const py = near(y.pixel(v[i]));
    const isStart = i === first || Number.isNaN(v[i - 1]);
    if (isStart) context.moveTo(px, py);
    else context.lineTo(px, py);
    if (hasDots || (isStart && (i + 1 === length || Number.isNaN(v[i + 1])))) {
      dots.moveTo(px + radius, py);
      dots.arc(px, py, radius, 0, 2 * Math.PI);
    }
  }
  context.lineWidth = ink.rem / 9;
  context.stroke();
  context.fill(dots);
}

/** @param {number} pixel */
const near = (pixel) => (pixel > FAR_PX ? FAR_PX : pixel < -FAR_PX ? -FAR_PX : pixel);

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {Ruler} x
 * @param {Ruler} y
 */
function drawBand(context, points, first, end, x, y) {
  // On a wall screen lines are thicker, and so are columns.
  const width_px = Math.max(1, Math.floor(ink.rem / 11));
  const perSecond = x.pixels / width_px / (x.high - x.low);
  // Columns are fixed in time and slide with the data, so that a rolling trace does not shimmer.
  const slide = x.low * perSecond - Math.floor(x.low * perSecond);
  const columns = Math.min(Math.ceil(x.pixels / width_px) + 1, MAX_COLUMNS);
  fillColumns(points, first, end, x.low - slide / perSecond, perSecond, columns);

  const left = x.start + (0.5 - slide) * width_px;
  const slope = (y.end - y.start) / (y.high - y.low);
  const { start, low } = y;
  const pad = 0.25 * width_px;
  context.beginPath();
  for (let from = 0; from < columns; from++) {
    if (lows[from] > highs[from]) continue;
    let to = from;
    for (; to < columns && lows[to] <= highs[to]; to++) {
      const top = near(start + (highs[to] - low) * slope) - pad;
      if (to === from) context.moveTo(left + (to - 0.5) * width_px, top);
      context.lineTo(left + to * width_px, top);
    }
    for (let c = to - 1; c >= from; c--)
      context.lineTo(left + c * width_px, near(start + (lows[c] - low) * slope) + pad);
    context.closePath();
    from = to;
  }
  const opacity = context.globalAlpha;
  context.globalAlpha = opacity * BAND_OPACITY;
  context.fill();
  context.globalAlpha = opacity;
  context.lineWidth = width_px;
  context.stroke();
}

/**
 * Finds the extremes in each column, the lines that cross it included. An empty column has low > high.
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {number} t0 where column 0 starts
 * @param {number} perSecond columns
 * @param {number} columns
 */
function fillColumns({ t, v, exact }, first, end, t0, perSecond, columns) {
  lows.fill(Infinity, 0, columns);
  highs.fill(-Infinity, 0, columns);
  let lastX = NaN;
  let lastLow = 0;
  let lastHigh = 0;
  for (let i = first; i < end; i++) {
    let low = v[i];
    let high = low;
    if (Number.isNaN(low)) {
      lastX = NaN;
      continue;
    }
    if (!exact && i >= first + 2 && i + 2 < end) {
      // A bucket's extremes zigzag, though the signal filled the space between them: close the notches.
      const closedHigh = Math.min(Math.max(v[i - 2], v[i - 1]), Math.max(v[i + 1], v[i + 2]));
      const closedLow = Math.max(Math.min(v[i - 2], v[i - 1]), Math.min(v[i + 1], v[i + 2]));
      if (closedHigh > high) high = closedHigh;
      if (closedLow < low) low = closedLow;
    }
    const x = (t[i] - t0) * perSecond;
    for (let edge = Math.max(Math.floor(lastX) + 1, 0); edge <= x && edge <= columns; edge++) {
      const share = (edge - lastX) / (x - lastX);
      const edgeLow = lastLow + share * (low - lastLow);
      const edgeHigh = lastHigh + share * (high - lastHigh);
      if (edge > 0) include(edge - 1, edgeLow, edgeHigh);
      if (edge < columns) include(edge, edgeLow, edgeHigh);
    }
    if (x >= 0 && x < columns) include(x | 0, low, high);
    lastX = x;
    lastLow = low;
    lastHigh = high;
  }
}

/**
 * @param {number} column
 * @param {number} low
 * @param {number} high
 */
function include(column, low, high) {
  if (low < lows[column]) lows[column] = low;
  if (high > highs[column]) highs[column] = high;
}

/**
 * Underlines each break at the foot of the plot, so that one narrower than a pixel still shows.
 * @param {CanvasRenderingContext2D} context
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {Ruler} x
 * @param {Ruler} y
 */
function markBreaks(context, { t, v, length }, first, end, x, y) {
  const height = Math.round(ink.rem / 5);
  let marked = -Infinity;
  for (let i = first; i < end; i++) {
    if (!Number.isNaN(v[i])) continue;
    const from = Math.max(x.pixel(t[Math.max(i - 1, 0)]), x.start, marked);
    const to = Math.min(x.pixel(t[Math.min(i + 1, length - 1)]), x.end);
    if (to < from) continue;
    marked = Math.max(to, from + 2);
    context.fillRect(from, y.start - height, marked - from, height);
  }
}
