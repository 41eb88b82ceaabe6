/** The trigger's controls and its state. */

/** @import {TriggerSettings, TriggerState} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, find, make, byId, rebuild, select, setPressed, setText, span } from "../dom.js";
import { nameOf, sourceOf } from "../hub/catalog.js";
import { TRIGGER_KINDS, kindOf, levelsOf } from "../model/trigger-kinds.js";
import { roundStep } from "../plot/ticks.js";
import { counted, parseQuantity, quantity } from "../text/units.js";
import { reportingErrors } from "../notices.js";

/** @typedef {HTMLInputElement | HTMLSelectElement} Control */

/** @param {Scope} scope */
export function mountTriggerBar(scope) {
  const { hub, trigger, layout, catalog, captures, view } = scope;
  addKindControls();
  showKind(trigger.settings);
  const controls = /** @type {Control[]} */ ([...find("trigger-fields", HTMLFieldSetElement).elements]);
  /** @type {Set<Control>} The controls that the user is typing in, which updates must not overwrite. */
  const typing = new Set();
  const update = () =>
    trigger.settings &&
    show(
      scope,
      trigger.settings,
      controls.filter((c) => !typing.has(c)),
    );
  for (const control of controls) {
    control.oninput = () => control instanceof HTMLInputElement && typing.add(control);
    control.onblur = () => typing.delete(control) && update();
    control.onchange = reportingErrors(async () => {
      typing.delete(control);
      try {
        await trigger.commit(changeOf(scope, control));
      } finally {
        update();
      }
    });
  }
  for (const topic of [trigger.changed, layout.changed, catalog.changed, hub.statusChanged])
    topic.listen(update);

  button("arm").onclick = reportingErrors(() =>
    isRunning(trigger.settings) ? hub.ask("disarm") : start(scope, "arm"),
  );
  button("force").onclick = reportingErrors(() => start(scope, "forceTrigger"));
  button("trigger-stop").onclick = reportingErrors(() =>
    hub.ask("trigStop", { stopped: !trigger.settings?.stopped }),
  );
  const more = button("trigger-more");
  more.onclick = () => (more.ariaExpanded = String(more.ariaExpanded !== "true"));
  const persistence = select("persistence");
  persistence.onchange = () => {
    layout.set({ persistence: persistence.value });
    if (!view.capture && persistence.value !== "off") captures.follow();
  };
  layout.changed.listen(() => (persistence.value = layout.options.persistence));
}

/** Fills the menu of kinds, and adds one input for each setting that any kind uses. */
function addKindControls() {
  const kinds = Object.entries(TRIGGER_KINDS);
  select("trigger-kind").append(...kinds.map(([value, { label }]) => make("option", { value }, label)));
  const names = new Set(kinds.flatMap(([, { fields }]) => fields.map(({ name }) => name)));
  const labels = [...names].map((name) =>
    make("label", { className: "kind-field" }, span(""), make("input", { name })),
  );
  select("trigger-edge").after(...labels);
}

/**
 * Shows the edge names and the inputs of the trigger's kind, and hides the inputs of the other kinds.
 * @param {TriggerSettings | undefined} settings
 */
function showKind(settings) {
  const { edgeLabels } = kindOf(settings);
  [...select("trigger-edge").options].forEach((option, i) => setText(option, edgeLabels[i]));
  for (const label of byId("trigger-fields").querySelectorAll(".kind-field")) {
    const [caption, input] = /** @type {[Element, HTMLInputElement]} */ ([...label.children]);
    const field = fieldOf(settings, input.name);
    label.toggleAttribute("hidden", !field);
    setText(caption, field?.label ?? "");
    input.placeholder = field?.isOptional ? "any" : "";
  }
}

/**
 * The description of a setting, if it is one of the fields of the trigger's kind.
 * @param {TriggerSettings | undefined} settings
 * @param {string} name
 */
const fieldOf = (settings, name) => kindOf(settings).fields.find((field) => field.name === name);

/**
 * Whether the trigger will fire again without being rearmed by a user.
 * @param {TriggerState | undefined} settings
 */
function isRunning(settings) {
  if (!settings || settings.state === "idle") return false;
  return settings.state !== "triggered" || (settings.mode !== "single" && !settings.stopped);
}

/**
 * Arms or forces the trigger. If it has no signal, the selected plot's first signal is used.
 * @param {Scope} scope
 * @param {"arm" | "forceTrigger"} command
 */
async function start(scope, command) {
  const { hub, trigger, layout, captures, view } = scope;
  if (!trigger.settings?.signal) {
    const signal = (layout.selected?.traces[0] ?? layout.traces[0])?.key;
    if (!signal) throw new Error("Plot a signal first, to trigger on it.");
    if (!(await trigger.commit(settingsFor(scope, signal)))) return;
  }
  if (command === "arm" || view.mode !== "trigger") captures.awaitNext();
  if (command === "arm" && trigger.settings?.stopped) await hub.ask("trigStop", { stopped: false });
  await hub.ask(command);
}

