/** The list of captures: open, label and download. */

/** @import {StoredCapture} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, iconButton, make, byId, rebuild, setPressed, setText, span } from "../dom.js";
import { Job } from "../model/job.js";
import { count, counted, duration, quantity } from "../text/units.js";
import { field, hint, openDialog } from "./dialog.js";
import { fileLink } from "./files.js";
import { isTabShown, tabChanged } from "./workspace.js";

const PAGE = 100;
const REFRESH_MS = 1000;

/** @param {Scope} scope */
export function mountCaptures(scope) {
  const { hub, view, layout } = scope;
  /** @type {number | undefined} the list starts below this id */
  let before;
  /** @type {StoredCapture[]} */
  let captures = [];

  const render = () => {
    if (!isTabShown("captures")) return;
    const content = [captures, hub.mayControl, layout.options.utc];
    const nothing = make("li", { className: "hint" }, "Arm the trigger, and its captures are kept here.");
    rebuild(byId("captures"), content, () =>
      captures.length ? captures.map((c) => card(scope, c, refresh)) : [nothing],
    );
    for (const open of byId("captures").querySelectorAll("button[value]")) {
      setPressed(open, open.getAttribute("value") === String(view.capture?.id));
    }
  };
  const refresh = new Job(async () => {
    if (!isTabShown("captures") || !hub.isOpen || document.hidden) return;
    const list = await hub.ask("captureList", { limit: PAGE, before });
    captures = list.captures;
    const skipped = list.skipped ? `${count(list.skipped)} came too fast to be stored` : "";
    setText(
      byId("captures-summary"),
      [counted(list.total, "capture"), skipped, list.problem].filter(Boolean).join(" · "),
    );
    byId("captures-pages").hidden = !before && list.total <= captures.length;
    button("captures-newest").disabled = !before;
    button("captures-older").disabled = captures.length < PAGE;
    render();
  });
  const showPage = (/** @type {number | undefined} */ id) => {
    before = id;
    refresh.request();
  };
  button("captures-newest").onclick = () => showPage(undefined);
  button("captures-older").onclick = () => showPage(captures[PAGE - 1].id);
  tabChanged.listen(() => refresh.request());
  view.changed.listen(render);
  // Do not refresh while the user is in the list: if its rows moved, a click would open the wrong capture.
  setInterval(
    () => byId("captures").matches(":is(:hover, :focus-within):has(button)") || refresh.request(),
    REFRESH_MS,
  );
}

/**
 * @param {Scope} scope
 * @param {StoredCapture} capture
 * @param {Job} refresh
 */
function card(scope, capture, refresh) {
  const { hub, calendar, captures } = scope;
  const { id, label, preSec, postSec, exact, inGap, bytes, files } = capture;
  const when = calendar.dateTime(hub.clock.triggerTime(capture), 3);
  const details = [
    label && when,
    duration(preSec + postSec),
    quantity(bytes, "B"),
    !exact && "envelope",
    inGap && "event in a gap",
  ];
  const small = make("small", {}, details.filter(Boolean).join(" · "));
  const open = make(
    "button",
    { value: String(id), onclick: () => captures.hold(capture) },
    span("", label || when),
    small,
  );
  const keep = iconButton("tag", "Label and keep", () => askForLabel(scope, capture, refresh));
  keep.disabled = !hub.mayControl;
  const get = iconButton("download", "Files of this capture", () =>
    openDialog({
      title: `Capture of ${when}`,
      content: [make("div", {}, ...files.map((name) => fileLink("captures", name)))],
    }),
  );
  get.disabled = !files.length;
  return make("li", { className: label ? "capture kept" : "capture" }, open, keep, get);
}

/**
 * @param {Scope} scope
 * @param {StoredCapture} capture
 * @param {Job} refresh
 */
function askForLabel({ hub }, { id, label }, refresh) {
  const name = field("Label", { value: label, maxLength: 200 });
  const run = async () => {
    await hub.ask("saveCapture", { id, label: name.input.value.trim() });
    refresh.request();
  };
  const content = [name.label, hint("A capture with a label is never deleted to make room.")];
  openDialog({ title: "Keep this capture", content, action: { name: "Save", run } });
}
