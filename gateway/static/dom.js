/** Helpers to find and create elements. Text always becomes a text node, so a name cannot inject markup. */

const SVG = "http://www.w3.org/2000/svg";

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${kind.name} #${id}`);
  return found;
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/** @param {string} id */
export const button = (id) => find(id, HTMLButtonElement);

/** @param {string} id */
export const input = (id) => find(id, HTMLInputElement);

/** @param {string} id */
export const select = (id) => find(id, HTMLSelectElement);

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {string} text
 */
export const span = (className, text = "") => make("span", { className }, text);

/** @param {string} name a symbol of the page's sprite */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

/**
 * @param {string} name
 * @param {string} title
 * @param {() => void} action
 */
export function iconButton(name, title, action) {
  const made = make("button", { type: "button", className: "icon", title, ariaLabel: title }, icon(name));
  made.onclick = (event) => {
    event.stopPropagation();
    action();
  };
  return made;
}

/**
 * Sets an element's text only if it differs, which avoids a reflow and keeps the user's selection.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {Element} element
 * @param {boolean} pressed
 */
export function setPressed(element, pressed) {
  element.setAttribute("aria-pressed", String(pressed));
}

/** @param {number} index a trace's colour */
export const swatch = (index) => span(`swatch trace-${index}`);

/**
 * Rebuilds an element's children only when `content` has changed, so that a refresh does not lose a click or
 * the focus.
 * @param {HTMLElement} parent
 * @param {unknown} content
 * @param {() => (Node | string)[]} build
 */
export function rebuild(parent, content, build) {
  const signature = JSON.stringify(content);
  if (built.get(parent) === signature) return;
  built.set(parent, signature);
  parent.replaceChildren(...build());
}

/** @type {WeakMap<HTMLElement, string>} */
const built = new WeakMap();

/**
 * @param {string} name
 * @param {Blob | URL} content
 */
export function download(name, content) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content.href;
  make("a", { href, download: name }).click();
  if (content instanceof Blob) setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
