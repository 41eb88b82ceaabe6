/** @import {Scope} from "../main.js" */
/** @import {Range} from "../model/layout.js" */
/** @import {Plot} from "../plot/plot.js" */
import { parseQuantity } from "../text/units.js";
import { field, fieldRow, hint, openDialog } from "./dialog.js";

/**
 * The dialog for a plot's vertical scales.
 * @param {Scope} scope
 * @param {Plot} plot
 */
export function editScales({ layout }, plot) {
  const sides = plot.axes[1].isUsed ? [0, 1] : [0];
  const rows = sides.map((side) => {
    const name = sides.length > 1 ? `${["Left", "Right"][side]} ` : "";
    const { unit } = plot.axes[side];
    return ["Bottom", "Top"].map((end, index) => {
      const value = plot.spec.ranges[side]?.[index];
      const text = value === undefined ? "" : String(Number(value.toPrecision(10)));
      return field(`${name}${name ? end.toLowerCase() : end}${unit && ` (${unit})`}`, {
        value: text,
        placeholder: "automatic",
      });
    });
  });
  const run = () => {
    const ranges = rows.map((row, side) =>
      readRange(
        row.map(({ input }) => input.value),
        plot,
        side,
      ),
    );
    ranges.forEach((range, side) => layout.setRange(plot.spec, side, range));
  };
  const help = hint(
    "Leave both empty for automatic. You can also drag or scroll on the axis; a double click undoes that.",
  );
  openDialog({
    title: "Vertical scale",
    content: [...rows.map((row) => fieldRow(...row)), help],
    action: { name: "Apply", run },
  });
}

/**
 * An end that is left empty stays where it is now.
 * @param {string[]} texts
 * @param {Plot} plot
 * @param {number} side
 * @returns {Range}
 */
function readRange(texts, plot, side) {
  if (texts.every((text) => !text.trim())) return null;
  const { scale, unit } = plot.axes[side];
  const [low, high] = texts.map((text, end) =>
    text.trim() ? parseQuantity(text, unit) : [scale.low, scale.high][end],
  );
  if (!Number.isFinite(high - low)) throw new Error("Give numbers, such as −2.5, 1e3 or 20m.");
  if (low >= high) throw new Error("The top must be above the bottom.");
  return [low, high];
}