/**
 * Settings for a new trigger signal, with the level half-way up its visible range so that the trigger fires.
 * @param {Scope} scope
 * @param {string} signal
 * @returns {Partial<TriggerSettings>}
 */
function settingsFor({ traces, view, trigger }, signal) {
  const extent = { min: Infinity, max: -Infinity };
  traces.shown(signal)?.extendExtent(view.t0, view.t1, extent);
  if (!(extent.max > extent.min)) return { signal };
  const step = roundStep((extent.max - extent.min) / 50);
  const at = (/** @type {number} */ fraction) =>
    Number((Math.round((extent.min + fraction * (extent.max - extent.min)) / step) * step).toPrecision(14));
  const levels = levelsOf(trigger.settings).map(({ name, fraction }) => [name, at(fraction)]);
  return { signal, hysteresis: step, ...Object.fromEntries(levels) };
}

/**
 * @param {Scope} scope
 * @param {Control} control
 * @returns {Partial<TriggerSettings>}
 */
function changeOf(scope, control) {
  const { name, value } = control;
  const { settings } = scope.trigger;
  if (!settings) return {};
  if (name === "signal") return settingsFor(scope, value);
  if (name === "kind") return { kind: value, ...TRIGGER_KINDS[value].defaults?.(settings) };
  if (control instanceof HTMLSelectElement) return { [name]: value };
  if (!value.trim() && fieldOf(settings, name)?.isOptional) return { [name]: null };
  const unit = unitOf(scope, name);
  const number = parseQuantity(value, unit);
  if (!Number.isFinite(number))
    throw new Error(`“${value}” is not a number. Write it like 2.5, 1e-3 or 20m.`);
  return { [name]: number };
}

/**
 * @param {Scope} scope
 * @param {string} name of a setting
 */
function unitOf({ catalog, trigger }, name) {
  if (name === "prePercent") return "%";
  const unit = fieldOf(trigger.settings, name)?.unit;
  if (unit !== undefined) return unit;
  return name.endsWith("Sec") ? "s" : catalog.unit(trigger.settings?.signal ?? "");
}

/**
 * @param {Scope} scope
 * @param {TriggerState} settings
 * @param {Control[]} controls
 */
function show(scope, settings, controls) {
  for (const control of controls) {
    const value = settings[/** @type {keyof TriggerSettings} */ (control.name)] ?? "";
    if (control.name === "signal") listSignals(scope, control, String(value));
    const text = typeof value === "number" ? quantity(value, unitOf(scope, control.name), 7) : value;
    if (control.value !== text) control.value = text;
  }
  showKind(settings);
  setText(byId("arm"), isRunning(settings) ? "Disarm" : settings.state === "triggered" ? "Rearm" : "Arm");
  setPressed(byId("trigger-stop"), settings.stopped);
  button("trigger-stop").disabled = settings.mode === "single" || settings.state === "idle";
  const [text, tone] = scope.hub.isOpen ? badgeOf(settings) : ["UNKNOWN", ""];
  setText(byId("trigger-state"), text);
  byId("trigger-state").dataset.tone = tone;
  setText(byId("trigger-note"), noteOf(settings));
  byId("trigger-note").title = noteOf(settings);
  byId("trigger-note").classList.toggle("warning", Boolean(settings.problem) || isEnvelope(settings));
}

/**
 * @param {Scope} scope
 * @param {Control} control
 * @param {string} current
 */
function listSignals({ layout, catalog }, control, current) {
  const keys = [...new Set([...(current ? [] : [""]), ...layout.traces.map(({ key }) => key), current])];
  const names = keys.map((key) => (key ? `${nameOf(key)} · ${catalog.label(sourceOf(key))}` : "Trigger on…"));
  rebuild(control, [keys, names], () =>
    keys.map((key, i) => make("option", { value: key, hidden: !key }, names[i])),
  );
}

/** @param {TriggerState} settings */
function badgeOf({ state, stopped, waiting, bufferFill }) {
  if (waiting) return ["NO SIGNAL", "bad"];
  if (state === "armed")
    return [(bufferFill ?? 1) < 1 ? `ARMED ${Math.floor(100 * (bufferFill ?? 1))}%` : "ARMED", "warn"];
  if (state === "triggered") return stopped ? ["STOPPED", "bad"] : ["TRIGGERED", "good"];
  return state === "idle" ? ["IDLE", ""] : ["COLLECTING", "trigger"];
}

/** @param {TriggerState} settings */
const isEnvelope = ({ state, exact }) => state !== "idle" && exact === false;

/** @param {TriggerState} settings */
function noteOf(settings) {
  const { problem, state, edges, forced, changedBy } = settings;
  const notes = [
    problem,
    isEnvelope(settings) && "Too long for memory: captures will be min/max envelopes",
    state !== "idle" && counted(edges, "trigger"),
    state !== "idle" && forced && "last one forced",
    ...(settings.notes ?? []),
    changedBy && `Trigger changed by ${changedBy}`,
  ];
  return notes.filter(Boolean).join("  ·  ");
}
