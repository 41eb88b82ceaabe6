/** Builds the scope from its parts, and connects. */

import { Catalog } from "./hub/catalog.js";
import { Connection } from "./hub/connection.js";
import { adoptTokenFromAddress } from "./hub/token.js";
import { RangeFetcher } from "./model/range-fetcher.js";
import { Layout } from "./model/layout.js";
import { Live } from "./model/live.js";
import { restoreAndSaveLayout } from "./model/saved.js";
import { CaptureSelector } from "./model/capture-selector.js";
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
import { mountViewStatus } from "./panels/view-status.js";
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
const fetcher = new RangeFetcher({ hub, catalog, view, traces, live });
const captures = new CaptureSelector({ hub, catalog, view, fetcher });
const trigger = new Trigger(hub);
const calendar = new Calendar(hub.clock, () => layout.options.utc);

// A saved layout or a link may name an array that is channels now.
for (const { changed } of [catalog, layout]) changed.listen(() => layout.splitChannels((key) => catalog.expand(key)));

export const scope = { hub, catalog, layout, view, traces, live, fetcher, captures, trigger, calendar };
export const stack = new Stack(scope);

for (const mount of [
  mountWorkspace,
  mountNavigation,
  mountViewStatus,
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

let isFirstSession = true;
hub.on("session", () => {
  if (!isFirstSession) return;
  isFirstSession = false;
  restoreAndSaveLayout(scope);
  suggestPlots(scope);
});

adoptTokenFromAddress();
hub.connect();
