/** @import {Scope} from "../main.js" */
/** @import {PlotSpec} from "../model/layout.js" */
/** @import {Stack} from "./stack.js" */
/** @import {Ticks} from "./ticks.js" */
import { make } from "../dom.js";
import { acceptSignalDrops } from "../panels/dragging.js";
import { Axis } from "./axis.js";
import { addGestures } from "./gestures.js";
import { Legend } from "./legend.js";
import { drawMarker, markersOf } from "./markers.js";
import { Persistence } from "./persistence.js";
import { Surface, clipToPlotArea, theme, verticalLine } from "./surface.js";
import { drawTrace } from "./trace.js";

/** One plot. The first signal's unit has the left axis, and any other unit the right one. */
export class Plot {
  axes = [new Axis(), new Axis()];
  persistence = new Persistence();
  /**
   * The zoom box that is being dragged.
   * @type {{left: number, right: number, top: number, bottom: number, isTall: boolean} | null}
   */
  box = null;
  #scope;

  /**
   * @param {Scope} scope
   * @param {Stack} stack
   * @param {PlotSpec} spec
   */
  constructor(scope, stack, spec) {
    this.#scope = scope;
    this.stack = stack;
    this.spec = spec;
    this.x = stack.x;
    this.y = this.axes[0].scale;
    this.surface = new Surface(make("canvas", { role: "img" }), () => stack.invalidate());
    this.legend = new Legend(scope, this);
    const area = make("div", { className: "area" }, this.surface.canvas);
    this.element = make("section", { className: "plot" }, this.legend.element, area);
    this.element.onpointerdown = () => scope.layout.select(spec);
    this.element.addEventListener("focusin", () => scope.layout.select(spec));
    acceptSignalDrops(this.element, (key) => scope.layout.addTraces(scope.catalog.expand(key), spec));
    addGestures(scope, this);
  }

  /** @param {string} key */
  sideOf(key) {
    const { catalog } = this.#scope;
    return Number(catalog.unit(key) !== catalog.unit(this.spec.traces[0].key));
  }

  /** @param {string} key */
  axisOf(key) {
    return this.#shown().some((trace) => trace.key === key) ? this.axes[this.sideOf(key)] : undefined;
  }

  /** Updates the axes and the legend after a change of the layout or the catalog. */
  refresh() {
    const { catalog, layout } = this.#scope;
    const keys = this.#shown().map(({ key }) => key);
    this.axes.forEach((axis, side) => {
      const units = new Set(keys.filter((key) => this.sideOf(key) === side).map((key) => catalog.unit(key)));
      axis.unit = [...units].filter(Boolean).join(", ");
      axis.isUsed = units.size > 0;
    });
    const description = `Plot of ${keys.join(", ") || "nothing"}`;
    if (description !== this.surface.canvas.ariaLabel) this.resetScales();
    this.surface.canvas.ariaLabel = description;
    this.element.classList.toggle("selected", layout.selected === this.spec && layout.plots.length > 1);
    this.legend.refresh();
  }

  resetScales() {
    for (const axis of this.axes) axis.reset();
    this.persistence.clear();
    this.stack.invalidate();
  }

  /** @param {Ticks} timeTicks */
  draw(timeTicks) {
    const { surface, x, y } = this;
    if (!surface.width || !surface.height) return;
    const context = surface.begin();
    const hasData = this.#fitAxes();
    context.fillStyle = theme.grid;
    for (const time of timeTicks.values) verticalLine(context, x.pixel(time), y);
    this.axes.forEach((axis, side) =>
      this.legend.setCaption(side, axis.isUsed ? axis.draw(context, x, side) : ""),
    );
    clipToPlotArea(context, x, y);
    this.#drawPersistence(context);
    this.#drawTraces(context);
    this.#drawPointer(context);
    if (!hasData) this.#drawEmptyMessage(context);
    context.restore();
    for (const marker of markersOf(this.#scope, this)) drawMarker(context, marker, x, y);
  }

  #shown() {
    return this.spec.traces.filter(({ hidden }) => !hidden);
  }

  get #persists() {
    const { layout, view } = this.#scope;
    return layout.options.persistence !== "off" && view.capture !== null;
  }

  /** Returns whether any value is in view. */
  #fitAxes() {
    const { traces, view } = this.#scope;
    const { axes, x } = this;
    for (const { extent } of axes) [extent.min, extent.max] = [Infinity, -Infinity];
    for (const { key } of this.#shown())
      traces.shown(key)?.extendExtent(x.low, x.high, axes[this.sideOf(key)].extent);
    const margin = Math.round(0.45 * theme.rem);
    axes.forEach((axis, side) => {
      if (view.mode === "paused" || (view.mode === "held" && !this.#persists)) axis.reset();
      axis.scale.start = this.surface.height - margin;
      axis.scale.end = margin;
      axis.fit(this.spec.ranges[side], !this.#persists && view.capture?.id !== null);
    });
    return axes.some(({ extent }) => extent.min <= extent.max);
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawTraces(context) {
    for (const { key, colour } of this.#shown()) {
      const points = this.#scope.traces.shown(key);
      if (points) drawTrace(context, points, this.x, this.axes[this.sideOf(key)].scale, theme.traces[colour]);
    }
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawPersistence(context) {
    const { view, layout } = this.#scope;
    if (!view.capture || !this.#persists) return this.persistence.clear();
    const options = {
      x: this.x,
      ys: this.axes.filter(({ isUsed }) => isUsed).map(({ scale }) => scale),
      fades: layout.options.persistence === "fade",
    };
    this.persistence.draw(context, view.capture, options, (layer) => this.#drawTraces(layer));
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawPointer(context) {
    const { box, stack } = this;
    context.fillStyle = theme.frame;
    if (stack.hover_px !== null) verticalLine(context, stack.hover_px, this.y);
    if (!box) return;
    context.fillStyle = context.strokeStyle = theme.accent;
    context.lineWidth = 1;
    context.beginPath();
    context.rect(box.left + 0.5, box.top + 0.5, box.right - box.left, box.bottom - box.top);
    context.stroke();
    context.globalAlpha = 0.15;
    context.fill();
    context.globalAlpha = 1;
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawEmptyMessage(context) {
    const { x, y, spec } = this;
    const text = spec.traces.length
      ? "No data in this range"
      : "Click a signal in the list, or drag one here";
    context.fillStyle = theme.muted;
    context.textAlign = "center";
    context.fillText(text, (x.start + x.end) / 2, (y.start + y.end) / 2);
  }
}
