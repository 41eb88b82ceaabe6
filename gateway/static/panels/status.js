/** The connection's state, the alarm banner, and the totals in the status bar. */

/** @import {Scope} from "../main.js" */
import { byId, setText } from "../dom.js";
import { counted, quantity } from "../text/units.js";
import { notify } from "../notices.js";
import { lossesOf } from "./sources.js";

const LINK_STATES = {
  connecting: ["Connecting…", "warn"],
  open: ["Connected", "good"],
  lost: ["Reconnecting…", "bad"],
  locked: ["Token needed", "bad"],
};

/** @param {Scope} scope */
export function mountStatus(scope) {
  const { hub, catalog } = scope;
  const update = () => {
    showLink(scope);
    showTotals(scope);
  };
  hub.statusChanged.listen(update);
  catalog.changed.listen(update);
  hub.on("health", update);
  hub.on("stats", update);
  hub.on("dropped", () =>
    notify("This page fell behind and missed live frames. It has fetched the missed data again.", "warn"),
  );
}

/** @param {Scope} scope */
function showLink({ hub }) {
  const [text, tone] = LINK_STATES[hub.status];
  setText(byId("link-text"), text);
  byId("link-state").dataset.tone = tone;
  document.body.classList.toggle("offline", !hub.isOpen);
  document.title = hub.status === "lost" ? "Offline · StreamHub" : "StreamHub";

  const down = hub.isOpen ? (hub.latest.health?.down ?? []) : [];
  const lost =
    hub.status === "lost" ? "The connection to the hub is lost. Nothing here is live. Reconnecting…" : "";
  const alarm = byId("alarm");
  setText(alarm, down.length ? `Part of the hub is down: ${down.join(", ")}.` : lost);
  alarm.dataset.tone = lost ? "bad" : "warn";
  alarm.hidden = !alarm.textContent;
}

/** @param {Scope} scope */
function showTotals({ hub, catalog }) {
  const sources = [...catalog.sources.values()];
  const connected = sources.filter(({ state }) => state === "connected").length;
  const stats = sources.flatMap(({ id }) => catalog.stats(id) ?? []);
  const rate = quantity(
    stats.reduce((sum, { bytesPerSec }) => sum + (bytesPerSec ?? 0), 0),
    "B/s",
  );
  const lossy = stats.filter(lossesOf).length;
  setText(
    byId("source-totals"),
    hub.isOpen ? `${connected} of ${counted(sources.length, "source")} · ${rate}` : "",
  );
  setText(byId("loss-totals"), lossy ? `Losses on ${counted(lossy, "source")}` : "");
}
