// Chooses the timeline's ticks: round times with short labels, at any zoom.

import { TIME_UNITS, findTimeUnit } from "./format.js";

const MAX_TICK_DIGITS = 4;

/**
 * Formats a multiple of `step`, in the unit of `maximum`.
 * @param {number} time
 * @param {number} step
 * @param {number} maximum
 */
function formatTick(time, step, maximum) {
  const power = findTimeUnit(maximum);
  const decimalCount = Math.max(0, 3 * power - Math.floor(Math.log10(step)));
  return `${(time / 1000 ** power).toFixed(decimalCount)} ${TIME_UNITS[power]}`;
}

/**
 * Formats `time` exactly, as in "1 s 224 ms 250 µs".
 * @param {number} time
 */
function formatExactTime(time) {
  const counts = TIME_UNITS.map((_, power) => Math.floor(time / 1000 ** power) % (power === 3 ? Infinity : 1000));
  return counts.flatMap((count, power) => (count ? [`${count} ${TIME_UNITS[power]}`] : [])).reverse().join(" ");
}

/**
 * Where labels would be long, only the first gives its time, and the others are relative to it.
 * @param {number} start
 * @param {number} end
 * @param {number} minStep
 * @returns {[time: number, label: string][]}
 */
export function listTicks(start, end, minStep) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(1, minStep)));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= minStep) ?? 10);
  const first = Math.ceil(start / step) * step;
  const times = Array.from({ length: Math.max(0, Math.floor((end - first) / step) + 1) }, (_, index) => first + index * step);

  const last = times.at(-1) ?? 0;
  if (last / magnitude < 10 ** MAX_TICK_DIGITS) return times.map((time) => [time, formatTick(time, step, last)]);
  return times.map((time) => [time, time === first ? formatExactTime(time) : `+${formatTick(time - first, step, last - first)}`]);
}
