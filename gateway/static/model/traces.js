/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {Layout} from "./layout.js" */
/** @import {View} from "./view.js" */
import { Topic } from "../topic.js";
import { MAX_FETCHED, Points } from "./points.js";

const POINTS_PER_PIXEL = 2.2;

/** The points of every plotted signal: those that were pushed, and those that were fetched for the view. */
export class Traces {
  /** @type {Map<string, {live: Points, fetched: Points, isFetched: boolean}>} */
  series = new Map();
  /** The width of a plot, in pixels. */
  pixels = 1000;
  /** Emitted when other signals are needed, or the same ones at another resolution. */
  requestChanged = new Topic();
  /** Emitted when points have been replaced by a reply or a capture. */
  loaded = new Topic();
  #hub;
  #catalog;
  #view;
  #readable = "";

  /** @param {{hub: Connection, catalog: Catalog, layout: Layout, view: View}} parts */
  constructor({ hub, catalog, layout, view }) {
    this.#hub = hub;
    this.#catalog = catalog;
    this.#view = view;
    const update = () => this.#setKeys(new Set(layout.shownTraces.map(({ key }) => key)));
    layout.changed.listen(update);
    catalog.changed.listen(update);
  }

  /** The plotted keys that the hub can read. */
  get keys() {
    return [...this.series.keys()].filter((key) => this.#catalog.isReadable(key));
  }

  /** How many points suit the width of a plot. */
  get pointsPerPlot() {
    return Math.min(Math.ceil(POINTS_PER_PIXEL * this.pixels), MAX_FETCHED);
  }

  /** @param {number} pixels */
  resize(pixels) {
    const rounded = Math.max(100, Math.ceil(pixels / 100) * 100);
    if (rounded === this.pixels) return;
    this.pixels = rounded;
    this.requestChanged.emit();
  }

  /**
   * The points to draw for a key. The pushed points are used until a fetch has completed.
   * @param {string} key
   */
  shown(key) {
    const series = this.series.get(key);
    return series?.isFetched && !this.#view.isStreamed ? series.fetched : series?.live;
  }

  /**
   * Runs a command that reads signals over a range of the scope's time.
   * @template {"zoom" | "measure" | "spectrum"} K
   * @param {K} command
   * @param {{t0: number, t1: number, signals?: string[], n?: number, capture?: number | null}} range
   */
  read(command, { signals = this.keys, capture, ...rest }) {
    const origin = this.#hub.clock.origin;
    return this.#hub.ask(command, { ...rest, signals, origin, capture: capture ?? undefined });
  }

  /** @param {Set<string>} keys */
  #setKeys(keys) {
    for (const key of this.series.keys()) if (!keys.has(key)) this.series.delete(key);
    for (const key of keys) {
      if (!this.series.has(key))
        this.series.set(key, { live: new Points(), fetched: new Points(), isFetched: false });
    }
    const readable = JSON.stringify(this.keys.map((key) => [key, this.#catalog.isSent(key)]));
    if (readable === this.#readable) return;
    this.#readable = readable;
    this.requestChanged.emit();
  }
}
