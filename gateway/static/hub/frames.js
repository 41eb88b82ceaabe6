/**
 * Parses binary frames of version 1 (live push) and 2 (capture). A trace reads the frame's buffer in place,
 * without a copy.
 */

const names = new TextDecoder("utf-8", { ignoreBOM: true });
const CAPTURE_HEADER_BYTES = 25;

export class FrameTrace {
  /**
   * @param {string} key
   * @param {number} length
   * @param {DataView} data
   * @param {number} offset the byte offset of the first timestamp
   */
  constructor(key, length, data, offset) {
    this.key = key;
    this.length = length;
    this.data = data;
    this.offset = offset;
  }

  /** @param {number} index */
  unixTime(index) {
    return this.data.getFloat64(this.offset + 8 * index, true);
  }

  /** @param {number} index */
  value(index) {
    return this.data.getFloat64(this.offset + 8 * (this.length + index), true);
  }
}

/**
 * @typedef {{source: string | null, traces: FrameTrace[]}} Frame a capture has no source
 * @param {ArrayBuffer} buffer
 * @returns {Frame}
 */
export function parseFrame(buffer) {
  const data = new DataView(buffer);
  if (data.getUint8(0) === 2) return { source: null, traces: parseTraces(data, CAPTURE_HEADER_BYTES, "") };
  const idBytes = data.getUint8(1);
  const source = names.decode(new Uint8Array(buffer, 2, idBytes));
  return { source, traces: parseTraces(data, 2 + idBytes, `${source}:`) };
}

/**
 * @param {DataView} data
 * @param {number} start the byte offset of the trace count
 * @param {string} prefix put before a trace's name to form its key
 */
function parseTraces(data, start, prefix) {
  const traces = [];
  let offset = start + 4;
  for (let left = data.getUint32(start, true); left > 0; left--) {
    const nameBytes = data.getUint16(offset, true);
    const name = names.decode(new Uint8Array(data.buffer, offset + 2, nameBytes));
    const length = data.getUint32(offset + 2 + nameBytes, true);
    offset += 6 + nameBytes;
    traces.push(new FrameTrace(prefix + name, length, data, offset));
    offset += 16 * length;
  }
  return traces;
}
