/** @import {Scope} from "../main.js" */
/** @import {Ticks} from "./ticks.js" */
import { button, find, byId, setText } from "../dom.js";
import { duration } from "../text/units.js";
import { Plot } from "./plot.js";
import { Scale, Surface, theme, refreshTheme } from "./surface.js";
import { clockTicks, relativeTicks } from "./ticks.js";

/** Pushes come at 30 Hz, so rolling faster would cost power and show nothing new. */
const ROLL_FRAME_MS = 30;
const READOUT_MS = 200;
const GUTTER_REM = 4.6;

/** The plots on their common time axis, and the loop that draws them. */
export class Stack {
  /** @type {Plot[]} */
  plots = [];
  x = new Scale();
  /** @type {number | null} where the pointer is */
  hover_px = null;
  timeAxis = new Surface(find("time-axis", HTMLCanvasElement), () => this.restyle());
  #scope;
  #isStale = true;
  #isScheduled = false;
  #drawn_ms = 0;
  #scaleKey = "";

  /** @param {Scope} scope */
  constructor(scope) {
    this.#scope = scope;
    const { layout, catalog, view, traces, trigger, hub } = scope;
    for (const topic of [layout.changed, catalog.changed]) topic.listen(() => this.#refresh());
    for (const topic of [view.changed, traces.loaded, trigger.changed, hub.statusChanged]) {
      topic.listen(() => this.invalidate());
    }
    view.changed.listen(() => this.#rescale());
    button("zone").onclick = () => layout.set({ utc: !layout.options.utc });
    setInterval(() => this.#showValues(), READOUT_MS);
  }

  /** Redraws after a change of theme or size. */
  restyle() {
    refreshTheme();
    for (const plot of this.plots) plot.persistence.clear();
    this.invalidate();
  }

  invalidate() {
    this.#isStale = true;
    this.#schedule();
  }

  /** @param {number | null} pixel */
  hover(pixel) {
    this.hover_px = pixel;
    this.invalidate();
    this.#showValues();
  }

  #schedule() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(this.#frame);
  }

  #frame = (/** @type {number} */ now_ms) => {
    this.#isScheduled = false;
    const { view, hub, live } = this.#scope;
    const isMoving = view.isStreamed && hub.isOpen;
    if (isMoving) this.#schedule();
    if (!this.#isStale && !(isMoving && now_ms - this.#drawn_ms >= ROLL_FRAME_MS)) return;
    this.#isStale = false;
    this.#drawn_ms = now_ms;
    if (isMoving && view.isRolling) view.rollTo(live.now());
    this.#draw();
  };

  /**
   * Resets the automatic scales when the span changes, or the view switches between live data and a capture.
   */
  #rescale() {
    const { capture, span_s } = this.#scope.view;
    const scaleKey = `${capture === null} ${span_s.toPrecision(3)}`;
    if (scaleKey !== this.#scaleKey) for (const plot of this.plots) plot.resetScales();
    this.#scaleKey = scaleKey;
  }

  #refresh() {
    const { plots: specs } = this.#scope.layout;
    const before = this.plots;
    this.plots = specs.map(
      (spec) => before.find((plot) => plot.spec === spec) ?? new Plot(this.#scope, this, spec),
    );
    for (const plot of before.filter((old) => !this.plots.includes(old))) {
      plot.surface.dispose();
      plot.element.remove();
    }
    byId("plots").append(
      ...this.plots.filter((plot) => !before.includes(plot)).map(({ element }) => element),
    );
    for (const plot of this.plots) plot.refresh();
    this.invalidate();
  }

  #draw() {
    const { view, traces, calendar, hub } = this.#scope;
    const width = this.plots[0]?.surface.width;
    if (!width || !hub.clock.origin) return;
    const hasRightAxis = this.plots.some(({ axes }) => axes[1].isUsed);
    const [left, right] = [GUTTER_REM, hasRightAxis ? GUTTER_REM : 1].map((rem) =>
      Math.round(rem * theme.rem),
    );
    this.x.set(view.t0, view.t1, left, Math.max(width - right, left + 1));
    traces.resize(this.x.pixels);
    const { zero } = view;
    const ticks = zero === null ? clockTicks(this.x, calendar) : relativeTicks(this.x, zero);
    for (const plot of this.plots) plot.draw(ticks);
    this.#drawTimeAxis(ticks);
    const zeroDecimals = view.capture ? 6 : 0;
    setText(
      byId("axis-date"),
      zero === null ? ticks.caption : `0 = ${calendar.dateTime(zero, zeroDecimals)}`,
    );
    setText(byId("axis-step"), `${duration(ticks.step)}/div`);
    setText(byId("zone"), calendar.zone(view.t0));
  }

  /** @param {Ticks} ticks */
  #drawTimeAxis({ values, labels }) {
    const context = this.timeAxis.begin();
    context.fillStyle = theme.muted;
    context.textAlign = "center";
    values.forEach((time, index) => {
      const pixel = this.x.pixel(time);
      const half = context.measureText(labels[index]).width / 2;
      if (pixel + half < this.timeAxis.width)
        context.fillText(labels[index], pixel, this.timeAxis.height / 2);
    });
  }

  #showValues() {
    const time = this.hover_px === null ? null : this.x.value(this.hover_px);
    for (const { legend } of this.plots) legend.showValues(time);
  }
}
