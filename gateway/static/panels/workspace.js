/** The page's display options: the theme, the side panel and its tabs, and which readouts are open. */

/** @import {Scope} from "../main.js" */
/** @import {Stack} from "../plot/stack.js" */
import { button, byId, setPressed } from "../dom.js";
import { Topic } from "../topic.js";
import { reportingErrors } from "../notices.js";

const THEME_KEY = "streamhub.theme";
const TABS = /** @type {const} */ (["signals", "captures", "recordings"]);
const TOGGLES = /** @type {const} */ ([
  ["box-zoom", "boxZoom"],
  ["measurements-toggle", "measurements"],
  ["spectrum-toggle", "spectrum"],
  ["log-frequency", "logFrequency"],
]);

/** @typedef {(typeof TABS)[number]} Tab */

export const tabChanged = new Topic();

/** @param {Tab} tab */
export const isTabShown = (tab) => !byId("sidebar").hidden && !byId(`${tab}-panel`).hidden;

/**
 * @param {Scope} scope
 * @param {Tab} shown
 */
export function showTab({ layout }, shown) {
  for (const tab of TABS) {
    byId(`${tab}-panel`).hidden = tab !== shown;
    byId(`${tab}-tab`).ariaSelected = String(tab === shown);
  }
  if (!layout.options.sidebar) layout.set({ sidebar: true });
  tabChanged.emit();
}

/**
 * @param {Scope} scope
 * @param {Stack} stack
 */
export function mountWorkspace(scope, stack) {
  const { layout } = scope;
  const { sidebar } = layout.options;
  for (const tab of TABS) button(`${tab}-tab`).onclick = () => showTab(scope, tab);
  for (const [id, option] of TOGGLES)
    button(id).onclick = () => layout.set({ [option]: !layout.options[option] });
  button("sidebar-toggle").onclick = () => {
    layout.set({ sidebar: !layout.options.sidebar });
    tabChanged.emit();
  };
  button("add-plot").onclick = reportingErrors(() => layout.addPlot());
  layout.changed.listen(() => {
    for (const [id, option] of TOGGLES) setPressed(byId(id), layout.options[option]);
    byId("sidebar").hidden = !layout.options.sidebar;
    byId("sidebar-toggle").ariaExpanded = String(layout.options.sidebar);
  });
  showTab(scope, "signals");
  layout.set({ sidebar });
  mountTheme(stack);
}

/** @param {Stack} stack */
function mountTheme(stack) {
  const system = matchMedia("(prefers-color-scheme: light)");
  const { dataset } = document.documentElement;
  const apply = () => {
    dataset.theme = localStorage.getItem(THEME_KEY) ?? (system.matches ? "light" : "dark");
    stack.restyle();
  };
  button("theme").onclick = () => {
    localStorage.setItem(THEME_KEY, dataset.theme === "light" ? "dark" : "light");
    apply();
  };
  system.onchange = apply;
  apply();
}
