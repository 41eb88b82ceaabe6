/** The WebSocket API's messages, as far as the scope reads them. Times are Unix seconds unless noted. */

/** @import {KindSettings} from "../model/trigger-kinds.js" */

/**
 * @typedef {{name: string, type: string, elements: number, unit: string, samplingRate: number,
 *   kind?: "channels" | "waveform"}} Signal
 * @typedef {{id: string, label: string, addr: string | null, port: number | null, protocol: string,
 *   state: string, problem: string | null, signals: Signal[]}} Source
 * @typedef {{avg: number | null, std: number | null, min: number | null, max: number | null}} Spread
 * @typedef {{min: number | null, max: number | null, counts: number[]}} Histogram
 * @typedef {{packets: number, lostPackets: number | null, badPackets: number, kernelDrops: number | null,
 *   missingCycles?: number | null, rateHz: number | null, bytesPerSec: number | null, driftSec: number | null,
 *   idleSec: number | null, cycleMs: Spread | null, fragments: Spread | null, bytes: Spread | null, cycleHist: Histogram | null}} Stats
 */

/**
 * @typedef {{t: number[], v: (number | null)[], exact: boolean, gaps: [number, number][]}} Trace
 *   Its times are seconds after the request's `origin`.
 * @typedef {"min" | "max" | "peakToPeak" | "mean" | "rms" | "frequency" | "riseTime"} Measure
 * @typedef {Record<Measure, number | null> & {count: number | null, exact: boolean,
 *   problems: Partial<Record<Measure | "count", string>>}} Measurement `problems` has the reason for each null
 * @typedef {{f: number[], amplitude: (number | null)[], exact: boolean, problem?: string | null,
 *   resolution: number | null, bands: [number, number][]}} Spectrum
 *   Each band is its lowest frequency and its resolution, in Hz.
 */

/**
 * @typedef {KindSettings & {signal: string | null, kind: string, edge: string, mode: string, threshold: number,
 *   windowSec: number, prePercent: number, hysteresis: number, holdoffSec: number}} TriggerSettings
 * @typedef {{trigTime: number, trigTimeNs?: string, preSec: number, postSec: number, inGap?: boolean}} Firing
 * @typedef {TriggerSettings & Partial<Firing> & {state: string, stopped: boolean, edges: number,
 *   bufferFill?: number | null, bufferNeedSec?: number | null, exact: boolean | null,
 *   forced?: boolean, waiting?: boolean, notes?: string[], problem: string | null, changedBy: string}} TriggerState
 * @typedef {Firing & {id: number, exact: boolean, missing?: string[], shortHead?: string[], stalled?: string[]}} Capture
 * @typedef {Capture & {label: string, bytes: number, files: string[]}} StoredCapture
 */

/**
 * @typedef {{id: string, file: string | null, bytesWritten: number, rowsWritten: number, droppedRows: number,
 *   freeMB: number | null}} RecordedSource
 * @typedef {{run: string | null, label: string, problem: string | null, changedBy: string,
 *   perSource: RecordedSource[]}} ActiveRun
 * @typedef {ActiveRun & {enabled: boolean, recording: boolean, runs: ActiveRun[]}} RecorderState
 * @typedef {{id: string, label: string, started: number, t0?: number | null, t1?: number | null,
 *   bytes: number, files: {name: string, source: string, bytes: number}[]}} Run
 *   `t0` and `t1` are the times of its first and last samples, if they are known.
 * @typedef {{unit: string, t0: number}} RecordedSignal `t0` is the time of its first recorded sample
 * @typedef {{enabled: boolean, paused: boolean, maxMPtsPerSignal: number,
 *   signals: Record<string, {t0: number | null, t1: number | null, count: number, bucket: number}>}} HistoryInfo
 */

/**
 * What the hub sends, by `type`.
 * @typedef {object} Messages
 * @property {{role: "control" | "view", name: string, now: number}} session
 * @property {{down: string[]}} health
 * @property {{now: number}} pong
 * @property {{sources: Source[]}} sources
 * @property {{sources: Record<string, Stats>}} stats
 * @property {{frames: number}} dropped
 * @property {TriggerState} triggerState
 * @property {Capture} capture
 * @property {{captures: StoredCapture[], skipped: number, total: number, problem: string | null}} captureList
 * @property {HistoryInfo} historyInfo
 * @property {RecorderState} recStatus
 * @property {{runs: Run[], more: boolean}} recList
 * @property {{signals: Record<string, RecordedSignal>}} recorded
 */

/**
 * The replies that go only to the client that sent the command, by command.
 * @typedef {object} Replies
 * @property {{signals: Record<string, Trace>, missing?: string[]}} zoom
 * @property {{signals: Record<string, Measurement>}} measure
 * @property {{signals: Record<string, Spectrum>}} spectrum
 * @property {HistoryInfo} historyInfo
 * @property {Messages["captureList"]} captureList
 * @property {{file: string}} saveSources
 */

export {};
