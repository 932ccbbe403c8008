// Decodes the timeline's bars, and gives a position to those that have no timestamps.

import { data } from "./data.js";

/** @import {Command, EncodedBar, MergedCommands, Card} from "./data.js" */

/**
 * @typedef {object} Bar
 * @property {number} start
 * @property {number} end
 * @property {boolean} isTimed
 * @property {number} severity An index into `SEVERITIES`.
 * @property {number[] | null} launches The launch number, or the lowest and the highest.
 * @property {Track} track
 * @property {Command} [command]
 * @property {MergedCommands} [merged]
 * @property {Card} [hang] The finding of the wait that the bar stands for.
 *
 * @typedef {{process: string, processLabel: string, label: string, bars: Bar[]}} Track
 */

export const SEVERITIES = ["complete", "warning", "unfinished", "error"];

/**
 * @param {EncodedBar} encoded
 * @param {Track} track
 * @returns {Bar}
 */
function decodeBar([times, launches, severity, content], track) {
  const [start, duration] = times ?? [0, 0];
  const bar = { start, end: start + duration, isTimed: times !== null, severity, launches, track };
  return content.length === 2 ? { ...bar, merged: content } : { ...bar, command: content };
}

/**
 * Divides the time from `start` to `end` equally among `bars`.
 * @param {Bar[]} bars
 * @param {number} start
 * @param {number} end
 */
function spreadBars(bars, start, end) {
  const width = Math.max(0, end - start) / bars.length;
  bars.forEach((bar, index) => Object.assign(bar, { start: start + index * width, end: start + (index + 1) * width }));
}

/**
 * Puts each run of untimed `bars` in the gap between its neighbours.
 * @param {Bar[]} bars
 * @param {number} end
 */
function positionUntimedBars(bars, end) {
  let runStart = 0;
  for (let index = 0; index <= bars.length; index++) {
    if (index < bars.length && !bars[index].isTimed) continue;
    spreadBars(bars.slice(runStart, index), bars[runStart - 1]?.end ?? 0, bars[index]?.start ?? end);
    runStart = index + 1;
  }
}

/**
 * Inserts a track for each wait that never returned, after the queues of its process.
 * @param {Track[]} tracks
 * @param {number[]} range
 */
function insertWaitTracks(tracks, [start, end]) {
  for (const hang of data.cards.beforeErrors.flatMap((list) => list.entries)) {
    const index = tracks.findLastIndex((track) => track.process === hang.wait?.process);
    if (index < 0) continue;
    /** @type {Track} */
    const track = { ...tracks[index], label: "blocked host thread", bars: [] };
    track.bars.push({ start, end, isTimed: false, severity: SEVERITIES.indexOf("unfinished"), launches: null, track, hang });
    tracks.splice(index + 1, 0, track);
  }
}

/** What never finished has no time, so it gets `unfinishedRange`, after everything that did. */
function layOutTracks() {
  const queues = data.queues.entries;
  const lastTimestamp = queues.flatMap((queue) => queue.ended).reduce((last, [times]) => Math.max(last, times ? times[0] + times[1] : 0), 0);
  const endsUntimed = queues.some((queue) => queue.ended.at(-1)?.[0] === null);
  const finishedEnd = lastTimestamp * (endsUntimed ? 1.1 : 1) || 1e6;
  const unfinishedRange = [finishedEnd * 1.03, finishedEnd * 1.5];

  const tracks = queues.map(({ process, processLabel, label, ended, unfinished }) => {
    /** @type {Track} */
    const track = { process, processLabel, label, bars: [] };
    const [endedBars, unfinishedBars] = [ended, unfinished].map((list) => list.map((encoded) => decodeBar(encoded, track)));
    positionUntimedBars(endedBars, finishedEnd);
    spreadBars(unfinishedBars, unfinishedRange[0], unfinishedRange[1]);
    track.bars = [...endedBars, ...unfinishedBars];
    return track;
  });
  insertWaitTracks(tracks, unfinishedRange);

  const hasUnfinished = tracks.some((track) => (track.bars.at(-1)?.start ?? 0) >= unfinishedRange[0]);
  const totalSpan = (hasUnfinished ? unfinishedRange[1] : finishedEnd) * 1.01;
  return { tracks, lastTimestamp, totalSpan, unfinishedStart: hasUnfinished ? finishedEnd * 1.015 : Infinity };
}

export const layout = layOutTracks();

/** @param {Bar} bar */
export const countCommands = (bar) => bar.merged?.[0].reduce((sum, count) => sum + count) ?? 1;

/**
 * Returns the route of a bar that has one command.
 * @param {Bar} bar
 */
export function getCommandRoute({ track: { process }, command, launches }) {
  return command && (launches ? { process, launch: launches[0] } : { process, event: command[0] });
}
