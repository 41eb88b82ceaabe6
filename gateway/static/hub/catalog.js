/** @import {RecordedSignal, Signal, Source} from "./api.js" */
/** @import {Connection} from "./connection.js" */
import { Topic } from "../topic.js";

const ELEMENT = /^(.*)\[(0|[1-9]\d*)\]$/s;

/** @param {string} key */
export const sourceOf = (key) => key.slice(0, key.indexOf(":"));

/** @param {string} key */
export const nameOf = (key) => key.slice(key.indexOf(":") + 1);

/**
 * @param {string} key
 * @param {Signal} signal
 */
export const listedKeys = (key, { kind, elements }) =>
  kind === "channels" ? Array.from({ length: elements }, (_, index) => `${key}[${index}]`) : [key];

/** The sources and signals that the hub knows, including those that are only on disk, in history or recordings. */
export class Catalog {
  /** @type {Map<string, Source>} */
  sources = new Map();
  changed = new Topic();
  /** @type {Map<string, Signal>} */
  #sent = new Map();
  /** @type {Set<string>} */
  #inHistory = new Set();
  /** @type {Map<string, RecordedSignal>} */
  #recorded = new Map();
  /** @type {Map<string, string>} */
  #units = new Map();
  #hub;

  /** @param {Connection} hub */
  constructor(hub) {
    this.#hub = hub;
    hub.on("sources", ({ sources }) => {
      this.sources = new Map(sources.map((source) => [source.id, source]));
      this.#sent = new Map(sources.flatMap(({ id, signals }) => signals.map((s) => [`${id}:${s.name}`, s])));
      this.changed.emit();
    });
    hub.on("historyInfo", ({ signals }) => {
      const before = this.#inHistory;
      this.#inHistory = new Set(Object.keys(signals));
      if ([...this.#inHistory].some((key) => !before.has(key) && !this.isSent(key))) this.changed.emit();
    });
    hub.on("recorded", ({ signals }) => {
      this.#recorded = new Map(Object.entries(signals));
      this.changed.emit();
    });
  }

  /**
   * The description of a key's signal. The key may name an array element, as `name[i]`; a signal that really
   * has that name takes precedence.
   * @param {string} key
   */
  signal(key) {
    const named = this.#sent.get(key);
    if (named) return named;
    const [, arrayKey = "", index] = ELEMENT.exec(key) ?? [];
    const array = this.#sent.get(arrayKey);
    return array && array.elements > Math.max(Number(index), 1) ? array : undefined;
  }

  /**
   * The keys that a key stands for: those of its channels if it names an array of channels, or else itself.
   * @param {string} key
   */
  expand(key) {
    const signal = this.#sent.get(key);
    return signal ? listedKeys(key, signal) : [key];
  }

  /**
   * Whether a source currently announces this signal.
   * @param {string} key
   */
  isSent(key) {
    return this.signal(key) !== undefined;
  }

  /** @param {string} key */
  isReadable(key) {
    return this.isSent(key) || this.#inHistory.has(key) || this.#recorded.has(key);
  }

  /**
   * The unit that the source gives, or else the recorded one. A signal that is no longer sent and has no
   * recorded unit keeps the one that it was last shown with.
   * @param {string} key
   */
  unit(key) {
    const signal = this.signal(key);
    if (signal) this.#units.set(key, signal.unit);
    return signal?.unit || this.#recorded.get(key)?.unit || this.#units.get(key) || "";
  }

  /**
   * The scope's time of the first recorded sample of any of these keys; Infinity if none is recorded.
   * @param {string[]} keys by default, all
   */
  firstRecorded(keys = [...this.#recorded.keys()]) {
    const first = keys.reduce((t0, key) => Math.min(t0, this.#recorded.get(key)?.t0 ?? t0), Infinity);
    return first - this.#hub.clock.origin;
  }

  /** The keys that are in history or recordings and are no longer sent, by source. */
  diskOnlyKeys() {
    /** @type {Map<string, string[]>} */
    const found = new Map();
    for (const key of new Set([...this.#inHistory, ...this.#recorded.keys()])) {
      if (this.isSent(key)) continue;
      const keys = found.get(sourceOf(key)) ?? [];
      keys.push(key);
      found.set(sourceOf(key), keys);
    }
    return found;
  }

  /** @param {string} id */
  label(id) {
    return this.sources.get(id)?.label || id;
  }

  /** @param {string} id */
  stats(id) {
    return this.#hub.isOpen ? this.#hub.latest.stats?.sources[id] : undefined;
  }

  /**
   * The time between a source's packets; 0 where it is not known.
   * @param {string} id
   */
  cycle_s(id) {
    return (this.stats(id)?.cycleMs?.avg ?? 0) / 1000;
  }
}
