/** @import {Messages, Replies} from "./api.js" */
/** @import {Frame} from "./frames.js" */
import { Topic } from "../topic.js";
import { Clock } from "./clock.js";
import { parseFrame } from "./frames.js";
import { authorised } from "./token.js";

const PING_MS = 1000;
const SILENCE_MS = 5000;
const PATIENT_SILENCE_MS = 60_000;
const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 2000;

export class Offline extends Error {
  constructor() {
    super("The hub is not connected.");
  }
}

/** The WebSocket to the hub: commands and their replies, the newest of each state, and reconnecting. */
export class Connection {
  /** @type {"connecting" | "open" | "lost" | "locked"} locked: it takes a token that we do not have */
  status = "connecting";
  statusChanged = new Topic();
  /** @type {Topic<Frame>} */
  frames = new Topic();
  /** @type {Partial<Messages>} */
  latest = {};
  clock = new Clock();

  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {Map<string, Topic<any>>} */
  #topics = new Map();
  /** @type {Map<number, {resolve: (reply: any) => void, reject: (error: Error) => void}>} */
  #waiting = new Map();
  #lastId = 0;
  #retry_ms = FIRST_RETRY_MS;
  // By Date, because performance.now() stands still while a laptop sleeps.
  #heard_ms = 0;
  #pinged_ms = 0;
  #longReplies = 0;

  constructor() {
    this.on("pong", ({ now }) => this.clock.set(now));
    this.on("session", ({ now }) => {
      this.clock.set(now);
      this.#retry_ms = FIRST_RETRY_MS;
      this.#setStatus("open");
    });
    setInterval(() => this.#checkPulse(), PING_MS);
  }

  get isOpen() {
    return this.status === "open";
  }

  get mayControl() {
    return this.isOpen && this.latest.session?.role === "control";
  }

  /**
   * @template {keyof Messages} K
   * @param {K} type
   * @param {(message: Messages[K]) => void} listener
   */
  on(type, listener) {
    const topic = this.#topics.get(type) ?? new Topic();
    this.#topics.set(type, topic);
    topic.listen(listener);
  }

  /**
   * Sends a command. Rejects with the hub's own words, or with `Offline`.
   * @template {string} K
   * @param {K} type
   * @param {object} fields
   * @returns {Promise<K extends keyof Replies ? Replies[K] : unknown>}
   */
  ask(type, fields = {}) {
    return new Promise((resolve, reject) => {
      if (this.#socket?.readyState !== WebSocket.OPEN) return reject(new Offline());
      const reqId = ++this.#lastId;
      this.#waiting.set(reqId, { resolve, reject });
      this.#socket.send(JSON.stringify({ ...fields, type, reqId }));
    });
  }

  /**
   * Nothing else arrives during a reply of many megabytes, which must not pass for a dead link.
   * @template T
   * @param {Promise<T>} reply
   */
  patiently(reply) {
    this.#longReplies++;
    return reply.finally(() => this.#longReplies--);
  }

  async connect() {
    // A refused WebSocket does not say why, so a plain request finds out whether a token is wanted.
    const options = { cache: /** @type {const} */ ("no-store"), signal: AbortSignal.timeout(SILENCE_MS) };
    const answer = await fetch(authorised("session"), options).catch(() => null);
    if (answer?.status === 401) return this.#setStatus("locked");
    if (!answer?.ok) return this.#retry();
    const url = authorised("ws");
    url.protocol = url.protocol.replace("http", "ws");
    this.#hangUp();
    this.#socket = new WebSocket(url);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#retry();
    this.#heard_ms = Date.now();
    if (this.status === "locked") this.#setStatus("connecting");
  }

  /** @param {string | ArrayBuffer} data */
  #receive(data) {
    if (this.#slept()) return this.#startAfresh();
    this.#heard_ms = Date.now();
    if (typeof data !== "string") return this.frames.emit(parseFrame(data));
    const message = JSON.parse(data);
    const asker = this.#waiting.get(message.reqId);
    this.#waiting.delete(message.reqId);
    if (message.type === "error") return asker?.reject(new Error(message.message));
    asker?.resolve(message);
    const topic = this.#topics.get(message.type);
    if (!topic) return;
    Object.assign(this.latest, { [message.type]: message });
    topic.emit(message);
  }

  /** Whether the page has not run for a while. A hidden one has slow timers, but subscribes to nothing. */
  #slept() {
    return !document.hidden && Date.now() - Math.max(this.#heard_ms, this.#pinged_ms) > SILENCE_MS / 2;
  }

  /** What queued up while the page slept is old: a new socket leaves it behind. */
  #startAfresh() {
    this.#hangUp();
    this.#setStatus("connecting");
    this.connect();
  }

  #checkPulse() {
    if (!this.#socket) return;
    if (this.#slept()) return this.#startAfresh();
    const limit_ms = this.#longReplies ? PATIENT_SILENCE_MS : SILENCE_MS;
    if (this.#pinged_ms - this.#heard_ms > limit_ms - PING_MS) return this.#retry();
    this.#pinged_ms = Date.now();
    this.ask("ping").catch(() => {}); // Silence is the failure that matters, and is seen above.
  }

  #retry() {
    this.#hangUp();
    this.#setStatus("lost");
    setTimeout(() => this.connect(), this.#retry_ms);
    this.#retry_ms = Math.min(2 * this.#retry_ms, LAST_RETRY_MS);
  }

  #hangUp() {
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
    for (const { reject } of this.#waiting.values()) reject(new Offline());
    this.#waiting.clear();
  }

  /** @param {Connection["status"]} status */
  #setStatus(status) {
    this.status = status;
    this.statusChanged.emit();
  }
}
