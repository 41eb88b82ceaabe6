/** The rows of the signal tree, as a flat list. */

/** @import {Signal} from "../hub/api.js" */
/** @import {Catalog} from "../hub/catalog.js" */
import { nameOf } from "../hub/catalog.js";

/** An open array lists this many elements. Later ones are found by typing their name. */
const LISTED_ELEMENTS = 4096;
const OPEN_UP_TO_SOURCES = 12;
const ON_DISK = "on disk";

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
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const element = /\[(0|[1-9]\d*)\]\s*$/.exec(query)?.[1];
  const diskOnly = catalog.diskOnlyKeys();
  const ids = new Set([...catalog.sources.keys(), ...diskOnly.keys()]);

  const nodes = [...ids].flatMap((id) => {
    const { signals = [], problem } = catalog.sources.get(id) ?? {};
    const label = catalog.label(id);
    const matches = (/** @type {TreeNode} */ node) => {
      const text = `${label} ${node.id} ${node.detail}`.toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const found = [
      ...signals.flatMap((signal) => signalNodes(catalog, `${id}:${signal.name}`, signal, opened, element)),
      ...(diskOnly.get(id) ?? []).map((key) =>
        signalNode(key, 2, [catalog.unit(key), ON_DISK].filter(Boolean).join(" · ")),
      ),
    ].filter(matches);
    const isSent = catalog.sources.has(id);
    const isOpen = words.length > 0 || (opened.get(id) ?? (isSent && ids.size <= OPEN_UP_TO_SOURCES));
    /** @type {TreeNode} */
    const source = { kind: "source", id, level: 1, name: label, detail: isSent ? "" : ON_DISK, isOpen };
    if (!found.length && !matches(source)) return [];
    return isOpen ? [source, ...(problem ? [remark(problem)] : []), ...found] : [source];
  });
  return nodes.length ? nodes : [remark(words.length ? "No signal matches" : "No sources")];
}

/**
 * A signal, and the elements of an array that is open or the one that was typed.
 * @param {Catalog} catalog
 * @param {string} key
 * @param {Signal} signal
 * @param {Map<string, boolean>} opened
 * @param {string | undefined} element
 */
function signalNodes(catalog, key, { elements, kind }, opened, element) {
  const unit = catalog.unit(key);
  if (elements <= 1) return [signalNode(key, 2, unit)];
  const isOpen = opened.get(key) ?? false;
  const listed = [...Array(isOpen ? Math.min(elements, LISTED_ELEMENTS) : 0).keys()];
  const indices = element ? [Number(element)].filter((index) => index < elements) : listed;
  const size = kind === "channels" ? `${elements} channels` : `waveform ×${elements}`;
  const array = { ...signalNode(key, 2, [unit, size].filter(Boolean).join(" · ")), isOpen };
  return [array, ...indices.map((index) => signalNode(`${key}[${index}]`, 3, unit))];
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
