/** Says, above the plots, what they show: so that nothing old or partial passes for live and whole. */

/** @import {Scope} from "../main.js" */
import { part, setText } from "../dom.js";
import { duration } from "../text/units.js";

const REFRESH_MS = 250;

/** @param {Scope} scope */
export function mountShowing(scope) {
  const { view, hub, traces, layout, catalog } = scope;
  const update = () => {
    const [badge, tone, ...notes] = describe(scope);
    setText(part("showing"), badge);
    part("showing").dataset.tone = tone;
    setText(part("showing-note"), [...notes, scope.detail.missing].filter(Boolean).join("  ·  "));
  };
  for (const topic of [view.changed, hub.statusChanged, traces.loaded]) topic.listen(update);
  setInterval(update, REFRESH_MS);
  for (const topic of [layout.changed, catalog.changed, hub.statusChanged])
    topic.listen(() => explainNothing(scope));
}

/**
 * A badge, its tone, and notes.
 * @param {Scope} scope
 */
function describe({ hub, view, traces, live, calendar, trigger }) {
  if (!hub.isOpen) return ["OFFLINE", "bad", "These traces are not live"];
  const age = (/** @type {number} */ t) =>
    live.edge() - t >= 2 ? `${duration(Math.floor(live.edge() - t), 2)} ago` : "";
  const isExact = traces.keys.every((key) => traces.shown(key)?.exact);
  const resolution = isExact ? "every sample" : "drawn as min/max";
  const { shot } = view;
  if (shot?.id === null) return ["FILLING", "trigger", `Triggered at ${calendar.timeOfDay(shot.at, 3)}`];
  if (shot) {
    const badge = view.mode === "held" ? "CAPTURE HELD" : "CAPTURE";
    return [badge, "trigger", calendar.timeOfDay(shot.at, 3), age(shot.at), resolution, ...shot.notes];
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
function explainNothing({ layout, catalog, hub }) {
  part("nothing").hidden = layout.plots.length > 0;
  const sources = [...catalog.sources.values()];
  let words = ["Nothing is plotted", "Click a signal in the list on the left."];
  if (!hub.isOpen) words = ["Waiting for the hub", ""];
  else if (!sources.length)
    words = ["No sources yet", "Add a UDPS source here, or start the hub with --demo, --source or --marte."];
  else if (sources.every(({ signals }) => !signals.length)) {
    words = [
      "Waiting for signals",
      sources.find(({ problem }) => problem)?.problem ?? "No source has said yet what it sends.",
    ];
  }
  setText(part("nothing-title"), words[0]);
  setText(part("nothing-text"), words[1]);
  part("nothing-add").hidden = !hub.isOpen || sources.length > 0;
}
