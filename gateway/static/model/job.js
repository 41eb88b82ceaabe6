import { reportUnlessOffline } from "../notices.js";

/** @param {number} ms */
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/**
 * Work that asks the hub for something. One run is under way at a time, and the requests made meanwhile
 * become one more run, so a fast wheel or a slow hub never builds a queue.
 */
export class Job {
  #work;
  #rest_ms;
  #isRunning = false;
  #isWanted = false;

  /**
   * @param {() => Promise<unknown>} work
   * @param {number} rest_ms the pause after each run
   */
  constructor(work, rest_ms = 0) {
    this.#work = work;
    this.#rest_ms = rest_ms;
  }

  request() {
    this.#isWanted = true;
    if (!this.#isRunning) this.#run();
  }

  async #run() {
    this.#isRunning = true;
    await null; // Changes that are made together are seen together.
    while (this.#isWanted) {
      this.#isWanted = false;
      await this.#work().catch(reportUnlessOffline);
      if (this.#rest_ms) await pause(this.#rest_ms);
    }
    this.#isRunning = false;
  }
}
