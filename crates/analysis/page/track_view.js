// Draws the visible part of the timeline. A track has one path for each style of bar, so the element count stays small.

import { SEVERITIES, layout } from "./bars.js";
import { formatBarLabel } from "./command_details.js";
import { createBoxPath, createSvgElement } from "./dom.js";
import { clamp } from "./format.js";
import { listTicks } from "./time_axis.js";

/** @import {Bar, Track} from "./bars.js" */

/** @typedef {{start: number, span: number, width: number}} Viewport `width` is in pixels. */

const [BAR_TOP, BAR_HEIGHT] = [3, 24];
export const MIN_BAR_WIDTH = 3;
const CHARACTER_WIDTH = 7;
const MIN_TICK_SPACING = 130;
/** Later ones are drawn on top. */
const BAR_STYLES = ["untimed", "merged", ...SEVERITIES];

/**
 * @param {number} time
 * @param {Viewport} viewport
 */
const toPixels = (time, { start, span, width }) => ((time - start) / span) * width;

/**
 * Returns the left and the right of `bar` in pixels.
 * @param {Bar} bar
 * @param {Viewport} viewport
 */
export function locateBar(bar, viewport) {
  const left = Math.round(toPixels(bar.start, viewport));
  return [left, Math.max(left + MIN_BAR_WIDTH, Math.round(toPixels(bar.end, viewport)) - 1)];
}

/** @param {Bar} bar */
const getBarStyle = (bar) => (bar.severity ? SEVERITIES[bar.severity] : bar.merged ? "merged" : bar.isTimed ? "complete" : "untimed");

/**
 * @param {Track} track
 * @param {Viewport} viewport
 */
export function drawTrack(track, viewport) {
  /** @type {Record<string, number[][]>} */
  const boxesByStyle = Object.fromEntries(BAR_STYLES.map((style) => [style, []]));
  const labels = [];
  for (const bar of track.bars) {
    const [unclippedLeft, unclippedRight] = locateBar(bar, viewport);
    if (unclippedRight <= 0 || unclippedLeft > viewport.width) continue;
    const left = Math.max(0, unclippedLeft);
    const right = Math.min(viewport.width, unclippedRight);

    const style = getBarStyle(bar);
    const last = boxesByStyle[style].at(-1);
    if (last && left >= last[0] && left < last[0] + last[2]) last[2] = Math.max(last[2], right - last[0]);
    else boxesByStyle[style].push([left, BAR_TOP, right - left, BAR_HEIGHT]);

    const maxLength = Math.floor((right - left - 8) / CHARACTER_WIDTH);
    if (maxLength < 6) continue;
    const label = formatBarLabel(bar);
    const text = label.length > maxLength ? `${label.slice(0, maxLength - 1)}…` : label;
    labels.push(createSvgElement("text", { x: left + 5, y: BAR_TOP + 16, class: style }, text));
  }

  const styles = BAR_STYLES.filter((style) => boxesByStyle[style].length);
  const divider = toPixels(layout.unfinishedStart, viewport);
  const dividers = divider >= 0 && divider < viewport.width ? [createSvgElement("path", { class: "divider", d: `M${divider} 0v30` })] : [];
  return [...dividers, ...styles.map((style) => createBoxPath(`bar ${style}`, boxesByStyle[style])), ...labels];
}

/**
 * Outlines `bar`, and draws a line over the time for which its command was queued.
 * @param {Bar} bar
 * @param {Viewport} viewport
 */
export function drawSelection(bar, viewport) {
  const queuedAt = toPixels(bar.start - (bar.isTimed ? (bar.command?.[3] ?? 0) : 0), viewport);
  const [queued, left, right] = [queuedAt, ...locateBar(bar, viewport)].map((x) => clamp(x, -9, viewport.width + 9));
  return [
    createSvgElement("path", { class: "queued", d: queued < left - 2 ? `M${queued} 20v8H${left}` : "" }),
    createBoxPath("selection", [[left - 1, BAR_TOP - 1, right - left + 2, BAR_HEIGHT + 2]]),
  ];
}

/** @param {Viewport} viewport */
export function drawTimeAxis(viewport) {
  const { start, span, width } = viewport;
  const divider = toPixels(layout.unfinishedStart, viewport);
  const end = Math.min(layout.lastTimestamp, start + span);
  const ticks = layout.lastTimestamp ? listTicks(start, end, (span * MIN_TICK_SPACING) / width) : [];
  const labels = ticks.map(([time, label]) => ({ x: toPixels(time, viewport), label }));
  const fitting = labels.filter(({ x, label }) => x + label.length * CHARACTER_WIDTH < Math.min(width, divider));

  if (!layout.lastTimestamp && divider > 0) fitting.push({ x: 0, label: "no timestamps: in order of creation" });
  if (divider < width) fitting.push({ x: Math.max(0, divider), label: "never finished (not to scale)" });
  return fitting.flatMap(({ x, label }) => [
    createSvgElement("path", { class: "tick", d: `M${x} 4v14` }),
    createSvgElement("text", { x: x + 4, y: 13 }, label),
  ]);
}
