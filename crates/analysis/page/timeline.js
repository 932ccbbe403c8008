// The timeline's selection and viewport, and the keys and gestures that change them.

import { SEVERITIES, getCommandRoute, layout } from "./bars.js";
import { describeBar } from "./command_details.js";
import { data } from "./data.js";
import { bindKeys, createElement, createOmissionNotes, createSvgElement, getElement, prepareSection } from "./dom.js";
import { clamp, formatNumber } from "./format.js";
import { findBar } from "./references.js";
import { setReturnRoute } from "./routes.js";
import { MIN_BAR_WIDTH, drawSelection, drawTimeAxis, drawTrack, locateBar } from "./track_view.js";

/** @import {Bar, Track} from "./bars.js" */
/** @import {Route} from "./data.js" */

const ZOOM_FACTOR = 3;
const MIN_SPAN_NS = 10;
const MIN_DRAG_PIXELS = 4;
/** A bar that is revealed is zoomed to at least this fraction of the width. */
const MIN_REVEALED_FRACTION = 1 / 60;

const viewport = { start: 0, span: layout.totalSpan, width: 1 };
const trackPlots = new Map(layout.tracks.map((track) => [track, createSvgElement("svg", { class: "track" })]));
const selectionPlot = createSvgElement("g", {});
const axisPlot = createSvgElement("svg", { class: "time-axis" });

/** Warnings count as failures only if nothing worse occurred. */
function listFailures() {
  const bars = layout.tracks.flatMap((track) => track.bars).filter((bar) => bar.severity > 0);
  const severeBars = bars.filter((bar) => SEVERITIES[bar.severity] !== "warning");
  return (severeBars.length ? severeBars : bars).sort((left, right) => left.start - right.start);
}

const failures = listFailures();
let selectedBar = failures[0] ?? layout.tracks[0]?.bars[0];

function drawSelectedBar() {
  selectionPlot.replaceChildren(...drawSelection(selectedBar, viewport));
  trackPlots.get(selectedBar.track)?.append(selectionPlot);
}

/**
 * @param {number} start
 * @param {number} span
 */
function setViewport(start, span) {
  viewport.span = span;
  viewport.start = clamp(start, 0, layout.totalSpan - span);
  for (const [track, plot] of trackPlots) plot.replaceChildren(...drawTrack(track, viewport));
  axisPlot.replaceChildren(...drawTimeAxis(viewport));
  drawSelectedBar();
}

/** @param {number} span */
const clampSpan = (span) => clamp(span, Math.min(MIN_SPAN_NS, layout.totalSpan), layout.totalSpan);

/** @param {Bar} bar */
const getMiddle = (bar) => (bar.start + bar.end) / 2;

/** @param {Bar} bar */
const isVisible = (bar) => bar.end >= viewport.start && bar.start <= viewport.start + viewport.span;

/**
 * @param {number} time
 * @param {number} span
 */
const centerViewport = (time, span) => setViewport(time - clampSpan(span) / 2, clampSpan(span));

/** @param {number} factor */
function zoomViewport(factor) {
  centerViewport(isVisible(selectedBar) ? getMiddle(selectedBar) : viewport.start + viewport.span / 2, viewport.span / factor);
}

/** @param {Bar} bar */
function selectBar(bar) {
  const details = getElement("selected-command");
  if (details.contains(document.activeElement)) getElement("tracks").focus({ preventScroll: true });
  selectedBar = bar;
  setReturnRoute(details, getCommandRoute(bar) ?? {}).replaceChildren(...describeBar(bar));
  const position = failures.indexOf(bar) + 1;
  getElement("failure-position").textContent = position ? `${formatNumber(position)} of ${formatNumber(failures.length)}` : "";
  if (isVisible(bar)) drawSelectedBar();
  else centerViewport(getMiddle(bar), viewport.span);
}

/** @param {Bar} bar */
function moveSelection(bar) {
  selectBar(bar);
  trackPlots.get(bar.track)?.scrollIntoView({ block: "nearest" });
}

/**
 * Selects `bar`, and zooms in until it stands apart from its neighbours.
 * @param {Bar} bar
 */
function revealBar(bar) {
  const maxSpan = (bar.end - bar.start) / MIN_REVEALED_FRACTION;
  if (maxSpan > 0 && maxSpan < viewport.span) centerViewport(getMiddle(bar), maxSpan);
  getElement("timeline").scrollIntoView();
  getElement("tracks").focus({ preventScroll: true });
  moveSelection(bar);
}

/** @param {Route} route */
export function revealCommand(route) {
  const bar = findBar(route);
  if (bar) revealBar(bar);
}

/** @param {number} direction 1 or -1. */
function revealAdjacentFailure(direction) {
  if (!failures.length) return;
  const selectedIndex = failures.indexOf(selectedBar);
  const earlierCount = failures.filter((bar) => bar.start < selectedBar.start).length;
  const index = selectedIndex >= 0 ? selectedIndex + direction : earlierCount + Math.min(0, direction);
  revealBar(failures[(index + failures.length) % failures.length]);
}

