/** The rows of the signal tree, as a flat list. */

/** @import {Catalog} from "../hub/catalog.js" */
import { nameOf, sourceOf } from "../hub/catalog.js";

/** Further elements are found by typing their name. */
const LISTED_ELEMENTS = 4096;
const OPEN_UP_TO_SOURCES = 12;

/**
 * @typedef {object} TreeNode
 * @property {"source" | "signal" | "remark"} kind
 * @property {string} id a source's id or a signal's key
 * @property {number} level
 * @property {string} name
 * @property {string} detail
 * @property {boolean} [isOpen] left out where there is nothing to open
 */

/**
 * @param {Catalog} catalog
 * @param {string} query every word of it must be in the key, the unit or the source's label
 * @param {Map<string, boolean>} opened what the user has opened or closed
 * @returns {TreeNode[]}
 */
export function listNodes(catalog, query, opened) {
  const element = /\[(0|[1-9]\d*)\]\s*$/.exec(query);
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const retired = new Map([...catalog.sources.keys()].map((id) => [id, /** @type {string[]} */ ([])]));
  for (const key of catalog.retiredKeys()) retired.get(sourceOf(key))?.push(key);

  const nodes = [...catalog.sources.values()].flatMap(({ id, label, signals, problem }) => {
    const matches = (/** @type {TreeNode} */ node) => {
      const text = `${label} ${node.id} ${node.detail}`.toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const children = signals.flatMap(({ name, unit, elements }) => {
      const key = `${id}:${name}`;
      const node = signalNode(key, 2, elements > 1 ? `${unit} ×${elements}`.trim() : unit);
      if (elements <= 1) return [node];
      node.isOpen = opened.get(key) ?? false;
      const listed = Array.from(
        { length: node.isOpen ? Math.min(elements, LISTED_ELEMENTS) : 0 },
        (_, index) => index,
      );
      const indices = element ? [Number(element[1])].filter((index) => index < elements) : listed;
      return [node, ...indices.map((index) => signalNode(`${key}[${index}]`, 3, unit))];
    });
    const found = [
      ...children,
      ...(retired.get(id) ?? []).map((key) => signalNode(key, 2, "history")),
    ].filter(matches);
    const isOpen = words.length > 0 || (opened.get(id) ?? catalog.sources.size <= OPEN_UP_TO_SOURCES);
    /** @type {TreeNode} */
    const source = { kind: "source", id, level: 1, name: label || id, detail: "", isOpen };
    if (!found.length && !matches(source)) return [];
    return isOpen ? [source, ...(problem ? [remark(problem)] : []), ...found] : [source];
  });
  return nodes.length ? nodes : [remark(words.length ? "No signal matches" : "No sources")];
}

/**
 * @param {string} key
 * @param {number} level
 * @param {string} detail
 * @returns {TreeNode}
 */
const signalNode = (key, level, detail) => ({ kind: "signal", id: key, level, name: nameOf(key), detail });

/**
 * @param {string} name
 * @returns {TreeNode}
 */
const remark = (name) => ({ kind: "remark", id: "", level: 2, name, detail: "" });
