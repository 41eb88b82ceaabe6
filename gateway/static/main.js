/** Builds the scope from its parts, and connects. */

import { Catalog } from "./hub/catalog.js";
import { Connection } from "./hub/connection.js";
import { adoptTokenFromAddress } from "./hub/token.js";
import { Detail } from "./model/detail.js";
import { Layout } from "./model/layout.js";
import { Live } from "./model/live.js";
import { keepLayout } from "./model/saved.js";
import { Shots } from "./model/shots.js";
import { suggestPlots } from "./model/suggest.js";
import { Traces } from "./model/traces.js";
import { Trigger } from "./model/trigger.js";
import { View } from "./model/view.js";
import { mountAccess } from "./panels/access.js";
import { mountCaptures } from "./panels/captures.js";
import { mountCursors } from "./panels/cursors.js";
import { mountExports } from "./panels/exports.js";
import { mountHistory } from "./panels/history.js";
import { mountMeasurements } from "./panels/measurements.js";
import { mountNavigation } from "./panels/navigation.js";
import { mountRecorder } from "./panels/recorder.js";
import { mountShortcuts } from "./panels/shortcuts.js";
import { mountShowing } from "./panels/showing.js";
import { mountSources } from "./panels/sources.js";
import { mountSpectrum } from "./panels/spectrum.js";
import { mountStatus } from "./panels/status.js";
import { mountTree } from "./panels/tree.js";
import { mountTriggerBar } from "./panels/trigger-bar.js";
import { mountWorkspace } from "./panels/workspace.js";
import { Stack } from "./plot/stack.js";
import { Calendar } from "./text/calendar.js";

/** @typedef {typeof scope} Scope the state that plots and panels share */

const hub = new Connection();
const catalog = new Catalog(hub);
const layout = new Layout();
const view = new View();
const traces = new Traces({ hub, catalog, layout, view });
const live = new Live({ hub, catalog, view, traces });
const detail = new Detail({ hub, catalog, view, traces, live });
const shots = new Shots({ hub, catalog, view, detail });
const trigger = new Trigger(hub);
const calendar = new Calendar(hub.clock, () => layout.options.utc);

export const scope = { hub, catalog, layout, view, traces, live, detail, shots, trigger, calendar };
export const stack = new Stack(scope);

for (const mount of [
  mountWorkspace,
  mountNavigation,
  mountShowing,
  mountTree,
  mountSources,
  mountTriggerBar,
  mountCaptures,
  mountRecorder,
  mountHistory,
  mountCursors,
  mountMeasurements,
  mountSpectrum,
  mountExports,
  mountStatus,
  mountAccess,
  mountShortcuts,
])
  mount(scope, stack);

let isFirstVisit = true;
hub.on("session", () => {
  if (!isFirstVisit) return;
  isFirstVisit = false;
  keepLayout(scope);
  suggestPlots(scope);
});

adoptTokenFromAddress();
hub.connect();
