/** The lines that can be dragged on a plot: the trigger's levels and position, and the cursors. */

/** @import {Scope} from "../main.js" */
/** @import {Plot} from "./plot.js" */
/** @import {Scale} from "./surface.js" */
import { levelsOf } from "../model/trigger-kinds.js";
import { clamp } from "../model/view.js";
import { theme } from "./surface.js";
import { roundStep } from "./ticks.js";

const GRAB_PX = 7;

/**
 * @typedef {object} Marker
 * @property {"x" | "y"} along the direction in which it moves
 * @property {number} pixel its position; if that is outside the plot, the tag is drawn at the edge
 * @property {string} tag
 * @property {string} colour
 * @property {(pixel: number) => void} [drag]
 * @property {() => void} [drop]
 */

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @returns {Marker[]}
 */
export function markersOf(scope, plot) {
  return [...levelMarkers(scope, plot), ...positionMarker(scope, plot.x), ...cursorMarkers(scope, plot.x)];
}

/**
 * @param {Scope} scope
 * @param {Plot} plot
 * @returns {Marker[]}
 */
function levelMarkers({ trigger, hub, view }, plot) {
  const { settings } = trigger;
  const y = settings?.signal && plot.axisOf(settings.signal)?.scale;
  if (!y || (settings.state === "idle" && view.mode !== "trigger")) return [];
  const step = roundStep((y.high - y.low) / y.pixels);
  return levelsOf(settings).map(({ name, tag }) => {
    /** @param {number} pixel */
    const drag = (pixel) => {
      const value = Math.round(y.value(clamp(pixel, y.end, y.start)) / step) * step;
      trigger.preview({ [name]: Number(value.toPrecision(14)) });
    };
    const handle = hub.mayControl && { drag, drop: () => trigger.commit() };
    return { along: "y", pixel: y.pixel(settings[name] ?? 0), tag, colour: theme.trigger, ...handle };
  });
}

/**
 * @param {Scope} scope
 * @param {Scale} x
 * @returns {Marker[]}
 */
function positionMarker({ trigger, hub, view }, x) {
  const { settings } = trigger;
  if (!settings?.signal || (!view.capture && view.mode !== "trigger")) return [];
  const isWhole = view.mode === "trigger" && (!view.capture || view.showsWholeCapture);
  const planned = x.start + (settings.prePercent / 100) * x.pixels;
  const drag = (/** @type {number} */ pixel) =>
    trigger.preview({ prePercent: Math.round(clamp((100 * (pixel - x.start)) / x.pixels, 0, 100)) });
  const handle = isWhole && hub.mayControl && { drag, drop: () => trigger.commit() };
  /** @type {Marker} */
  const marker = {
    along: "x",
    pixel: view.capture ? x.pixel(view.capture.at) : planned,
    tag: "T",
    colour: theme.trigger,
  };
  if (!isWhole || Math.abs(planned - marker.pixel) < 1) return [{ ...marker, ...handle }];
  return [marker, { ...marker, ...handle, pixel: planned, tag: "next T" }];
}

/**
 * @param {Scope} scope
 * @param {Scale} x
 * @returns {Marker[]}
 */
function cursorMarkers({ view }, x) {
  const { cursors } = view;
  if (!cursors) return [];
  return cursors.map((time, index) => ({
    along: "x",
    pixel: x.pixel(time),
    tag: "AB"[index],
    colour: theme.cursor,
    drag: (pixel) => (cursors[index] = x.value(clamp(pixel, x.start, x.end))),
  }));
}

/**
 * @param {Marker} marker
 * @param {Scale} x
 * @param {Scale} y
 */
const positionOf = ({ along, pixel }, x, y) =>
  Math.round(along === "x" ? clamp(pixel, x.start, x.end) : clamp(pixel, y.end, y.start));

/**
 * The draggable marker under a point, if there is one.
 * @param {Marker[]} markers
 * @param {{x: number, y: number}} point
 * @param {Scale} x
 * @param {Scale} y
 */
export function markerAt(markers, point, x, y) {
  if (point.x < x.start - GRAB_PX || point.x > x.end + GRAB_PX) return undefined;
  return markers.findLast(
    (marker) => marker.drag && Math.abs(positionOf(marker, x, y) - point[marker.along]) <= GRAB_PX,
  );
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Marker} marker
 * @param {Scale} x
 * @param {Scale} y
 */
export function drawMarker(context, marker, x, y) {
  const isVertical = marker.along === "x";
  const place = positionOf(marker, x, y) + 0.5;
  const isInside = Math.abs(place - marker.pixel) <= 1.5;
  context.save();
  context.strokeStyle = context.fillStyle = marker.colour;
  context.lineWidth = 1;
  if (isInside) {
    context.setLineDash([5, 4]);
    context.beginPath();
    context.moveTo(isVertical ? place : x.start, isVertical ? y.end : place);
    context.lineTo(isVertical ? place : x.end, isVertical ? y.start : place);
    context.stroke();
  }
  const tag = isInside ? marker.tag : marker.tag + (isVertical ? "←→" : "↑↓")[Number(marker.pixel > place)];
  context.font = theme.boldFont;
  const height = Math.round(1.15 * theme.rem);
  const width = Math.max(height, Math.round(context.measureText(tag).width + 0.6 * theme.rem));
  const left = clamp(isVertical ? place - width / 2 : x.end, x.start, x.end - width + 1);
  const top = clamp(isVertical ? y.end : place - height / 2, y.end, y.start - height);
  context.beginPath();
  context.roundRect(left, top, width, height, 2);
  context.fill();
  context.fillStyle = theme.plot;
  context.textAlign = "center";
  context.fillText(tag, left + width / 2, top + height / 2 + 1);
  context.restore();
}
