/** @import {Messages, Replies} from "./api.js" */
/** @import {Frame} from "./frames.js" */
import { Topic } from "../topic.js";
import { Clock } from "./clock.js";
import { parseFrame } from "./frames.js";
import { authorised } from "./token.js";

const PING_MS = 1000;
const TIMEOUT_MS = 5000;
const LONG_TIMEOUT_MS = 60_000;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 2000;

export class Offline extends Error {
  constructor() {
    super("The hub is not connected.");
  }
}

/** The hub refused a read because it has too many. The same read may succeed in a moment. */
export class Busy extends Error {}

/**
 * The WebSocket to the hub. It matches replies to commands, keeps the latest state messages, and reconnects.
 */
export class Connection {
  /** @type {"connecting" | "open" | "lost" | "locked"} "locked" means that the hub needs a valid token */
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
  #pending = new Map();
  #lastId = 0;
  #retry_ms = FIRST_RETRY_MS;
  // These two use Date.now(), because performance.now() stands still while a laptop sleeps.
  #lastMessage_ms = 0;
  #lastPing_ms = 0;
  #longReplies = 0;

  constructor() {
    this.on("pong", ({ now }) => this.clock.set(now));
    this.on("session", ({ now }) => {
      this.clock.set(now);
      this.#retry_ms = FIRST_RETRY_MS;
      this.#setStatus("open");
    });
    setInterval(() => this.#checkHeartbeat(), PING_MS);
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
   * Sends a command and resolves to its reply. Rejects with the hub's error message, or with `Offline`.
   * @template {string} K
   * @param {K} type
   * @param {object} fields
   * @returns {Promise<K extends keyof Replies ? Replies[K] : unknown>}
   */
  ask(type, fields = {}) {
    return new Promise((resolve, reject) => {
      if (this.#socket?.readyState !== WebSocket.OPEN) return reject(new Offline());
      const reqId = ++this.#lastId;
      this.#pending.set(reqId, { resolve, reject });
      this.#socket.send(JSON.stringify({ ...fields, type, reqId }));
    });
  }

  /**
   * Extends the connection's timeout until `reply` has settled. Nothing else arrives during a reply of many
   * megabytes, and that must not be mistaken for a dead connection.
   * @template T
   * @param {Promise<T>} reply
   */
  withLongTimeout(reply) {
    this.#longReplies++;
    return reply.finally(() => this.#longReplies--);
  }

  async connect() {
    // A refused WebSocket does not say why, so a plain request finds out whether a token is wanted.
    const options = { cache: /** @type {const} */ ("no-store"), signal: AbortSignal.timeout(TIMEOUT_MS) };
    const answer = await fetch(authorised("session"), options).catch(() => null);
    if (answer?.status === 401) return this.#setStatus("locked");
    if (!answer?.ok) return this.#retry();
    const url = authorised("ws");
    url.protocol = url.protocol.replace("http", "ws");
    this.#closeSocket();
    this.#socket = new WebSocket(url);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#retry();
    this.#lastMessage_ms = Date.now();
    if (this.status === "locked") this.#setStatus("connecting");
  }

  /** @param {string | ArrayBuffer} data */
  #receive(data) {
    if (this.#wasSuspended()) return this.#reconnectNow();
    this.#lastMessage_ms = Date.now();
    if (typeof data !== "string") return this.frames.emit(parseFrame(data));
    const message = JSON.parse(data);
    const request = this.#pending.get(message.reqId);
    this.#pending.delete(message.reqId);
    if (message.type === "error") return request?.reject(new (message.busy ? Busy : Error)(message.message));
    request?.resolve(message);
    const topic = this.#topics.get(message.type);
    if (!topic) return;
    Object.assign(this.latest, { [message.type]: message });
    topic.emit(message);
  }

  /**
   * Whether the page's script has not run for a while. A hidden page is exempt: its timers are throttled, but
   * it subscribes to nothing, so no backlog builds up.
   */
  #wasSuspended() {
    return (
      !document.hidden && Date.now() - Math.max(this.#lastMessage_ms, this.#lastPing_ms) > TIMEOUT_MS / 2
    );
  }

  /** Opens a new socket, to discard the stale messages that queued up while the page was suspended. */
  #reconnectNow() {
    this.#closeSocket();
    this.#setStatus("connecting");
    this.connect();
  }

  #checkHeartbeat() {
    if (!this.#socket) return;
    if (this.#wasSuspended()) return this.#reconnectNow();
    const limit_ms = this.#longReplies ? LONG_TIMEOUT_MS : TIMEOUT_MS;
    if (this.#lastPing_ms - this.#lastMessage_ms > limit_ms - PING_MS) return this.#retry();
    this.#lastPing_ms = Date.now();
    this.ask("ping").catch(() => {}); // The timeout above detects a dead connection.
  }

  #retry() {
    this.#closeSocket();
    this.#setStatus("lost");
    setTimeout(() => this.connect(), this.#retry_ms);
    this.#retry_ms = Math.min(2 * this.#retry_ms, MAX_RETRY_MS);
  }

  #closeSocket() {
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
    for (const { reject } of this.#pending.values()) reject(new Offline());
    this.#pending.clear();
  }

  /** @param {Connection["status"]} status */
  #setStatus(status) {
    this.status = status;
    this.statusChanged.emit();
  }
}
