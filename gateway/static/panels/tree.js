/** The searchable tree of sources and signals. Only the visible rows exist as elements. */

/** @import {Scope} from "../main.js" */
/** @import {TreeNode} from "./tree-nodes.js" */
import { iconButton, input, make, byId, rebuild, setText, span, swatch } from "../dom.js";
import { clamp } from "../model/view.js";
import { theme } from "../plot/surface.js";
import { duration, quantity } from "../text/units.js";
import { describeSignal } from "./description.js";
import { makeSignalDraggable } from "./dragging.js";
import { reportingErrors } from "../notices.js";
import { STATE_TONES, lossesOf, showSource } from "./sources.js";
import { listNodes } from "./tree-nodes.js";

const ROW_REM = 2;
const OVERSCAN_ROWS = 6;

/** @param {Scope} scope */
export function mountTree(scope) {
  new Tree(scope);
}

class Tree {
  #scope;
  #element = byId("tree");
  #rows = byId("tree-rows");
  #search = input("search");
  /** @type {TreeNode[]} */
  #nodes = [];
  /** @type {Map<string, boolean>} */
  #opened = new Map();
  /** The row that the keyboard is on. */
  #current = 0;

  /** @param {Scope} scope */
  constructor(scope) {
    this.#scope = scope;
    scope.catalog.changed.listen(() => this.#list());
    scope.layout.changed.listen(() => this.#render());
    scope.hub.on("stats", () => this.#showRates());
    new ResizeObserver(() => this.#render()).observe(this.#element);
    this.#element.onscroll = () => this.#render();
    this.#element.onkeydown = reportingErrors((/** @type {KeyboardEvent} */ event) => this.#handleKey(event));
    this.#search.oninput = () => {
      this.#element.scrollTop = this.#current = 0;
      this.#list();
    };
    this.#search.onkeydown = ({ key }) => {
      if (key !== "ArrowDown" && key !== "Enter") return;
      this.#element.focus();
      this.#moveTo(this.#nodes.findIndex(({ kind }) => kind === "signal"));
    };
  }

  #list() {
    this.#nodes = listNodes(this.#scope.catalog, this.#search.value, this.#opened);
    this.#render();
  }

  #render() {
    const { layout, catalog } = this.#scope;
    const row_px = ROW_REM * theme.rem;
    this.#rows.style.height = `${this.#nodes.length * ROW_REM}rem`;
    const first = Math.max(Math.floor(this.#element.scrollTop / row_px) - OVERSCAN_ROWS, 0);
    const nodes = this.#nodes.slice(
      first,
      first + Math.ceil(this.#element.clientHeight / row_px) + 2 * OVERSCAN_ROWS,
    );
    const colours = new Map(layout.traces.map(({ key, colour }) => [key, colour]));
    for (const { id } of nodes) {
      const keys = catalog.expand(id);
      if (keys.every((key) => colours.has(key))) colours.set(id, colours.get(keys[0]) ?? 0);
    }
    const content = [
      first,
      this.#current,
      nodes.map((node) => [node, colours.get(node.id), catalog.sources.get(node.id)?.state]),
    ];
    rebuild(this.#rows, content, () =>
      nodes.map((node, index) => this.#row(node, first + index, colours.get(node.id))),
    );
    this.#element.setAttribute("aria-activedescendant", `node-${this.#current}`);
    this.#showRates();
  }

  /**
   * @param {TreeNode} node
   * @param {number} index
   * @param {number | undefined} colour the trace's colour, if the signal is plotted
   */
  #row(node, index, colour) {
    const row = make("div", {
      id: `node-${index}`,
      className: "node",
      role: "treeitem",
      title: node.id || node.name,
    });
    row.setAttribute("aria-level", String(node.level));
    row.ariaLabel = node.name;
    row.style.top = `${index * ROW_REM}rem`;
    row.classList.toggle("current", index === this.#current);
    row.classList.add(`${node.kind}-node`);
    if (node.isOpen !== undefined) {
      row.ariaExpanded = String(node.isOpen);
      row.append(
        rowButton("twisty", "chevron", `Open or close ${node.name}`, () => this.#open(node, !node.isOpen)),
      );
    }
    const labels = [span("name", node.name), span("detail", node.detail)];
    const source = node.kind === "source" && this.#scope.catalog.sources.get(node.id);
    if (source) {
      row.dataset.source = node.id;
      row.dataset.tone = STATE_TONES[source.state];
      row.append(
        span("lamp"),
        ...labels,
        rowButton("action", "info", `Details of ${node.name}`, () => this.#activate(node, true)),
      );
    } else if (node.kind === "signal") {
      row.ariaSelected = String(colour !== undefined);
      const mark = colour === undefined ? span("swatch off") : swatch(colour);
      row.append(
        mark,
        ...labels,
        ...(this.#canDescribe(node)
          ? [rowButton("action", "info", `Describe ${node.name}`, () => describeSignal(this.#scope, node.id))]
          : []),
        rowButton("action", "plot", `Show ${node.name} on a new plot`, () => this.#activate(node, true)),
      );
      makeSignalDraggable(row, node.id);
    } else row.append(...labels);
    row.onclick = reportingErrors(() => {
      this.#current = index;
      this.#activate(node, false);
    });
    return row;
  }

  /** @param {TreeNode} node */
  #canDescribe({ kind, level, id }) {
    return kind === "signal" && level === 2 && this.#scope.catalog.isSent(id);
  }

  #showRates() {
    const { catalog } = this.#scope;
    for (const row of this.#rows.children) {
      const id = row.getAttribute("data-source");
      const detail = row.querySelector(".detail");
      if (!id || !detail) continue;
      const [state, stats] = [catalog.sources.get(id)?.state, catalog.stats(id)];
      const lost = stats ? lossesOf(stats) : "";
      const isSilent = (stats?.idleSec ?? 0) > 2 + 2 * catalog.cycle_s(id);
      const flow =
        stats &&
        (isSilent ? `silent ${duration(Math.floor(stats.idleSec ?? 0), 2)}` : quantity(stats.rateHz, "Hz"));
      const rate = state === "connected" ? flow : state;
      setText(detail, [rate, lost].filter(Boolean).join(" · "));
      detail.classList.toggle("warning", Boolean(lost) || isSilent || state !== "connected");
    }
  }

  /**
   * @param {TreeNode} node
   * @param {boolean} isOpen
   */
  #open(node, isOpen) {
    this.#opened.set(node.id, isOpen);
    this.#list();
  }

  /**
   * @param {TreeNode} node
   * @param {boolean} isRowButton true for the button at the end of the row, false for the row itself
   */
  #activate(node, isRowButton) {
    const { layout, catalog } = this.#scope;
    if (node.kind === "source")
      return isRowButton ? showSource(this.#scope, node.id) : this.#open(node, !node.isOpen);
    if (node.kind === "remark") return;
    const keys = catalog.expand(node.id);
    const plotted = new Set(layout.traces.map(({ key }) => key));
    if (isRowButton) layout.addTraces(keys, "new");
    else if (keys.every((key) => plotted.has(key))) layout.removeTraces(keys);
    else layout.addTraces(keys);
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const node = this.#nodes[this.#current];
    const steps = /** @type {Record<string, number>} */ ({
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -Infinity,
      End: Infinity,
    });
    if (event.key in steps) this.#moveTo(this.#current + steps[event.key]);
    else if (node && (event.key === "Enter" || event.key === " ")) this.#activate(node, event.shiftKey);
    else if (node && event.key === "F2" && this.#canDescribe(node)) describeSignal(this.#scope, node.id);
    else if (node && (event.key === "ArrowRight" || event.key === "ArrowLeft"))
      this.#open(node, event.key === "ArrowRight");
    else return;
    event.preventDefault();
  }

  /** @param {number} index */
  #moveTo(index) {
    const tree = this.#element;
    const row_px = ROW_REM * theme.rem;
    this.#current = clamp(index, 0, this.#nodes.length - 1);
    tree.scrollTop = clamp(
      tree.scrollTop,
      (this.#current + 1) * row_px - tree.clientHeight,
      this.#current * row_px,
    );
    this.#render();
  }
}

/**
 * A button in a row. It is not a tab stop, because the row's own keys do the same.
 * @param {string} className
 * @param {string} icon
 * @param {string} title
 * @param {() => void} action
 */
function rowButton(className, icon, title, action) {
  const made = iconButton(icon, title, reportingErrors(action));
  made.classList.add(className);
  made.tabIndex = -1;
  return made;
}
