// Draws an error's count in each launch, over all the launches of the run.

import { createAxis, createBoxPath, createNote, createSvgElement } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { createTargetLink } from "./references.js";

/** @import {LaunchHistory} from "./data.js" */

const [CHART_WIDTH, CHART_HEIGHT] = [300, 100];
const MIN_COLUMN_SIZE = 2;

/** @param {LaunchHistory} history */
export function drawLaunchChart({ entries, launchesPerBin, lastLaunch, peak, bounds }) {
  if (!bounds) return [createNote("No per-launch counts are available.")];

  const peakCount = Math.max(...entries.map(([, count]) => count));
  const binWidth = (CHART_WIDTH * launchesPerBin) / lastLaunch;
  const gap = binWidth > 8 ? binWidth / 10 : 0;
  const boxes = entries.map(([bin, count]) => {
    const left = Math.min(bin * binWidth + gap, CHART_WIDTH - MIN_COLUMN_SIZE);
    const width = Math.max(MIN_COLUMN_SIZE, Math.min(binWidth - 2 * gap, CHART_WIDTH - left));
    const height = Math.max(MIN_COLUMN_SIZE, (0.95 * CHART_HEIGHT * count) / peakCount);
    return [left, CHART_HEIGHT - height, width, height];
  });

  const [first, last] = bounds.map((route) => createTargetLink(route));
  const range = bounds[0].launch === bounds[1].launch ? ["Only in ", first] : ["First in ", first, ", last in ", last];
  const scale = launchesPerBin > 1 ? `A column sums ${formatNumber(launchesPerBin)} launches, and the tallest is ${peak}.` : `The maximum is ${peak}.`;
  const attributes = { viewBox: `0 0 ${CHART_WIDTH} ${CHART_HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": scale };
  return [
    createSvgElement("svg", attributes, createBoxPath("marks", boxes)),
    createAxis("launch 1", `${lastLaunch}`),
    createNote(...range, `, of the run's ${formatCount(lastLaunch, "launch")}. ${scale}`),
  ];
}
