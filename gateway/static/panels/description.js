/** The dialog that sets a signal's unit, and whether an array is channels or a waveform. */

/** @import {Scope} from "../main.js" */
import { make } from "../dom.js";
import { nameOf } from "../hub/catalog.js";
import { field, hint, openDialog } from "./dialog.js";

const KINDS = { channels: "Channels: each is a signal", waveform: "A waveform: consecutive samples" };

/**
 * @param {Scope} scope
 * @param {string} key
 */
export function describeSignal({ hub, catalog }, key) {
  const signal = catalog.signal(key);
  if (!signal) return;
  const disabled = !hub.mayControl;
  const unit = field("Unit", { value: signal.unit, maxLength: 100, disabled });
  const options = Object.entries(KINDS).map(([value, name]) =>
    make("option", { value, selected: value === signal.kind }, name),
  );
  const kind = make("select", { disabled }, ...options);
  // Only what was changed is sent, so the rest still follows the source and the hub's file.
  const run = () =>
    hub.ask("describe", {
      signal: key,
      kind: signal.kind && kind.value !== signal.kind ? kind.value : undefined,
      unit: unit.input.value === signal.unit ? undefined : unit.input.value,
    });
  const content = [
    ...(signal.kind ? [make("label", {}, `Its ${signal.elements} elements are`, kind)] : []),
    unit.label,
    hint("This applies for everyone, to the samples from now on."),
  ];
  openDialog({ title: nameOf(key), content, action: disabled ? undefined : { name: "Save", run } });
}
