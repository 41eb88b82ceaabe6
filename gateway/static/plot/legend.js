/** @import {Scope} from "../main.js" */
/** @import {TraceSpec} from "../model/layout.js" */
/** @import {Plot} from "./plot.js" */
import { iconButton, make, rebuild, setPressed, setText, span, swatch } from "../dom.js";
import { nameOf, sourceOf } from "../hub/catalog.js";
import { editScales } from "../panels/scales.js";
import { UNKNOWN, duration, reading } from "../text/units.js";

/** The row above a plot: its traces with their values, and its buttons. */
export class Legend {
  #scope;
  #plot;
  #list = make("div", { className: "entries" });
  /** @type {{trace: TraceSpec, value: HTMLElement, warning: HTMLElement}[]} */
  #entries = [];
  #captions = [span("caption"), span("caption right")];
  #scale = make("button", { type: "button", className: "quiet", title: "Set the vertical scale" });

  /**
   * @param {Scope} scope
   * @param {Plot} plot
   */
  constructor(scope, plot) {
    this.#scope = scope;
    this.#plot = plot;
    this.#scale.onclick = () => editScales(scope, plot);
    const remove = iconButton("close", "Remove this plot", () => scope.layout.removePlot(plot.spec));
    const [left, right] = this.#captions;
    this.element = make("header", { className: "legend" }, left, this.#list, this.#scale, remove, right);
  }

  get captions() {
    return this.#captions.map((caption) => caption.textContent ?? "");
  }

  /**
   * @param {number} side
   * @param {string} text
   */
  setCaption(side, text) {
    setText(this.#captions[side], text);
  }

  refresh() {
    const { traces, ranges } = this.#plot.spec;
    const isManual = ranges.some(Boolean);
    setText(this.#scale, isManual ? "Manual" : "Auto");
    this.#scale.classList.toggle("marked", isManual);
    const shown = traces.map((trace) => [
      trace,
      this.#plot.sideOf(trace.key),
      this.#scope.catalog.label(sourceOf(trace.key)),
    ]);
    rebuild(this.#list, shown, () => {
      this.#entries = traces.map((trace) => ({ trace, value: span("value"), warning: span("warning") }));
      return this.#entries.map((entry) => this.#build(entry));
    });
  }

  /** @param {number | null} time under the pointer; with none, the newest value in view is shown */
  showValues(time) {
    const { traces, catalog, view } = this.#scope;
    for (const { trace, value, warning } of this.#entries) {
      const points = trace.hidden ? undefined : traces.shown(trace.key);
      const problem = trace.hidden ? "" : this.#problem(trace.key);
      let text = "";
      if (points && time !== null) {
        const shown = reading(points.valueAt(time), catalog.unit(trace.key));
        text = points.exact || shown === UNKNOWN ? shown : `≈${shown}`;
      } else if (points && view.isRolling && !problem) {
        text = reading(points.v[points.length - 1], catalog.unit(trace.key));
      }
      setText(value, text);
      const source = catalog.sources.get(sourceOf(trace.key));
      const doubt = source?.state === "connected" ? (source.problem ?? "") : "";
      setText(warning, (text ? "" : problem) || (doubt && "⚠"));
      if (warning.title !== doubt) warning.title = doubt;
    }
  }

  /** @param {string} key */
  #problem(key) {
    const { hub, catalog, live, view } = this.#scope;
    if (!hub.isOpen) return "offline";
    if (!catalog.isReadable(key)) return "not available";
    const silence_s = view.isRolling ? live.silence_s(key) : 0;
    if (silence_s === Infinity) return "on disk only";
    return silence_s ? `no data for ${duration(Math.floor(silence_s), 2)}` : "";
  }

  /** @param {{trace: TraceSpec, value: HTMLElement, warning: HTMLElement}} entry */
  #build({ trace, value, warning }) {
    const { layout, catalog } = this.#scope;
    const { key } = trace;
    const names = [span("name", nameOf(key)), span("source", catalog.label(sourceOf(key)))];
    if (this.#plot.sideOf(key))
      names.push(make("span", { className: "side", title: "On the right axis" }, "R"));
    const toggle = make(
      "button",
      { type: "button", title: `Show or hide ${key}` },
      swatch(trace.colour),
      ...names,
    );
    setPressed(toggle, !trace.hidden);
    toggle.onclick = () => layout.toggleHidden(trace);
    const remove = iconButton("close", `Remove ${key}`, () => layout.removeTraces([key], [this.#plot.spec]));
    return make("div", { className: "entry" }, toggle, value, warning, remove);
  }
}
