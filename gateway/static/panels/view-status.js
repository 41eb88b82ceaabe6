/**
 * The badge and notes above the plots. They say what is shown, so that old or partial data are not mistaken
 * for live and complete data.
 */

/** @import {Scope} from "../main.js" */
import { byId, setText } from "../dom.js";
import { sourceOf } from "../hub/catalog.js";
import { duration } from "../text/units.js";

const REFRESH_MS = 250;

/** @param {Scope} scope */
export function mountViewStatus(scope) {
  const { view, hub, traces, layout, catalog } = scope;
  const update = () => {
    const [badge, tone, ...notes] = describe(scope);
    setText(byId("showing"), badge);
    byId("showing").dataset.tone = tone;
    const all = [...sourceProblems(scope), ...notes, scope.fetcher.missing];
    setText(byId("showing-note"), all.filter(Boolean).join("  ·  "));
  };
  for (const topic of [view.changed, hub.statusChanged, traces.loaded]) topic.listen(update);
  setInterval(update, REFRESH_MS);
  for (const topic of [layout.changed, catalog.changed, hub.statusChanged])
    topic.listen(() => showEmptyState(scope));
}

/**
 * What is wrong with the plotted sources that are sending, such as a clock that is far from real time.
 * @param {Scope} scope
 */
function sourceProblems({ hub, traces, catalog }) {
  const plotted = new Set(hub.isOpen ? traces.keys.map(sourceOf) : []);
  return [...catalog.sources.values()]
    .filter(({ id, state, problem }) => plotted.has(id) && state === "connected" && problem)
    .map(({ id, label, problem }) => `⚠ ${label || id}: ${problem}`);
}

/**
 * A badge, its tone, and notes.
 * @param {Scope} scope
 */
function describe({ hub, view, traces, live, calendar, trigger }) {
  if (!hub.isOpen) return ["OFFLINE", "bad", "These traces are not live"];
  const age = (/** @type {number} */ t) =>
    live.now() - t >= 2 ? `${duration(Math.floor(live.now() - t), 2)} ago` : "";
  const isExact = traces.keys.every((key) => traces.shown(key)?.exact);
  const resolution = isExact ? "every sample" : "drawn as min/max";
  const { capture } = view;
  if (capture?.id === null)
    return ["FILLING", "trigger", `Triggered at ${calendar.timeOfDay(capture.at, 3)}`];
  if (capture) {
    const badge = view.mode === "held" ? "CAPTURE HELD" : "CAPTURE";
    return [
      badge,
      "trigger",
      calendar.timeOfDay(capture.at, 3),
      age(capture.at),
      resolution,
      ...capture.notes,
    ];
  }
  if (view.mode === "paused") return ["PAUSED", "accent", age(view.t1), resolution];
  if (!traces.keys.some((key) => !live.silence_s(key)))
    return ["NO DATA", "warn", "None of these signals is arriving"];
  if (view.mode === "live") return ["LIVE", "good"];
  const advice =
    trigger.settings?.state === "idle"
      ? "Arm the trigger to take a capture"
      : "Live data, until the trigger fires";
  return ["WAITING", "warn", advice];
}

/** @param {Scope} scope */
function showEmptyState({ layout, catalog, hub }) {
  byId("nothing").hidden = layout.plots.length > 0;
  const sources = [...catalog.sources.values()];
  let texts = ["Nothing is plotted", "Click a signal in the list on the left."];
  if (!hub.isOpen) texts = ["Waiting for the hub", ""];
  else if (!sources.length)
    texts = ["No sources yet", "Add a UDPS source here, or start the hub with --demo, --source or --marte."];
  else if (sources.every(({ signals }) => !signals.length)) {
    texts = [
      "Waiting for signals",
      sources.find(({ problem }) => problem)?.problem ?? "No source has announced its signals yet.",
    ];
  }
  setText(byId("nothing-title"), texts[0]);
  setText(byId("nothing-text"), texts[1]);
  byId("nothing-add").hidden = !hub.isOpen || sources.length > 0;
}
