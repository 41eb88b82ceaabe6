/** Moving in time: live, pause, span, fit, and going to a date. */

/** @import {Scope} from "../main.js" */
import { button, make, byId, rebuild, select, setPressed } from "../dom.js";
import { MAX_SPAN_S } from "../model/view.js";
import { duration, parseQuantity } from "../text/units.js";
import { field, hint, openDialog } from "./dialog.js";
import { reportingErrors } from "../notices.js";

const SHORT_SPANS_S = [1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1].flatMap((decade) => [
  decade,
  2 * decade,
  5 * decade,
]);
const SPANS_S = [
  ...SHORT_SPANS_S,
  10,
  30,
  60,
  120,
  300,
  600,
  1800,
  3600,
  10800,
  21600,
  43200,
  86400,
  259200,
  604800,
];

/** @param {Scope} scope */
export function mountNavigation(scope) {
  const { view, captures } = scope;
  const spans = select("span");
  const span_s = () => (view.isRolling ? view.rollSpan_s : view.span_s);
  const zoomTo = (/** @type {number | undefined} */ wanted_s) => wanted_s && view.zoom(wanted_s / span_s());
  const resume = () => (view.mode === "held" ? captures.follow() : view.follow("live"));

  button("show-live").onclick = () => view.follow("live");
  button("show-paused").onclick = () =>
    view.mode === "live" || view.mode === "trigger" ? view.pause() : resume();
  button("show-trigger").onclick = () => captures.follow();
  button("zoom-in").onclick = () => zoomTo(SPANS_S.findLast((step) => step < 0.99 * span_s()));
  button("zoom-out").onclick = () => zoomTo(SPANS_S.find((step) => step > 1.01 * span_s()));
  spans.onchange = () => zoomTo(Number(spans.value));
  button("fit").onclick = reportingErrors(() => fit(scope));
  button("go-to").onclick = () => askForTime(scope);

  const update = () => {
    setPressed(byId("show-live"), view.mode === "live");
    setPressed(byId("show-paused"), view.mode === "paused" || view.mode === "held");
    setPressed(byId("show-trigger"), view.mode === "trigger");
    const shown = duration(span_s());
    const listed = SPANS_S.some((step) => duration(step) === shown) ? SPANS_S : [...SPANS_S, span_s()];
    rebuild(spans, shown, () =>
      listed
        .toSorted((a, b) => a - b)
        .map((step) =>
          make("option", { value: String(step), selected: duration(step) === shown }, duration(step)),
        ),
    );
  };
  view.changed.listen(update);
  update();
}

/**
 * Shows the whole capture, or else all that the hub has of the plotted signals in the longest possible span.
 * That span ends now. If it is empty and there are older recordings, it starts with the first of those.
 * @param {Scope} scope
 */
async function fit(scope) {
  const { view, layout, traces, live, catalog } = scope;
  layout.autoscale();
  const { capture } = view;
  if (capture) return view.setRange(capture.at - capture.pre_s, capture.at + capture.post_s);
  const recent = live.now() - MAX_SPAN_S;
  const recorded = catalog.firstRecorded(traces.keys);
  let range = await findData(scope, recent, recent + MAX_SPAN_S);
  if (!range && recorded < recent) range = await findData(scope, recorded, recorded + MAX_SPAN_S);
  if (!range) throw new Error("The hub has no data of these signals yet.");
  view.goTo(...range);
}

/**
 * Narrows a time range to the part in which the plotted signals have data. Resolves to null if there is none.
 * @param {Scope} scope
 * @param {number} t0
 * @param {number} t1
 * @returns {Promise<[number, number] | null>}
 */
async function findData({ traces }, t0, t1) {
  // A bucket's extremes may lie anywhere in it, so zoom in repeatedly to find where the data begin and end.
  for (let pass = 0; pass < 4; pass++) {
    const n = 1000;
    const { signals } = await traces.read("zoom", { t0, t1, n });
    const times = Object.values(signals).flatMap(({ t }) => (t.length ? [t[0], t[t.length - 1]] : []));
    if (!times.length) return null;
    const bucket_s = (4 * (t1 - t0)) / n;
    [t0, t1] = [Math.max(Math.min(...times) - bucket_s, t0), Math.min(Math.max(...times) + bucket_s, t1)];
    if (t1 - t0 > 100 * bucket_s) break;
  }
  return [t0, t1];
}

/** @param {Scope} scope */
function askForTime({ view, calendar }) {
  const middle = (view.t0 + view.t1) / 2;
  const { date, time } = calendar.parts(middle);
  const limits = { min: "1990-01-01T00:00", max: "2099-12-31T23:59" };
  const when = field("Date and time", {
    type: "datetime-local",
    step: "0.001",
    required: true,
    ...limits,
    value: `${date}T${time}`,
  });
  const around = field("Span", { value: duration(view.span_s), required: true });
  const run = () => {
    const span_s = parseQuantity(around.input.value, "s");
    if (!(span_s > 0 && span_s <= MAX_SPAN_S))
      throw new Error("Give a span such as 20 ms, 10 s or 2 h, up to 31 d.");
    const t = calendar.parse(when.input.value);
    view.goTo(t - span_s / 2, t + span_s / 2);
  };
  const content = [when.label, around.label, hint(`In ${calendar.zone(middle)}, on the hub's clock.`)];
  openDialog({ title: "Go to", content, action: { name: "Go", run } });
}
