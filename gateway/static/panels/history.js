/** What the history holds, and its budget. */

/** @import {HistoryInfo} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, make, setText } from "../dom.js";
import { UNKNOWN, count, duration } from "../text/units.js";
import { facts, field, hint, openDialog } from "./dialog.js";
import { reportingErrors } from "../notices.js";

/** @typedef {HistoryInfo & Partial<Record<"problem" | "roomTaken" | "damage", string | null>>} Status */

/** @param {Scope} scope */
export function mountHistory(scope) {
  const badge = button("history-state");
  scope.hub.on("historyInfo", (info) => {
    setText(badge, `History ${stateOf(info)}`);
    badge.dataset.tone = info.paused ? "warn" : "";
  });
  badge.onclick = reportingErrors(async () => showHistory(scope, await scope.hub.ask("historyInfo")));
}

/** @param {HistoryInfo} info */
function stateOf({ enabled, paused, maxMPtsPerSignal }) {
  if (!enabled) return "off";
  if (paused) return "paused: the disk is nearly full";
  return maxMPtsPerSignal ? `${maxMPtsPerSignal} Mpts` : "on";
}

/**
 * @param {Scope} scope
 * @param {Status} info
 */
function showHistory({ hub, catalog, calendar }, info) {
  const signals = Object.values(info.signals);
  const oldest =
    signals.reduce((least, { t0, count }) => Math.min(least, (count && t0) || least), Infinity) -
    hub.clock.origin;
  const recorded = catalog.firstRecorded();
  const since = (/** @type {number} */ t) => `${calendar.dateTime(t)} (${duration(hub.clock.now() - t, 2)})`;
  const summary = facts([
    ["State", stateOf({ ...info, maxMPtsPerSignal: 0 })],
    ["Reaches back to", oldest < Infinity ? since(oldest) : UNKNOWN],
    ...(recorded < Infinity ? [["Recordings reach back to", since(recorded)]] : []),
    ["Signals", count(signals.length)],
    ["Kept as min/max envelopes", count(signals.filter(({ bucket }) => bucket > 1).length)],
  ]);
  const notes = [
    info.problem && `Problem: ${info.problem}`,
    info.roomTaken && `Room was last taken on ${info.roomTaken}`,
    info.damage && `Damage was last found on ${info.damage}`,
  ].flatMap((text) => (text ? [make("p", { className: "warning" }, text)] : []));
  const mayChange = hub.mayControl && info.enabled;
  const value = String(info.maxMPtsPerSignal);
  const budget = field("Budget for each signal, in millions of points", {
    type: "number",
    min: "0",
    step: "any",
    required: true,
    value,
    disabled: !mayChange,
  });
  const help = hint(
    "A million points take 16 MB; 0 sets no budget. Stored samples stay if they fit, or else the oldest are thinned.",
  );
  const run = () => hub.ask("setHistoryBudget", { maxMPtsPerSignal: budget.input.valueAsNumber });
  openDialog({
    title: "History",
    content: [summary, ...notes, budget.label, help],
    action: mayChange ? { name: "Apply", run } : undefined,
  });
}
