/** Starting and stopping the recorder, its progress, and the runs on disk. */

/** @import {RecordedSource, RecorderState, Run} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, find, input, make, byId, rebuild, select, setText, span } from "../dom.js";
import { Job } from "../model/job.js";
import { count, counted, quantity } from "../text/units.js";
import { fileLink } from "./files.js";
import { notify, reportingErrors } from "../notices.js";
import { isTabShown, showTab, tabChanged } from "./workspace.js";

const LIST_DELAY_MS = 2000;
/** A float64 Unix time is rounded, so a run is shown with this margin to keep its first and last samples. */
const RUN_MARGIN_S = 1e-6;

/** @param {Scope} scope */
export function mountRecorder(scope) {
  const { hub } = scope;
  /** @type {RecorderState | undefined} */
  let state;
  const list = new Job(
    async () => isTabShown("recordings") && hub.isOpen && hub.ask("recList"),
    LIST_DELAY_MS,
  );
  hub.on("recStatus", (status) => {
    if (status.problem && status.problem !== state?.problem) notify(`Recorder: ${status.problem}`, "bad");
    state = status;
    showState(scope, state);
    list.request();
  });
  hub.on("recList", ({ runs }) => showRuns(scope, runs));
  tabChanged.listen(() => list.request());

  const toggle = reportingErrors(() => (state?.recording ? hub.ask("recStop") : start(scope)));
  // The second click of a double click would stop what the first started.
  button("record").onclick = ({ detail }) => detail < 2 && toggle();
  find("recorder", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    toggle();
  };
  button("recorder-state").onclick = () => showTab(scope, "recordings");
}

/** @param {Scope} scope */
function start({ hub, traces }) {
  const choice = select("record-signals").value;
  const signals = choice === "plotted" ? traces.keys : choice === "all" ? choice : undefined;
  return hub.ask("recStart", { signals, label: input("record-label").value.trim() });
}

/**
 * @param {Scope} scope
 * @param {RecorderState} state
 */
function showState({ catalog }, { enabled, recording, label, problem, changedBy, perSource }) {
  const bytes = quantity(
    perSource.reduce((sum, source) => sum + source.bytesWritten, 0),
    "B",
  );
  const dropped = perSource.reduce((sum, source) => sum + source.droppedRows, 0);
  byId("record").classList.toggle("on", recording);
  byId("record").title = recording
    ? "Stop the recording, for everyone"
    : "Record every sample to the hub's disk";
  setText(byId("record-text"), recording ? "Stop rec" : "Record");
  setText(byId("record-submit"), recording ? "Stop recording" : "Start recording");
  input("record-label").disabled = select("record-signals").disabled = recording;

  const who = changedBy && `${recording ? "started" : "last changed"} by ${changedBy}`;
  const activity = recording
    ? `Recording${label && ` “${label}”`}`
    : enabled
      ? "Not recording"
      : "Recorder off";
  const summary = [
    activity,
    recording && bytes,
    dropped && `${counted(dropped, "row")} dropped`,
    who,
    problem,
  ];
  setText(byId("recorder-state"), summary.filter(Boolean).join(" · "));
  byId("recorder-state").dataset.tone = recording || problem ? "bad" : "";

  const free = perSource.find(({ freeMB }) => freeMB !== null)?.freeMB;
  const facts = [who, free != null && `${quantity(free * 2 ** 20, "B")} free`].filter(Boolean).join(" · ");
  const head = make(
    "div",
    {},
    make("b", {}, activity),
    make("small", {}, facts),
    span("error", problem ?? ""),
  );
  rebuild(byId("recording"), [activity, facts, problem, perSource], () => [
    head,
    ...perSource.map((source) => sourceCard(catalog.label(source.id), source)),
  ]);
}

/**
 * @param {string} label
 * @param {RecordedSource} source
 */
function sourceCard(label, { file, bytesWritten, rowsWritten, droppedRows }) {
  const drops = span(droppedRows ? "error" : "", `${count(droppedRows)} dropped`);
  return make(
    "div",
    {},
    make("div", { className: "row" }, span("name", label), span("", quantity(bytesWritten, "B"))),
    make("small", {}, `${counted(rowsWritten, "row")} · `, drops),
    make("small", { title: file ?? "" }, file?.split(/[\\/]/).at(-1) ?? ""),
  );
}

/**
 * @param {Scope} scope
 * @param {Run[]} runs
 */
function showRuns({ calendar, hub, view }, runs) {
  const list = byId("runs");
  const opened = new Set([...list.querySelectorAll("details[open]")].map(({ id }) => id));
  const card = (/** @type {Run} */ { id, label, started, t0, t1, bytes, files }) => {
    const when = calendar.dateTime(started - hub.clock.origin);
    const figures = [label && when, quantity(bytes, "B"), counted(files.length, "file")]
      .filter(Boolean)
      .join(" · ");
    const summary = make("summary", {}, label || when, make("small", {}, figures));
    const details = make("details", { id: `run-${id}` }, summary);
    const links = () => files.map((file) => fileLink("recordings", file.name, quantity(file.bytes, "B")));
    details.ontoggle = () => details.children.length === 1 && details.append(...links());
    details.open = opened.has(details.id);
    if (t0 == null || t1 == null) return make("li", {}, details);
    const { origin } = hub.clock;
    const show = make("button", { className: "show-run", title: "Pause and go to this run's time" }, "Show");
    show.onclick = () => view.goTo(t0 - origin - RUN_MARGIN_S, t1 - origin + RUN_MARGIN_S);
    return make("li", {}, details, show);
  };
  rebuild(list, runs, () =>
    runs.length ? runs.map(card) : [make("li", { className: "hint" }, "No recordings yet.")],
  );
}
