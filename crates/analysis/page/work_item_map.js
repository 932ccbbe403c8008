// Draws where in its launch's range an error occurred.

import { createAxis, createBoxPath, createElement, createNote, createSvgElement } from "./dom.js";
import { clamp } from "./format.js";

/** @import {WorkItemMap} from "./data.js" */

/** The grid's size, and the margin that keeps its edges apart from the chart's, in SVG units. */
const [MAP_WIDTH, MAP_HEIGHT, MAP_MARGIN] = [280, 120, 8];
const MIN_MARK_SIZE = 5;
const MIN_ZOOMED_LENGTH = 16;

/**
 * Returns the first id and the length of the visible part of `axis`. A zoomed map keeps work items that did not fail
 * around the points, so that an edge still looks like one.
 * @param {WorkItemMap} map
 * @param {number} axis
 * @param {boolean} isZoomed
 */
function chooseVisibleIds({ range, points }, axis, isZoomed) {
  if (range && !isZoomed) return [range[0][axis], range[1][axis]];

  const ids = points.map((point) => point[axis]);
  const [minimum, maximum] = [ids.reduce((a, b) => Math.min(a, b)), ids.reduce((a, b) => Math.max(a, b))];
  const [first, size] = range ? [range[0][axis], range[1][axis]] : [0, axis && !maximum ? 1 : Infinity];
  const extent = maximum - minimum + 1;
  const length = Math.min(size, axis === 2 ? extent : Math.max(MIN_ZOOMED_LENGTH, 2 * extent));
  return [clamp(minimum - Math.floor((length - extent) / 2), first, first + size - length), length];
}

/**
 * Returns the position and the size of a mark along one side of the grid.
 * @param {number} index
 * @param {number} count
 * @param {number} length
 */
function locateMark(index, count, length) {
  const size = Math.max(MIN_MARK_SIZE, length / count);
  return [count > 1 ? (index / (count - 1)) * (length - size) : 0, size];
}

/**
 * Draws each side of the grid: solid if it is an edge of the launch, and dashed if the launch goes on.
 * @param {WorkItemMap} map
 * @param {number[][]} visibleIds
 */
function drawMapFrame({ range }, visibleIds) {
  const sides = [[`M0 0V${MAP_HEIGHT}`, `M${MAP_WIDTH} 0V${MAP_HEIGHT}`], [`M0 0H${MAP_WIDTH}`, `M0 ${MAP_HEIGHT}H${MAP_WIDTH}`]];
  return sides.flatMap((outlines, axis) => {
    const [first, length] = visibleIds[axis];
    const isEdge = range ? [first === range[0][axis], first + length === range[0][axis] + range[1][axis]] : [];
    return outlines.map((d, side) => createSvgElement("path", { d, class: isEdge[side] ? "edge" : "edge cut" }));
  });
}

/**
 * @param {WorkItemMap} map
 * @param {boolean} isZoomed
 * @param {boolean} isPartial Whether work items that have no mark may have failed too.
 */
function drawMap(map, isZoomed, isPartial) {
  const visibleIds = [0, 1, 2].map((axis) => chooseVisibleIds(map, axis, isZoomed));
  const [[left, width], [top, height], [front, depth]] = visibleIds;
  // One dimension is wrapped into rows of a power of two, where the usual strides line up as columns.
  const isWrapped = height * depth === 1 && width > 64;
  const columnCount = isWrapped ? 2 ** Math.ceil(Math.log2(width) / 2 + 0.5) : width;
  const rowCount = isWrapped ? Math.ceil(width / columnCount) : height * depth;
  const boxes = map.points.map(([x, y, z]) => {
    const row = isWrapped ? Math.floor((x - left) / columnCount) : y - top + (z - front) * height;
    const [boxLeft, boxWidth] = locateMark((x - left) % columnCount, columnCount, MAP_WIDTH);
    const [boxTop, boxHeight] = locateMark(row, rowCount, MAP_HEIGHT);
    return [boxLeft, boxTop, boxWidth, boxHeight];
  });

  const viewBox = [-MAP_MARGIN, -MAP_MARGIN, MAP_WIDTH + 2 * MAP_MARGIN, MAP_HEIGHT + 2 * MAP_MARGIN].join(" ");
  const chart = createSvgElement(
    "svg",
    { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": map.caption },
    createBoxPath(isPartial ? "grid unknown" : "grid", [[0, 0, MAP_WIDTH, MAP_HEIGHT]]),
    ...drawMapFrame(map, visibleIds),
    createBoxPath("marks", boxes),
  );
  const planes = depth > 1 ? `, in planes of z = ${front} to ${front + depth - 1}` : "";
  const rows = isWrapped ? `in rows of ${columnCount}` : rowCount > 1 ? `y = ${top} to ${top + height - 1} downward${planes}` : "";
  return [chart, createAxis(`x = ${left}`, rows, `${left + width - 1}`)];
}

/**
 * @param {WorkItemMap} map
 * @param {boolean} isPartial
 */
export function createZoomableMap(map, isPartial) {
  const plot = createElement("div", {}, ...drawMap(map, false, isPartial));
  const zoom = createElement("input", { type: "checkbox" });
  zoom.onchange = () => plot.replaceChildren(...drawMap(map, zoom.checked, isPartial));
  const control = createElement("label", { className: "muted", hidden: !map.range }, zoom, " Zoom to these work items");
  return createElement("div", { className: "map" }, plot, createNote(map.caption), control);
}
