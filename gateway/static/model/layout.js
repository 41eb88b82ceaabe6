import { Topic } from "../topic.js";

export const COLOURS = 8;
export const MAX_PLOTS = 16;
export const MAX_TRACES = 64;

/**
 * @typedef {{key: string, colour: number, hidden: boolean}} TraceSpec
 * @typedef {[number, number] | null} Range null: automatic
 * @typedef {{traces: TraceSpec[], ranges: [Range, Range]}} PlotSpec the ranges of the left and right axes
 * @typedef {typeof DEFAULT_OPTIONS} Options
 */

export const DEFAULT_OPTIONS = {
  sidebar: innerWidth > 800,
  measurements: false,
  spectrum: false,
  logFrequency: true,
  boxZoom: false,
  utc: false,
  persistence: "off",
};

/** Which signals are on which plot, and how the user has set the page up. */
export class Layout {
  /** @type {PlotSpec[]} */
  plots = [];
  /** @type {PlotSpec | undefined} The plot that a clicked signal is added to. */
  selected;
  options = { ...DEFAULT_OPTIONS };
  /** True until the user edits the plots. While it is true, the scope suggests plots itself. */
  isUntouched = true;
  changed = new Topic();

  /** One trace for each signal, even if the signal is on several plots. */
  get traces() {
    const all = this.plots.flatMap((plot) => plot.traces);
    return [...new Map(all.map((trace) => [trace.key, trace])).values()];
  }

  get shownTraces() {
    const shown = new Set(
      this.plots.flatMap((plot) => plot.traces.filter((t) => !t.hidden).map((t) => t.key)),
    );
    return this.traces.filter(({ key }) => shown.has(key));
  }

  /**
   * @param {PlotSpec[]} plots
   * @param {Partial<Options>} options
   */
  replace(plots, options = {}) {
    this.plots = plots;
    this.selected = plots[0];
    this.set(options);
  }

  /** @param {Partial<Options>} options */
  set(options) {
    Object.assign(this.options, options);
    this.changed.emit();
  }

  /** @param {PlotSpec} plot */
  select(plot) {
    if (plot === this.selected) return;
    this.selected = plot;
    this.changed.emit();
  }

  addPlot() {
    if (this.plots.length >= MAX_PLOTS) throw new Error(`The page holds at most ${MAX_PLOTS} plots.`);
    /** @type {PlotSpec} */
    const plot = { traces: [], ranges: [null, null] };
    this.plots.push(plot);
    this.selected = plot;
    this.#edited();
    return plot;
  }

  /** @param {PlotSpec} plot */
  removePlot(plot) {
    this.plots = this.plots.filter((other) => other !== plot);
    if (this.selected === plot) this.selected = this.plots.at(-1);
    this.#edited();
  }

  /**
   * Adds all of the keys, or none if the page has no room for them.
   * @param {string[]} keys
   * @param {PlotSpec | "new" | undefined} onto
   */
  addTraces(keys, onto = this.selected) {
    if (new Set([...this.traces.map(({ key }) => key), ...keys]).size > MAX_TRACES)
      throw new Error(`The page holds at most ${MAX_TRACES} signals.`);
    const plot = onto && onto !== "new" ? onto : this.addPlot();
    for (const key of keys) this.#put(key, plot);
    this.#edited();
  }

  /** @param {string[]} keys */
  removeTraces(keys, plots = this.plots) {
    for (const plot of plots) plot.traces = plot.traces.filter((trace) => !keys.includes(trace.key));
    this.#edited();
  }

  /**
   * Replaces the trace of each array of channels by its channels, as many as the page has room for.
   * @param {(key: string) => string[]} expand
   */
  splitChannels(expand) {
    const arrays = this.traces.filter(({ key }) => expand(key).length > 1);
    for (const { key } of arrays) {
      const plots = this.plots.filter((plot) => plot.traces.some((trace) => trace.key === key));
      for (const plot of plots) plot.traces = plot.traces.filter((trace) => trace.key !== key);
      const channels = expand(key).slice(0, MAX_TRACES - this.traces.length);
      for (const plot of plots) for (const channel of channels) this.#put(channel, plot);
    }
    if (arrays.length) this.changed.emit();
  }

  /**
   * @param {string} key
   * @param {PlotSpec} plot
   */
  #put(key, plot) {
    if (plot.traces.some((trace) => trace.key === key)) return;
    const { traces } = this;
    const existing = traces.find((trace) => trace.key === key);
    plot.traces.push({ key, colour: existing?.colour ?? freeColour(plot.traces, traces), hidden: false });
  }

  /** @param {TraceSpec} trace */
  toggleHidden(trace) {
    trace.hidden = !trace.hidden;
    this.#edited();
  }

  /**
   * @param {PlotSpec} plot
   * @param {number} side
   * @param {Range} range
   */
  setRange(plot, side, range) {
    plot.ranges[side] = range;
    this.#edited();
  }

  autoscale(plots = this.plots) {
    for (const plot of plots) plot.ranges = [null, null];
    this.changed.emit();
  }

  #edited() {
    this.isUntouched = false;
    this.changed.emit();
  }
}

/**
 * The colour that is least used on the plot, and then on the page.
 * @param {TraceSpec[]} onPlot
 * @param {TraceSpec[]} onPage
 */
function freeColour(onPlot, onPage) {
  const uses = new Array(COLOURS).fill(0);
  for (const { colour } of onPlot) uses[colour] += MAX_TRACES;
  for (const { colour } of onPage) uses[colour] += 1;
  return uses.indexOf(Math.min(...uses));
}
