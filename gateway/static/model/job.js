import { Busy } from "../hub/connection.js";
import { notify, reportUnlessOffline } from "../notices.js";

const BUSY_RETRY_MS = 1000;

/** @param {number} ms */
export const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

/**
 * A task that makes requests to the hub. Only one run is in progress at a time, and all calls of `request`
 * during it are merged into one further run, so fast scrolling or a slow hub never builds a queue.
 * A run that the hub was too busy for is repeated.
 */
export class Job {
  #work;
  #delay_ms;
  #isRunning = false;
  #isWanted = false;

  /**
   * @param {() => Promise<unknown>} work
   * @param {number} delay_ms the pause after each run
   */
  constructor(work, delay_ms = 0) {
    this.#work = work;
    this.#delay_ms = delay_ms;
  }

  request() {
    this.#isWanted = true;
    if (!this.#isRunning) this.#run();
  }

  async #run() {
    this.#isRunning = true;
    await null; // Wait one microtask, so that changes made together cause a single run.
    while (this.#isWanted) {
      this.#isWanted = false;
      try {
        await this.#work();
      } catch (error) {
        if (error instanceof Busy) {
          notify("The hub is busy with other reads. Trying again…", "warn");
          this.#isWanted = true;
          await sleep(BUSY_RETRY_MS);
        } else reportUnlessOffline(error);
      }
      if (this.#delay_ms) await sleep(this.#delay_ms);
    }
    this.#isRunning = false;
  }
}