/** @param {number} distance */
function moveAlongTrack(distance) {
  const { bars } = selectedBar.track;
  moveSelection(bars[clamp(bars.indexOf(selectedBar) + distance, 0, bars.length - 1)]);
}

/**
 * Returns the bar nearest to `x`. Of several within a few pixels, it is the most severe.
 * @param {Track} track
 * @param {number} x
 */
function findNearestBar(track, x) {
  /** @param {Bar} bar */
  const getDistance = (bar) => {
    const [left, right] = locateBar(bar, viewport);
    const distance = Math.max(0, left - x, x - right);
    return distance <= MIN_BAR_WIDTH ? distance - (MIN_BAR_WIDTH + 1) * bar.severity : distance;
  };
  return track.bars.reduce((nearest, bar) => (getDistance(bar) < getDistance(nearest) ? bar : nearest));
}

/** @param {number} distance */
function moveAcrossTracks(distance) {
  const track = layout.tracks[layout.tracks.indexOf(selectedBar.track) + distance];
  if (track) moveSelection(findNearestBar(track, locateBar(selectedBar, viewport)[0]));
}

/**
 * A drag pans, a click selects, and the wheel zooms with Ctrl.
 * @param {Track} track
 * @param {SVGElement} plot
 */
function bindPointer(track, plot) {
  /** @param {MouseEvent} event */
  const getX = (event) => event.clientX - plot.getBoundingClientRect().left;
  /** @type {{x: number, start: number, hasMoved: boolean} | null} */
  let drag = null;
  plot.onpointerdown = (event) => {
    if (event.button) return;
    plot.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, start: viewport.start, hasMoved: false };
  };
  plot.onpointermove = (event) => {
    if (!drag) return;
    drag.hasMoved ||= Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS;
    if (drag.hasMoved) setViewport(drag.start - ((event.clientX - drag.x) / viewport.width) * viewport.span, viewport.span);
  };
  plot.onpointerup = (event) => {
    if (drag && !drag.hasMoved) selectBar(findNearestBar(track, getX(event)));
  };
  plot.onlostpointercapture = () => (drag = null);
  plot.onwheel = (event) => {
    if (!event.ctrlKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    const span = event.ctrlKey ? clampSpan(viewport.span * 2 ** (event.deltaY / 100)) : viewport.span;
    setViewport(viewport.start + ((viewport.span - span) * getX(event) + span * event.deltaX) / viewport.width, span);
  };
}

function bindControls() {
  const actions = {
    "zoom-in": () => zoomViewport(ZOOM_FACTOR),
    "zoom-out": () => zoomViewport(1 / ZOOM_FACTOR),
    "zoom-reset": () => setViewport(0, layout.totalSpan),
    "next-failure": () => revealAdjacentFailure(1),
  };
  for (const [id, action] of Object.entries(actions)) {
    getElement(id).onclick = (event) => {
      action();
      // After a click with the mouse, not every browser focuses the button.
      if (event.detail) getElement("tracks").focus({ preventScroll: true });
    };
  }
  getElement("next-failure").hidden = !failures.length;

  bindKeys(document.body, { n: actions["next-failure"], p: () => revealAdjacentFailure(-1) });
  bindKeys(getElement("timeline"), {
    ArrowLeft: () => moveAlongTrack(-1),
    ArrowRight: () => moveAlongTrack(1),
    ArrowUp: () => moveAcrossTracks(-1),
    ArrowDown: () => moveAcrossTracks(1),
    Home: () => moveAlongTrack(-Infinity),
    End: () => moveAlongTrack(Infinity),
    "+": actions["zoom-in"],
    "=": actions["zoom-in"],
    "-": actions["zoom-out"],
    0: actions["zoom-reset"],
  });
}

export function showTimeline() {
  if (!prepareSection("timeline", data.queues, "The capture contains no commands.")) return;
  const { timings } = data.cards;
  getElement("timings").append(...timings.entries.map(({ lines }) => createElement("pre", {}, lines.join("\n"))), ...createOmissionNotes(timings));

  getElement("tracks").append(createElement("div", { className: "axis-corner" }), axisPlot);
  for (const [track, plot] of trackPlots) {
    const names = [createElement("div", {}, track.label), createElement("div", { className: "muted" }, track.processLabel)];
    getElement("tracks").append(createElement("div", { className: "track-name", title: track.label }, ...names), plot);
    bindPointer(track, plot);
  }
  bindControls();

  const fitWidth = () => {
    viewport.width = Math.max(1, axisPlot.getBoundingClientRect().width);
    setViewport(viewport.start, viewport.span);
  };
  fitWidth();
  new ResizeObserver(fitWidth).observe(getElement("tracks"));
  selectBar(selectedBar);
}
