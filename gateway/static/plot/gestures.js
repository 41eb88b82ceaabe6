/** What the pointer and the wheel do on a plot. */

/** @import {Scope} from "../main.js" */
/** @import {Plot} from "./plot.js" */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{move: (point: Point) => void, drop?: () => void}} Drag */
import { clamp } from "../model/view.js";
import { markerAt, markersOf } from "./markers.js";

const CLICK_PX = 4;
/** A flatter box zooms time alone. */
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
  let held = null;

  canvas.onpointerdown = (event) => {
    if (event.button === 2) return;
    const from = pointOf(event);
    held = { from, drag: startDrag(scope, plot, from, isBoxing(scope, event)), hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const point = pointOf(event);
    if (held) held.hasMoved ||= Math.hypot(point.x - held.from.x, point.y - held.from.y) > CLICK_PX;
    if (held?.hasMoved) held.drag.move(point);
    if (!held) canvas.style.cursor = pointerShape(scope, plot, point, isBoxing(scope, event));
    plot.stack.hover(!held && plot.x.holds(point.x) ? point.x : null);
  };
  canvas.onlostpointercapture = () => {
    if (held?.hasMoved) held.drag.drop?.();
    held = null;
  };
  canvas.onpointerleave = () => plot.stack.hover(null);
  canvas.ondblclick = () => {
    scope.layout.autoscale([plot.spec]);
    plot.releaseScales();
  };
  canvas.addEventListener("wheel", (event) => wheel(scope, plot, event), { passive: false });
}

/** @param {MouseEvent} event */
const pointOf = (event) => ({ x: event.offsetX, y: event.offsetY });

/**
 * @param {Scope} scope
 * @param {MouseEvent} event
 */
const isBoxing = ({ layout }, event) => layout.options.boxZoom !== event.shiftKey;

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
 * @param {boolean} boxing
 */
function pointerShape(scope, plot, point, boxing) {
  const marker = markerAt(markersOf(scope, plot), point, plot.x, plot.y);
  if (marker) return marker.along === "x" ? "col-resize" : "row-resize";
  if (sideAt(plot, point) !== null) return "ns-resize";
  return boxing ? "crosshair" : "grab";
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {Point} from
 * @param {boolean} boxing
 * @returns {Drag}
 */
function startDrag(scope, plot, from, boxing) {
  const marker = markerAt(markersOf(scope, plot), from, plot.x, plot.y);
  if (marker) return { move: (point) => marker.drag?.(point[marker.along]), drop: marker.drop };
  const side = sideAt(plot, from);
  if (side !== null) {
    const { low, high, pixels } = plot.axes[side].ruler;
    const move = (/** @type {Point} */ point) => {
      const shift = ((point.y - from.y) / pixels) * (high - low);
      setRange(scope, plot, side, low + shift, high + shift);
    };
    return { move };
  }
  if (boxing) return boxDrag(scope, plot, from);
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
      plot.axes.forEach(({ ruler, isUsed }, side) => {
        if (box.isTall && isUsed) setRange(scope, plot, side, ruler.value(box.bottom), ruler.value(box.top));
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
  const share = (point.x - plot.x.start) / plot.x.pixels;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    view.pan((((event.deltaX || event.deltaY) * unit_px) / plot.x.pixels) * view.span_s);
  } else if (side === null) {
    view.zoom(factor, view.t0 + share * view.span_s);
  } else {
    const { ruler } = plot.axes[side];
    const fixed = ruler.value(point.y);
    setRange(scope, plot, side, fixed - (fixed - ruler.low) * factor, fixed + (ruler.high - fixed) * factor);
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
