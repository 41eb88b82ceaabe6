/** Starting and stopping the recorder, its progress, and the runs on disk. */

/** @import {ActiveRun, RecordedSource, RecorderState, Run} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, find, input, make, byId, rebuild, select, setText, span } from "../dom.js";
import { Job } from "../model/job.js";
import { count, counted, quantity } from "../text/units.js";
import { fileLink } from "./files.js";
import { notify, reportingErrors } from "../notices.js";
import { isTabShown, showTab, tabChanged } from "./workspace.js";

const LIST_DELAY_MS = 2000;
const RUNS_PER_PAGE = 100;
/** A float64 Unix time is rounded, so a run is shown with this margin to keep its first and last samples. */
const RUN_MARGIN_S = 1e-6;

/** @param {Scope} scope */
export function mountRecorder(scope) {
  const { hub } = scope;
  /** @type {RecorderState | undefined} */
  let state;
  /** The last id of each page that is newer than the one shown. @type {string[]} */
  const pageEnds = [];
  const askPage = () => hub.ask("recList", { limit: RUNS_PER_PAGE, before: pageEnds.at(-1) });
  const list = new Job(
    async () => isTabShown("recordings") && hub.isOpen && askPage(),
    LIST_DELAY_MS,
  );
  hub.on("recStatus", (status) => {
    // The reply to a stop tells of the run that ended. While others go on, the panel shows one of those.
    if (!status.recording && status.runs.length) status = { ...status, ...status.runs.at(-1), recording: true };
    if (status.problem && status.problem !== state?.problem) notify(`Recorder: ${status.problem}`, "bad");
    state = status;
    showState(scope, state);
    list.request();
  });
  hub.on("recList", ({ runs, more }) => {
    const turn = (/** @type {string} */ text, /** @type {() => unknown} */ move) => {
      const control = make("button", {}, text);
      control.onclick = reportingErrors(async () => {
        control.disabled = true;
        move();
        await askPage();
        byId("runs").scrollIntoView();
      });
      return control;
    };
    showRuns(scope, runs, [
      ...(pageEnds.length ? [turn("Newer", () => pageEnds.pop())] : []),
      ...(more ? [turn("Older", () => pageEnds.push(runs[runs.length - 1].id))] : []),
    ]);
  });
  tabChanged.listen(() => list.request());

  const toggle = reportingErrors(() => (state?.recording ? hub.ask("recStop", { id: state.run }) : start(scope)));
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
function showState({ catalog }, { enabled, recording, run, label, problem, changedBy, perSource, runs }) {
  const others = runs.filter((other) => other.run !== run);
  const bytes = quantity(total(perSource, "bytesWritten"), "B");
  const dropped = total(perSource, "droppedRows");
  byId("record").classList.toggle("on", recording);
  byId("record").title = recording
    ? `Stop the recording${label && ` “${label}”`}${changedBy && ` of ${changedBy}`}, for everyone`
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
    others.length && counted(others.length, "other run"),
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
  rebuild(byId("recording"), [activity, facts, problem, perSource, others], () => [
    head,
    ...perSource.map((source) => sourceCard(catalog.label(source.id), source)),
    ...others.map(otherRunCard),
  ]);
}

/** @param {ActiveRun} run */
function otherRunCard({ label, changedBy, problem, perSource }) {
  const dropped = total(perSource, "droppedRows");
  const title = span("name", `Also recording${label && ` “${label}”`}`);
  return make(
    "div",
    {},
    make("div", { className: "row" }, title, span("", quantity(total(perSource, "bytesWritten"), "B"))),
    make("small", {}, `started by ${changedBy}`),
    span("error", [dropped && `${counted(dropped, "row")} dropped`, problem].filter(Boolean).join(" · ")),
  );
}

/**
 * @param {RecordedSource[]} sources
 * @param {"bytesWritten" | "droppedRows"} field
 */
function total(sources, field) {
  return sources.reduce((sum, source) => sum + source[field], 0);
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
 * @param {HTMLElement[]} pageButtons
 */
function showRuns({ calendar, hub, view }, runs, pageButtons) {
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
  rebuild(list, [runs, pageButtons.length], () => [
    ...(runs.length ? runs.map(card) : [make("li", { className: "hint" }, "No recordings yet.")]),
    ...(pageButtons.length ? [make("li", { className: "row hint" }, ...pageButtons)] : []),
  ]);
}
