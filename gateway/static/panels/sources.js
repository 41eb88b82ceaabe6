/** Dialogs to add, save and remove sources, and to show a source's statistics. */

/** @import {Histogram, Source, Spread, Stats} from "../hub/api.js" */
/** @import {Scope} from "../main.js" */
import { button, make, span } from "../dom.js";
import { UNKNOWN, count, counted, quantity } from "../text/units.js";
import { facts, field, fieldRow, hint, openDialog } from "./dialog.js";
import { notify, reportingErrors } from "../notices.js";

/** @type {Record<string, string>} */
export const STATE_TONES = { connected: "good", connecting: "warn", disconnected: "bad" };

/**
 * A short summary of a source's losses, empty if it has none. The counters overlap, so they are never added.
 * @param {Stats} stats
 */
export function lossesOf({ lostPackets, kernelDrops, badPackets, missingCycles }) {
  if (lostPackets) return `${count(lostPackets)} lost`;
  if (kernelDrops) return `${count(kernelDrops)} dropped`;
  if (badPackets) return `${count(badPackets)} bad`;
  return missingCycles ? `${count(missingCycles)} missing` : "";
}

/** @param {Scope} scope */
export function mountSources(scope) {
  button("add-source").onclick = button("nothing-add").onclick = () => askForSource(scope);
  button("save-sources").onclick = reportingErrors(async () => {
    const { file } = await scope.hub.ask("saveSources");
    notify(`The sources are saved in ${file}.`);
  });
}

/** @param {Scope} scope */
function askForSource({ hub }) {
  const ports = { type: "number", min: "1", max: "65535" };
  const addr = field("Address", { required: true, placeholder: "host name or IP address" });
  const port = field("Port", { ...ports, required: true });
  const label = field("Label (optional)", { maxLength: 200 });
  const group = field("Multicast group (optional)");
  const dataPort = field("Multicast data port", ports);
  const run = () =>
    hub.ask("addSource", {
      addr: addr.input.value.trim(),
      port: port.input.valueAsNumber,
      label: label.input.value,
      multicastGroup: group.input.value.trim() || undefined,
      dataPort: dataPort.input.valueAsNumber || undefined,
    });
  const content = [
    hint("Where a UDPStreamer listens."),
    fieldRow(addr, port),
    label.label,
    fieldRow(group, dataPort),
  ];
  openDialog({ title: "Add a source", content, action: { name: "Add", run } });
}

/**
 * @param {Scope} scope
 * @param {string} id
 */
export function showSource(scope, id) {
  const { hub, catalog } = scope;
  const problem = make("p", { className: "warning" });
  const columns = make("div", { className: "columns" });
  const remove = make(
    "button",
    { type: "button", className: "danger", disabled: !hub.mayControl },
    "Remove source",
  );
  const dialog = openDialog({ title: catalog.label(id), content: [problem, columns], aside: remove });
  remove.onclick = () => {
    dialog.close();
    confirmRemoval(scope, id);
  };
  const update = () => {
    const [source, stats] = [catalog.sources.get(id), catalog.stats(id)];
    if (!source) return dialog.close();
    problem.textContent = source.problem ?? "";
    columns.replaceChildren(facts(statistics(source, stats)), cycleTimes(stats));
  };
  const timer = setInterval(update, 500);
  dialog.addEventListener("close", () => clearInterval(timer));
  update();
}

/**
 * @param {Scope} scope
 * @param {string} id
 */
function confirmRemoval({ hub, catalog }, id) {
  const content = [hint("The hub stops receiving and recording it, for everyone.")];
  const run = () => hub.ask("removeSource", { id });
  openDialog({ title: `Remove ${catalog.label(id)}?`, content, action: { name: "Remove", run } });
}

/**
 * @param {Source} source
 * @param {Stats | undefined} stats
 */
function statistics({ id, state, protocol, addr, port, signals }, stats) {
  return [
    ["Id", id],
    ["State", state],
    ["Protocol", protocol],
    ["Address", addr ? `${addr}:${port}` : UNKNOWN],
    ["Signals", count(signals.length)],
    ["Packet rate", quantity(stats?.rateHz, "Hz", 4)],
    ["Data rate", quantity(stats?.bytesPerSec, "B/s")],
    ["Packet size", quantity(stats?.bytes?.avg, "B")],
    ["Fragments", quantity(stats?.fragments?.avg, "")],
    ["Packets", count(stats?.packets)],
    ["Lost", count(stats?.lostPackets)],
    ["Unreadable", count(stats?.badPackets)],
    ["Dropped by the kernel", count(stats?.kernelDrops)],
    ...(stats?.missingCycles === undefined ? [] : [["Cycles not sent or lost", count(stats.missingCycles)]]),
    ["Clock drift", quantity(stats?.driftSec, "s")],
  ];
}

/** @param {number | null | undefined} ms */
const milliseconds = (ms) => (ms == null ? UNKNOWN : quantity(ms / 1000, "s", 4));

/** @param {Stats | undefined} stats */
function cycleTimes(stats) {
  const { counts = [], min, max } = stats?.cycleHist ?? /** @type {Partial<Histogram>} */ ({});
  const { avg, std } = stats?.cycleMs ?? /** @type {Partial<Spread>} */ ({});
  const bars = counts.map((cycles) => {
    const bar = make("div", { title: counted(cycles, "cycle") });
    // A single late cycle matters most, so its bar must stay visible beside one of hundreds.
    bar.style.height = cycles ? `max(2px, ${(100 * cycles) / Math.max(...counts)}%)` : "0";
    return bar;
  });
  return make(
    "div",
    {},
    make("h3", {}, "Cycle time"),
    make("div", { className: "histogram", role: "img", ariaLabel: "Histogram of the cycle time" }, ...bars),
    make("div", { className: "row hint" }, span("", milliseconds(min)), span("", milliseconds(max))),
    facts([
      ["Mean", milliseconds(avg)],
      ["Standard deviation", milliseconds(std)],
    ]),
  );
}
