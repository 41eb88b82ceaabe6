/** @import {TriggerSettings, TriggerState} from "../hub/api.js" */
/** @import {Connection} from "../hub/connection.js" */
import { report } from "../notices.js";
import { Topic } from "../topic.js";

/** The hub's trigger state, overlaid with this user's edits (the draft) until the hub has answered them. */
export class Trigger {
  /** @type {TriggerState | undefined} */
  settings;
  changed = new Topic();
  #hub;
  /** @type {Partial<TriggerSettings>} */
  #draft = {};

  /** @param {Connection} hub */
  constructor(hub) {
    this.#hub = hub;
    hub.on("triggerState", () => this.preview({}));
  }

  /** @param {Partial<TriggerSettings>} fields */
  preview(fields) {
    const state = this.#hub.latest.triggerState;
    this.#draft = { ...this.#draft, ...fields };
    this.settings = state && { ...state, ...this.#draft };
    this.changed.emit();
  }

  /**
   * Sends the draft. Resolves to whether the hub accepted it.
   * @param {Partial<TriggerSettings>} fields
   */
  async commit(fields = {}) {
    this.preview(fields);
    const sent = Object.entries(this.#draft);
    try {
      if (sent.length) await this.#hub.ask("setTrigger", this.#draft);
      return true;
    } catch (error) {
      report(error);
      return false;
    } finally {
      const later = Object.entries(this.#draft).filter(
        ([name, value]) => !sent.some(([n, v]) => n === name && v === value),
      );
      this.#draft = Object.fromEntries(later);
      this.preview({});
    }
  }
}
