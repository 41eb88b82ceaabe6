/** Draws one trace: a line with dots when zoomed in, and the band between its extremes when it is dense. */

/** @import {Points} from "../model/points.js" */
/** @import {Scale} from "./surface.js" */
import { theme } from "./surface.js";

const MAX_COLUMNS = 16384;
const LINE_SPACING_PX = 4;
const DOT_SPACING_PX = 7;
const BAND_OPACITY = 0.45;
/**
 * Used when a column is several device pixels wide: the outline is then relatively thin, so the fill must
 * make a narrow trace visible.
 */
const WIDE_BAND_OPACITY = 0.7;
/** Canvas coordinates are float32, so a point far outside the plot would bend the line to it. */
const MAX_PX = 1e5;

const lows = new Float64Array(MAX_COLUMNS);
const highs = new Float64Array(MAX_COLUMNS);
const tops = new Float64Array(MAX_COLUMNS);
const bottoms = new Float64Array(MAX_COLUMNS);

/**
 * @param {CanvasRenderingContext2D} context clipped to the plot
 * @param {Points} points
 * @param {Scale} x
 * @param {Scale} y
 * @param {string} colour
 */
export function drawTrace(context, points, x, y, colour) {
  const first = Math.max(points.search(x.low) - 1, 0);
  const end = Math.min(points.search(x.high) + 1, points.length);
  context.fillStyle = context.strokeStyle = colour;
  context.lineJoin = "bevel";
  if (points.exact && end - first < x.pixels / LINE_SPACING_PX)
    drawSamples(context, points, first, end, x, y);
  else drawBand(context, points, first, end, x, y);
  markBreaks(context, points, first, end, x, y);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {Scale} x
 * @param {Scale} y
 */
function drawSamples(context, { t, v, length }, first, end, x, y) {
  const covered_px = Math.min(x.pixel(t[end - 1]) - x.pixel(t[first]), 3 * x.pixels);
  const hasDots = covered_px >= (end - first - 1) * DOT_SPACING_PX;
  const radius = 0.17 * theme.rem;
  const dots = new Path2D();
  context.beginPath();
  for (let i = first; i < end; i++) {
    if (Number.isNaN(v[i])) continue;
    const px = limitPixel(x.pixel(t[i]));
    const py = limitPixel(y.pixel(v[i]));
    const isStart = i === first || Number.isNaN(v[i - 1]);
    if (isStart) context.moveTo(px, py);
    else context.lineTo(px, py);
    if (hasDots || (isStart && (i + 1 === length || Number.isNaN(v[i + 1])))) {
      dots.moveTo(px + radius, py);
      dots.arc(px, py, radius, 0, 2 * Math.PI);
    }
  }
  context.lineWidth = theme.rem / 9;
  context.stroke();
  context.fill(dots);
}

/** @param {number} pixel */
const limitPixel = (pixel) => (pixel > MAX_PX ? MAX_PX : pixel < -MAX_PX ? -MAX_PX : pixel);

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {Scale} x
 * @param {Scale} y
 */
function drawBand(context, points, first, end, x, y) {
  const density = devicePixelRatio;
  // A column's width in device pixels. A large display needs thicker lines, so it gets wider columns.
  const width = Math.max(1, Math.round((density * theme.rem) / 13 - 0.2));
  const across = (x.pixels * density) / width;
  const columns = Math.min(Math.ceil(across) + 1, MAX_COLUMNS);
  const perSecond = across / (x.high - x.low);
  // Columns are fixed in time and move with the data, so that a rolling trace does not shimmer.
  fillColumns(points, first, end, Math.round(x.low * perSecond) / perSecond, perSecond, columns);
  const pad = 0.8 * width - 0.5;
  for (let c = 0; c < columns; c++) {
    tops[c] = lows[c] > highs[c] ? NaN : limitPixel(density * y.pixel(highs[c])) - pad;
    bottoms[c] = limitPixel(density * y.pixel(lows[c])) + pad;
  }
  // Draw only one-pixel lines: without a GPU, a jagged polygon or a wide line paints 100 times slower.
  context.save();
  context.setTransform(1, 0, 0, 1, Math.round(x.start * density), 0);
  context.lineWidth = 1;
  strokeOutline(context, columns, width);
  context.globalAlpha = width > 1 ? WIDE_BAND_OPACITY : BAND_OPACITY;
  strokeInside(context, columns, width);
  context.restore();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} columns
 * @param {number} width
 */
function strokeOutline(context, columns, width) {
  context.beginPath();
  for (let from = 0, to = 0; from < columns; from = ++to) {
    if (Number.isNaN(tops[from])) continue;
    context.moveTo(from * width, tops[from]);
    for (; to < columns && !Number.isNaN(tops[to]); to++) context.lineTo((to + 0.5) * width, tops[to]);
    for (let c = to - 1; c >= from; c--) context.lineTo((c + 0.5) * width, bottoms[c]);
    context.closePath();
  }
  context.stroke();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} columns
 * @param {number} width
 */
function strokeInside(context, columns, width) {
  context.beginPath();
  for (let c = 0; c < columns; c++) {
    if (Number.isNaN(tops[c])) continue;
    for (let pixel = c * width; pixel < (c + 1) * width; pixel++) {
      context.moveTo(pixel + 0.5, tops[c] - 0.5);
      context.lineTo(pixel + 0.5, bottoms[c] + 0.5);
    }
  }
  context.stroke();
}

/**
 * Finds the minimum and maximum in each column, including the lines that cross it. An empty column has low >
 * high.
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 * @param {number} t0 where column 0 starts
 * @param {number} perSecond columns per second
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
      // An envelope alternates between minima and maxima, though the signal covered the space between them,
      // so fill the notches.
      const closedHigh = Math.min(Math.max(v[i - 2], v[i - 1]), Math.max(v[i + 1], v[i + 2]));
      const closedLow = Math.max(Math.min(v[i - 2], v[i - 1]), Math.min(v[i + 1], v[i + 2]));
      if (closedHigh > high) high = closedHigh;
      if (closedLow < low) low = closedLow;
    }
    const x = (t[i] - t0) * perSecond;
    for (let edge = Math.max(Math.floor(lastX) + 1, 0); edge <= x && edge <= columns; edge++) {
      const fraction = (edge - lastX) / (x - lastX);
      const edgeLow = lastLow + fraction * (low - lastLow);
      const edgeHigh = lastHigh + fraction * (high - lastHigh);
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
 * @param {Scale} x
 * @param {Scale} y
 */
function markBreaks(context, { t, v, length }, first, end, x, y) {
  const height = Math.round(theme.rem / 5);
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
