/** The kinds of trigger. The trigger bar and the plots' level markers are built from this table alone. */

/** @import {TriggerSettings} from "../hub/api.js" */
import { roundStep } from "../plot/ticks.js";

/**
 * The settings that only some kinds use, by their names in the WebSocket API.
 * @typedef {{thresholdHigh: number | null, minWidthSec: number | null, maxWidthSec: number | null,
 *   timeoutSec: number | null}} KindSettings
 */

/**
 * A numeric setting that has an input in the trigger bar.
 * @typedef {object} Field
 * @property {"threshold" | keyof KindSettings} name
 * @property {string} label
 * @property {string} [unit] by default, the unit of the trigger's signal
 * @property {boolean} [isOptional] whether the input may be left empty, which sends null
 * @property {{tag: string, fraction: number}} [level] makes it a line that can be dragged on the plot, marked
 *   with `tag`. When a signal is chosen, the level starts at `fraction` of the signal's visible range.
 */

/**
 * @typedef {object} TriggerKind
 * @property {string} label
 * @property {[string, string, string]} edgeLabels what `edge` is called when it is rising, falling and both
 * @property {Field[]} fields
 * @property {(settings: TriggerSettings) => Partial<TriggerSettings>} [defaults] when the user switches to
 *   this kind, gives values for the settings that it requires and that are not valid yet
 */

/** @type {Field} */
const THRESHOLD = { name: "threshold", label: "Level", level: { tag: "T", fraction: 0.5 } };

/** @type {Record<string, TriggerKind>} By the value of the `kind` setting, in the order of the menu. */
export const TRIGGER_KINDS = {
  edge: {
    label: "Edge",
    edgeLabels: ["Rising", "Falling", "Either"],
    fields: [THRESHOLD],
  },
  pulse: {
    label: "Pulse width",
    edgeLabels: ["Positive", "Negative", "Either"],
    fields: [
      THRESHOLD,
      { name: "minWidthSec", label: "Longer than", unit: "s", isOptional: true },
      { name: "maxWidthSec", label: "Shorter than", unit: "s", isOptional: true },
    ],
    defaults: ({ minWidthSec, maxWidthSec, windowSec }) =>
      minWidthSec === null && maxWidthSec === null ? { minWidthSec: windowSec / 100 } : {},
  },
  window: {
    label: "Window",
    edgeLabels: ["Entering", "Leaving", "Either"],
    fields: [
      { name: "threshold", label: "Low", level: { tag: "L", fraction: 0.5 } },
      { name: "thresholdHigh", label: "High", level: { tag: "H", fraction: 0.75 } },
    ],
    defaults: ({ threshold, thresholdHigh }) =>
      (thresholdHigh ?? -Infinity) > threshold
        ? {}
        : { thresholdHigh: threshold + roundStep(Math.abs(threshold) / 10 || 1) },
  },
  dropout: {
    label: "Dropout",
    edgeLabels: ["Rising", "Falling", "Either"],
    fields: [THRESHOLD, { name: "timeoutSec", label: "None for", unit: "s" }],
    defaults: ({ timeoutSec, windowSec }) => (timeoutSec ? {} : { timeoutSec: windowSec / 2 }),
  },
};

/**
 * The table's row for the trigger's kind. Until the hub has sent the settings, that is the first row.
 * @param {TriggerSettings | undefined} settings
 */
export const kindOf = (settings) => TRIGGER_KINDS[settings?.kind ?? ""] ?? Object.values(TRIGGER_KINDS)[0];

/**
 * The levels of the trigger's kind, each with the name of its setting.
 * @param {TriggerSettings | undefined} settings
 */
export const levelsOf = (settings) =>
  kindOf(settings).fields.flatMap(({ name, level }) => (level ? [{ name, ...level }] : []));
