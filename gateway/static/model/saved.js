/** Saves and restores the layout as JSON, in the browser's storage and in links to share. */

/** @import {Scope} from "../main.js" */
/** @import {Options, PlotSpec, Range} from "./layout.js" */
import { report } from "../notices.js";
import { COLOURS, DEFAULT_OPTIONS, MAX_PLOTS, MAX_TRACES } from "./layout.js";

const VERSION = 1;
const KEY = `streamhub.layout:${location.pathname}`;
const LINK_PREFIX = "#layout=";
const SAVE_DELAY_MS = 300;

/** @param {Scope} scope */
function serialise({ layout, view }) {
  return {
    version: VERSION,
    plots: layout.isUntouched ? null : layout.plots,
    options: layout.options,
    span: view.liveSpan_s,
    mode: view.mode === "trigger" ? "trigger" : "live",
  };
}

/**
 * A link to what is on the screen, including a paused range or a held capture. It is not copied from the
 * address bar, so it has no token.
 * @param {Scope} scope
 */
export function shareLink(scope) {
  const { layout, view, hub } = scope;
  const moment = { origin: hub.clock.origin, t0: view.t0, t1: view.t1, capture: view.capture?.id };
  const isFixed = view.mode === "paused" || view.mode === "held";
  const shared = { ...serialise(scope), plots: layout.plots, moment: isFixed ? moment : undefined };
  return location.origin + location.pathname + LINK_PREFIX + encodeURIComponent(JSON.stringify(shared));
}

/**
 * Restores the layout from the link or the last visit, and saves every later change. Call it once the hub's
 * clock is known.
 * @param {Scope} scope
 */
export function restoreAndSaveLayout(scope) {
  restore(scope, localStorage.getItem(KEY) ?? "", "The saved layout");
  let timer = 0;
  const save = () => {
    timer = 0;
    localStorage.setItem(KEY, JSON.stringify(serialise(scope)));
  };
  const saveSoon = () => (timer ||= setTimeout(save, SAVE_DELAY_MS));
  scope.layout.changed.listen(saveSoon);
  scope.view.changed.listen(saveSoon);
  addEventListener("pagehide", () => timer && save());

  const openLink = () => {
    if (!location.hash.startsWith(LINK_PREFIX)) return;
    const text = new URLSearchParams(location.hash.slice(1)).get("layout") ?? "";
    history.replaceState(null, "", location.pathname + location.search);
    restore(scope, text, "The layout in this link");
  };
  addEventListener("hashchange", openLink);
  openLink();
}

/**
 * @param {Scope} scope
 * @param {string} text
 * @param {string} what
 */
function restore({ layout, view, hub, captures }, text, what) {
  if (!text) return;
  try {
    const saved = JSON.parse(text);
    if (saved.version !== VERSION) throw new Error(`it has version ${saved.version}, not ${VERSION}`);
    const plots = saved.plots ? readPlots(saved.plots) : [];
    layout.isUntouched = !saved.plots;
    layout.replace(plots, readOptions(saved.options));
    view.follow("live", saved.span > 0 ? Number(saved.span) : undefined);
    if (saved.mode === "trigger") captures.follow();
    const { origin, t0, t1, capture } = saved.moment ?? {};
    if (![origin, t0, t1].every(Number.isFinite)) return;
    const shift_s = origin - hub.clock.origin;
    view.goTo(t0 + shift_s, t1 + shift_s);
    if (capture) captures.holdById(capture, [view.t0, view.t1]).catch(report);
  } catch (error) {
    report(new Error(`${what} cannot be read: ${error instanceof Error ? error.message : error}`));
  }
}

/**
 * @param {any[]} saved
 * @returns {PlotSpec[]}
 */
function readPlots(saved) {
  /** @type {PlotSpec[]} */
  const plots = saved.map(({ traces, ranges }) => ({
    traces: traces.map((/** @type {any} */ { key, colour, hidden }) => ({
      key: String(key),
      colour: (colour >>> 0) % COLOURS,
      hidden: Boolean(hidden),
    })),
    ranges: [readRange(ranges?.[0]), readRange(ranges?.[1])],
  }));
  const signals = new Set(plots.flatMap(({ traces }) => traces.map(({ key }) => key))).size;
  if (plots.length > MAX_PLOTS || signals > MAX_TRACES || plots.some((p) => p.traces.length > MAX_TRACES)) {
    throw new Error(`it has more than ${MAX_PLOTS} plots or ${MAX_TRACES} signals`);
  }
  return plots;
}

/**
 * @param {any} saved
 * @returns {Range}
 */
function readRange(saved) {
  const [low, high] = Array.isArray(saved) ? saved : [];
  return Number.isFinite(low) && Number.isFinite(high) && low < high ? [low, high] : null;
}

/**
 * @param {any} saved
 * @returns {Partial<Options>}
 */
function readOptions(saved) {
  const known = Object.entries(DEFAULT_OPTIONS).filter(
    ([name, value]) => typeof saved?.[name] === typeof value,
  );
  return Object.fromEntries(known.map(([name]) => [name, saved[name]]));
}
