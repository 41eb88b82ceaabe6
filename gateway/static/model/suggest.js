/** Suggests plots on a first visit: a few signals that are likely to be of interest. */

/** @import {Signal, Source} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
/** @import {PlotSpec} from "./layout.js" */
import { listedKeys } from "../hub/catalog.js";
import { COLOURS } from "./layout.js";

const PLOTS = 4;
const TRACES_PER_PLOT = 3;
const BOOKKEEPING = /time|count|seq|cycle|index|tick/i;

/**
 * Chooses the plots, and chooses again as sources appear, until the user has chosen something.
 * @param {Scope} scope
 */
export function suggestPlots({ catalog, layout }) {
  const choose = () => {
    if (!layout.isUntouched) return;
    const plots = plotsFor([...catalog.sources.values()]);
    if (JSON.stringify(plots) !== JSON.stringify(layout.plots)) layout.replace(plots);
  };
  catalog.changed.listen(choose);
  layout.changed.listen(choose);
  choose();
}

/**
 * Makes a plot of each group of signals, taking one group from each source in turn.
 * @param {Source[]} sources
 * @returns {PlotSpec[]}
 */
function plotsFor(sources) {
  const ranked = sources.flatMap((source, sourceIndex) =>
    groupsOf(source).map((keys, groupIndex) => ({ keys, groupIndex, sourceIndex })),
  );
  const chosen = ranked.sort((a, b) => a.groupIndex - b.groupIndex).slice(0, PLOTS);
  let colour = 0;
  return chosen
    .sort((a, b) => a.sourceIndex - b.sourceIndex)
    .map(({ keys }) => ({
      traces: keys.map((key) => ({ key, colour: colour++ % COLOURS, hidden: false })),
      ranges: [null, null],
    }));
}

/**
 * A source's keys, grouped by unit so that each group can share an axis.
 * @param {Source} source
 */
function groupsOf({ id, signals }) {
  const measured = signals.filter((signal) => !isBookkeeping(signal));
  /** @type {Map<string, string[]>} */
  const groups = new Map();
  for (const signal of measured.length ? measured : signals) {
    const group = [...(groups.get(signal.unit) ?? []), ...listedKeys(`${id}:${signal.name}`, signal)];
    groups.set(signal.unit, group.slice(0, TRACES_PER_PLOT));
  }
  return [...groups.values()];
}

/** @param {Signal} signal */
const isBookkeeping = ({ name, type }) => type === "char8" || BOOKKEEPING.test(name);
