/** What the pointer and the wheel do on a plot. */

/** @import {Scope} from "../main.js" */
/** @import {Plot} from "./plot.js" */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{move: (point: Point) => void, drop?: () => void}} Drag */
import { clamp } from "../model/view.js";
import { markerAt, markersOf } from "./markers.js";

const CLICK_PX = 4;
/** A zoom box that is lower than this zooms only the time axis. */
const TALL_BOX_PX = 24;
const ZOOM_PER_WHEEL_PX = 0.003;
const WHEEL_LINE_PX = 33;

/**
 * @param {Scope} scope
 * @param {Plot} plot
 */
export function addGestures(scope, plot) {
  const { canvas } = plot.surface;
  /** @type {{from: Point, drag: Drag, hasMoved: boolean} | null} */
  let active = null;

  canvas.onpointerdown = (event) => {
    if (event.button === 2) return;
    const from = pointOf(event);
    active = { from, drag: startDrag(scope, plot, from, isBoxZoom(scope, event)), hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const point = pointOf(event);
    if (active) active.hasMoved ||= Math.hypot(point.x - active.from.x, point.y - active.from.y) > CLICK_PX;
    if (active?.hasMoved) active.drag.move(point);
    if (!active) canvas.style.cursor = pointerShape(scope, plot, point, isBoxZoom(scope, event));
    plot.stack.hover(!active && plot.x.contains(point.x) ? point.x : null);
  };
  canvas.onlostpointercapture = () => {
    if (active?.hasMoved) active.drag.drop?.();
    active = null;
  };
  canvas.onpointerleave = () => plot.stack.hover(null);
  canvas.ondblclick = () => {
    scope.layout.autoscale([plot.spec]);
    plot.resetScales();
  };
  canvas.addEventListener("wheel", (event) => wheel(scope, plot, event), { passive: false });
}

/** @param {MouseEvent} event */
const pointOf = (event) => ({ x: event.offsetX, y: event.offsetY });

/**
 * @param {Scope} scope
 * @param {MouseEvent} event
 */
const isBoxZoom = ({ layout }, event) => layout.options.boxZoom !== event.shiftKey;

/**
 * The axis whose gutter a point is in; null on the plot itself.
 * @param {Plot} plot
 * @param {Point} point
 */
function sideAt({ x, axes }, point) {
  if (point.x < x.start) return 0;
  return point.x > x.end && axes[1].isUsed ? 1 : null;
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {Point} point
 * @param {boolean} boxZoom
 */
function pointerShape(scope, plot, point, boxZoom) {
  const marker = markerAt(markersOf(scope, plot), point, plot.x, plot.y);
  if (marker) return marker.along === "x" ? "col-resize" : "row-resize";
  if (sideAt(plot, point) !== null) return "ns-resize";
  return boxZoom ? "crosshair" : "grab";
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {Point} from
 * @param {boolean} boxZoom
 * @returns {Drag}
 */
function startDrag(scope, plot, from, boxZoom) {
  const marker = markerAt(markersOf(scope, plot), from, plot.x, plot.y);
  if (marker) return { move: (point) => marker.drag?.(point[marker.along]), drop: marker.drop };
  const side = sideAt(plot, from);
  if (side !== null) {
    const { low, high, pixels } = plot.axes[side].scale;
    const move = (/** @type {Point} */ point) => {
      const shift = ((point.y - from.y) / pixels) * (high - low);
      setRange(scope, plot, side, low + shift, high + shift);
    };
    return { move };
  }
  if (boxZoom) return boxDrag(scope, plot, from);
  let last = from;
  return {
    move(point) {
      scope.view.pan(((last.x - point.x) / plot.x.pixels) * scope.view.span_s);
      last = point;
    },
  };
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {Point} from
 * @returns {Drag}
 */
function boxDrag(scope, plot, from) {
  const { x, y } = plot;
  return {
    move(point) {
      if (scope.view.isRolling) scope.view.pause();
      const [left, right] = [from.x, clamp(point.x, x.start, x.end)].sort((a, b) => a - b);
      const [top, bottom] = [from.y, clamp(point.y, y.end, y.start)].sort((a, b) => a - b);
      const isTall = bottom - top > TALL_BOX_PX;
      plot.box = { left, right, top: isTall ? top : y.end, bottom: isTall ? bottom : y.start, isTall };
    },
    drop() {
      const { box } = plot;
      plot.box = null;
      plot.stack.invalidate();
      if (!box || box.right - box.left <= CLICK_PX) return;
      plot.axes.forEach(({ scale, isUsed }, side) => {
        if (box.isTall && isUsed) setRange(scope, plot, side, scale.value(box.bottom), scale.value(box.top));
      });
      scope.view.setRange(x.value(box.left), x.value(box.right));
    },
  };
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {WheelEvent} event
 */
function wheel(scope, plot, event) {
  event.preventDefault();
  const { view } = scope;
  const point = pointOf(event);
  const unit_px = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_PX;
  const factor = Math.exp(clamp(event.deltaY * unit_px * ZOOM_PER_WHEEL_PX, -1, 1));
  const side = sideAt(plot, point);
  const fraction = (point.x - plot.x.start) / plot.x.pixels;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    view.pan((((event.deltaX || event.deltaY) * unit_px) / plot.x.pixels) * view.span_s);
  } else if (side === null) {
    view.zoom(factor, view.t0 + fraction * view.span_s);
  } else {
    const { scale } = plot.axes[side];
    const fixed = scale.value(point.y);
    setRange(scope, plot, side, fixed - (fixed - scale.low) * factor, fixed + (scale.high - fixed) * factor);
  }
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {number} side
 * @param {number} low
 * @param {number} high
 */
function setRange({ layout }, plot, side, low, high) {
  const isResolvable = high - low > 1e-13 * Math.max(-low, high) && Number.isFinite(high - low);
  if (isResolvable) layout.setRange(plot.spec, side, [low, high]);
}
