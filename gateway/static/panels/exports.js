/** Exports the view as CSV, as a PNG image or as a link. */

/** @import {Scope} from "../main.js" */
/** @import {Stack} from "../plot/stack.js" */
import { button, download, byId } from "../dom.js";
import { sleep } from "../model/job.js";
import { shareLink } from "../model/saved.js";
import { renderScreenshot } from "../plot/screenshot.js";
import { CSV_HEADER, csvRows, isRounded } from "../text/csv.js";
import { counted } from "../text/units.js";
import { field, hint, openDialog } from "./dialog.js";
import { notify, reportingErrors } from "../notices.js";

/** The limit for all signals together: about as many rows as a spreadsheet can open. */
const CSV_POINTS = 1_000_000;

/**
 * @param {Scope} scope
 * @param {Stack} stack
 */
export function mountExports(scope, stack) {
  button("export-csv").onclick = reportingErrors(async () => {
    button("export-csv").disabled = true;
    await saveData(scope).finally(() => (button("export-csv").disabled = false));
  });
  button("export-png").onclick = reportingErrors(async () => {
    if (!stack.plots.length) throw new Error("Nothing is plotted.");
    const texts = ["showing", "axis-date", "axis-step", "zone"].map((id) => byId(id).textContent);
    const picture = renderScreenshot(scope, stack, texts.join("  ·  "));
    picture.toBlob((blob) => blob && download(fileName(scope, "png"), blob));
  });
  button("share").onclick = () => share(scope);
}

/**
 * @param {Scope} scope
 * @param {string} extension
 */
function fileName({ view, calendar }, extension) {
  return `streamhub_${calendar
    .iso(view.capture?.at ?? view.t0)
    .slice(0, 19)
    .replace(/[-:]/g, "")}Z.${extension}`;
}

/** @param {Scope} scope */
async function saveData(scope) {
  const { hub, traces, view, catalog, calendar } = scope;
  const { keys } = traces;
  if (!keys.length) throw new Error("Nothing is plotted.");
  const { t0, t1, capture } = view;
  const name = fileName(scope, "csv");
  const rows = [];
  let envelopes = 0;
  let rounded = 0;
  // Request one signal at a time, so that no single reply blocks the hub or the page.
  for (const key of keys) {
    const n = Math.floor(CSV_POINTS / keys.length);
    const { signals, missing } = await hub.withLongTimeout(
      traces.read("zoom", { signals: [key], t0, t1, n, capture: capture?.id }),
    );
    if (missing?.length) notify(`The file may be incomplete: ${missing.join("; ")}`, "warn");
    const type = catalog.signal(key)?.type;
    for (const chunk of csvRows(
      { key, unit: catalog.unit(key), type, trace: signals[key] },
      capture?.at ?? t0,
      calendar,
    )) {
      rows.push(new Blob([chunk]));
      await sleep(0);
    }
    envelopes += Number(!signals[key].exact);
    rounded += Number(signals[key].v.some((value) => isRounded(value, type)));
  }
  // The byte-order mark makes Excel read µ and ° as UTF-8.
  download(name, new Blob(["\ufeff", CSV_HEADER, ...rows], { type: "text/csv" }));
  if (envelopes)
    notify(
      `The file has ${counted(envelopes, "signal")} as a min/max envelope. Zoom in, or record, for every sample.`,
      "warn",
    );
  if (rounded)
    notify(
      `The file has ${counted(rounded, "signal")} with 64-bit integers rounded. Record, and use streamhub export, for every digit.`,
      "warn",
    );
}

/** @param {Scope} scope */
function share(scope) {
  const { input, label } = field("Link", { value: shareLink(scope), readOnly: true });
  const run = async () => {
    input.select();
    if (!isSecureContext) throw new Error("The link is selected: copy it with Ctrl+C.");
    await navigator.clipboard.writeText(input.value);
    notify("The link is copied.");
  };
  const content = [
    label,
    hint("It opens these plots, and this moment if the view is paused. It carries no token."),
  ];
  openDialog({ title: "Share this view", content, action: { name: "Copy", run } });
  input.select();
}
