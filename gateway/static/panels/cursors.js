/** @import {Scope} from "../main.js" */
import { button, find, byId, setPressed, setText } from "../dom.js";
import { UNKNOWN, duration, reading } from "../text/units.js";
import { fillTable } from "./table.js";

const REFRESH_MS = 100;

/**
 * The readouts of the two cursors. A value is marked ≈ until the view is close enough to hold every sample.
 * @param {Scope} scope
 */
export function mountCursors(scope) {
  const { view, traces, catalog } = scope;
  const update = () => {
    if (!view.cursors) return;
    const [a, b] = view.cursors;
    const apart = Math.abs(b - a) < 60 ? reading(b - a, "s") : duration(b - a, 5);
    setText(byId("cursor-times"), `Δt ${apart}     1/Δt ${reading(1 / Math.abs(b - a), "Hz")}`);
    fillTable(scope, find("cursor-table", HTMLTableElement), ["A", "B", "Δv"], (key) => {
      const points = traces.shown(key);
      const [atA, atB] = [a, b].map((time) => points?.valueAt(time) ?? NaN);
      const texts = [atA, atB, atB - atA].map((value) => reading(value, catalog.unit(key)));
      return texts.map((text) => (points?.exact || text === UNKNOWN ? text : `≈${text}`));
    });
  };
  button("cursors-toggle").onclick = () => view.toggleCursors();
  view.changed.listen(() => {
    byId("cursors").hidden = !view.cursors;
    setPressed(byId("cursors-toggle"), view.cursors !== null);
    update();
  });
  setInterval(update, REFRESH_MS);
}
