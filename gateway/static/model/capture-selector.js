/** @import {Capture, Firing, TriggerState} from "../hub/api.js" */
/** @import {Catalog} from "../hub/catalog.js" */
/** @import {Connection} from "../hub/connection.js" */
/** @import {FrameTrace} from "../hub/frames.js" */
/** @import {RangeFetcher} from "./range-fetcher.js" */
/** @import {ShownCapture, View} from "./view.js" */
import { Busy } from "../hub/connection.js";
import { Job } from "./job.js";

/**
 * A capture is shown while it fills only if that takes at least this long. A shorter fill is too quick to
 * follow, and keeping the previous capture gives a steadier picture.
 */
const MIN_SHOWN_FILL_S = 0.4;

/** Decides which capture is on the screen: the newest, the one that is filling, or one that the user chose. */
export class CaptureSelector {
  #hub;
  #catalog;
  #view;
  /** @type {FrameTrace[]} The traces of a capture, which arrive before its `capture` message. */
  #frames = [];

  /** @param {{hub: Connection, catalog: Catalog, view: View, fetcher: RangeFetcher}} parts */
  constructor({ hub, catalog, view, fetcher }) {
    this.#hub = hub;
    this.#catalog = catalog;
    this.#view = view;
    hub.frames.listen(({ source, traces }) => source === null && this.#frames.push(...traces));
    hub.on("capture", (capture) => {
      if (view.mode === "trigger" && !document.hidden) fetcher.present(this.#toShown(capture), this.#frames);
      this.#frames = [];
    });
    hub.on("triggerState", (state) => this.#stateChanged(state));
    const catchUp = () => hub.isOpen && !document.hidden && view.mode === "trigger" && this.follow();
    document.addEventListener("visibilitychange", catchUp);
    hub.statusChanged.listen(() => {
      this.#frames = [];
      catchUp();
    });
  }

  #newest = new Job(async () => {
    if (this.#view.mode !== "trigger") return;
    // The hub also refuses when nothing has been captured yet, which the screen then says.
    await this.#hub.ask("getCapture").catch((error) => {
      if (error instanceof Busy) throw error;
    });
  });

  /** Shows the newest capture, and each one after it. */
  follow() {
    this.#view.follow("trigger");
    this.#newest.request();
  }

  /** Shows live data until the next capture comes. */
  awaitNext() {
    this.#view.capture = null;
    this.#view.follow("trigger");
  }

  /** @param {Capture} capture */
  hold(capture) {
    const shown = this.#toShown(capture);
    this.#view.mode = "held";
    this.#view.show(shown);
  }

  /**
   * @param {number} id
   * @param {[number, number]} range
   */
  async holdById(id, range) {
    const { captures } = await this.#hub.ask("captureList", { before: id + 1, limit: 1 });
    const capture = captures.find((listed) => listed.id === id);
    if (!capture)
      throw new Error("That capture has been deleted. The plots show what the hub still has for its time.");
    this.hold(capture);
    this.#view.setRange(...range);
  }

  /** @param {TriggerState} state */
  #stateChanged({ state, windowSec, trigTime, trigTimeNs, preSec = 0, postSec = 0 }) {
    const view = this.#view;
    const isResized = windowSec > 0 && windowSec !== view.triggerSpan_s;
    if (isResized) view.triggerSpan_s = windowSec;
    if (view.mode !== "trigger" || !this.#hub.isOpen) return;
    if (
      state === "collecting" &&
      trigTime &&
      postSec >= MIN_SHOWN_FILL_S &&
      (!view.capture || view.showsWholeCapture)
    ) {
      view.show(this.#toFilling({ trigTime, trigTimeNs, preSec, postSec }));
    } else if (state === "idle" && view.capture?.id === null) this.awaitNext();
    else if (isResized) view.follow("trigger");
  }

  /**
   * @param {Firing} firing
   * @returns {ShownCapture}
   */
  #toFilling(firing) {
    const at = this.#hub.clock.triggerTime(firing);
    return { id: null, at, pre_s: firing.preSec, post_s: firing.postSec, isEnvelope: false, notes: [] };
  }

  /**
   * @param {Capture} capture
   * @returns {ShownCapture}
   */
  #toShown(capture) {
    const { id, exact, inGap, shortHead = [], stalled = [], missing = [] } = capture;
    const named = (/** @type {string[]} */ ids) =>
      ids.map((source) => this.#catalog.label(source)).join(", ");
    const notes = [
      exact ? "" : "only a min/max envelope was kept",
      inGap ? "the event was in a gap" : "",
      shortHead.length ? `starts late: ${named(shortHead)}` : "",
      stalled.length ? `ends early: ${named(stalled)}` : "",
      ...missing,
    ];
    return { ...this.#toFilling(capture), id, isEnvelope: !exact, notes: notes.filter(Boolean) };
  }
}
