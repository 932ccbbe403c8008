// Formats numbers and durations as the text report does.

export const TIME_UNITS = ["ns", "µs", "ms", "s"];

/** @param {number} number */
export const formatNumber = (number) => number.toLocaleString("en-US");

/**
 * @param {number} count
 * @param {string} noun
 */
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;

/**
 * Returns the index in `TIME_UNITS` of the largest unit that fits in `nanoseconds`.
 * @param {number} nanoseconds
 */
export const findTimeUnit = (nanoseconds) => Math.max(0, TIME_UNITS.findLastIndex((_, power) => 1000 ** power <= nanoseconds));

/** @param {number} nanoseconds */
export function formatDuration(nanoseconds) {
  const power = findTimeUnit(nanoseconds);
  return `${(nanoseconds / 1000 ** power).toFixed(power ? 1 : 0)} ${TIME_UNITS[power]}`;
}

/**
 * @param {number} value
 * @param {number} minimum
 * @param {number} maximum
 */
export const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(maximum, value));
