// Searches the item traces, and shows one.

import { data } from "./data.js";
import { bindKeys, centerInScrollBox, createElement, createNote, createOmissionNotes, createRow, createTable, getElement, joinWithDots, prepareSection } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { compileQuery } from "./query.js";
import { createFindingLink, createTargetLink, findItemTrace, findSampleItem, formatItem, getErrorId, getItemRoute, isGuess, listReferrers } from "./references.js";
import { createLink, setReturnRoute } from "./routes.js";

/** @import {ItemTrace, Route, TraceRecord} from "./data.js" */
/** @import {Term} from "./query.js" */

const MAX_LISTED_ITEMS = 200;
/** Laying out a long trace would delay the next key, so most of its rows wait for a pause. */
const IMMEDIATE_ROW_COUNT = 40;
const REMAINING_ROWS_DELAY_MS = 250;
const TRACE_HEADING = ["stage", "values", "launch", "work item", "at"];

const itemSelect = /** @type {HTMLSelectElement} */ (getElement("items"));
const searchField = /** @type {HTMLInputElement} */ (getElement("search"));
let remainingRowsTimer = 0;

/** @param {TraceRecord} record */
function createRecordRow([, stage, values, message, process, launch, kernel, workItem, location, file, line, isMarked]) {
  const row = createRow([
    stage,
    message ?? values.map((pair) => pair.join("=")).join("  "),
    launch === null ? "host" : createTargetLink({ process, launch }, `${launch} ${kernel}`),
    workItem,
    createTargetLink({ file, line }, location),
  ]);
  if (isMarked) Object.assign(row, { className: "marked", title: "A failing work item wrote this record, or two runs diverge at it." });
  return row;
}

/** @param {number} omittedCount */
function createGapRows(omittedCount) {
  const cell = createElement("td", { colSpan: TRACE_HEADING.length }, `⋯ ${formatCount(omittedCount, "record")} omitted ⋯`);
  return omittedCount > 0 ? [createElement("tr", { className: "gap" }, cell)] : [];
}

/**
 * @param {ItemTrace} trace
 * @param {Term[]} terms
 * @param {number} maxRowCount
 */
function createTraceTable(trace, terms, maxRowCount) {
  const records = trace.entries.slice(0, maxRowCount);
  // A term such as `item 7` holds for every record, so it highlights none.
  const selectiveTerms = terms.filter((term) => !trace.entries.every((record) => term(record, trace)));
  const rows = records.flatMap((record, index) => {
    const row = createRecordRow(record);
    row.classList.toggle("selected", selectiveTerms.some((term) => term(record, trace)));
    return [...createGapRows(record[0] - (records[index - 1]?.[0] ?? -1) - 1), row];
  });
  return createTable(TRACE_HEADING, [...rows, ...createGapRows(trace.recordCount - 1 - (records.at(-1)?.[0] ?? -1))]);
}

/** @param {ItemTrace} trace */
function createTraceCaption(trace) {
  const ownSamples = trace.samples.filter(([errorIndex, sampleIndex, relation]) =>
    !isGuess(relation) || findSampleItem(errorIndex, sampleIndex)?.trace === trace);
  const samplesByError = Map.groupBy(ownSamples, ([errorIndex]) => errorIndex);
  const links = [...samplesByError.values()].map(([[errorIndex, sample, relation]]) => {
    const label = data.errors.entries[errorIndex].lines[0].split(": ")[0];
    return createLink({ finding: getErrorId(errorIndex), sample }, `sample of ${label}${isGuess(relation) ? " (a guess)" : ""}`);
  });
  const referrerLinks = listReferrers(getItemRoute(trace)).map(createFindingLink);
  return createNote(...joinWithDots([`${formatItem(trace)}: ${formatCount(trace.recordCount, "record")}`, ...links, ...referrerLinks]));
}

/**
 * @param {ItemTrace | undefined} trace
 * @param {Term[]} terms
 */
function showItemTrace(trace, terms) {
  const container = getElement("item-trace");
  clearTimeout(remainingRowsTimer);
  container.ariaBusy = String((trace?.entries.length ?? 0) > IMMEDIATE_ROW_COUNT);
  if (!trace) return container.replaceChildren();

  /** @param {number} maxRowCount */
  const showRows = (maxRowCount) => {
    const table = createTraceTable(trace, terms, maxRowCount);
    setReturnRoute(container, getItemRoute(trace)).replaceChildren(createTraceCaption(trace), ...createOmissionNotes(trace), table);
    const row = table.querySelector(".selected") ?? table.querySelector(".marked:not(:has(+ .marked))");
    if (row instanceof HTMLElement) centerInScrollBox(row);
  };
  showRows(IMMEDIATE_ROW_COUNT);
  if (trace.entries.length <= IMMEDIATE_ROW_COUNT) return;
  remainingRowsTimer = window.setTimeout(() => {
    showRows(Infinity);
    container.ariaBusy = "false";
  }, REMAINING_ROWS_DELAY_MS);
}

/** An item matches if each term matches one of its records. Those in which one record matches all come first. */
function searchItemTraces() {
  const terms = compileQuery(searchField.value);
  const matches = data.itemTraces.entries.filter((trace) => terms.every((term) => trace.entries.some((record) => term(record, trace))));
  const { best = [], others = [] } = Object.groupBy(matches, (trace) =>
    trace.entries.some((record) => terms.every((term) => term(record, trace))) ? "best" : "others");
  const listed = [...best, ...others].slice(0, MAX_LISTED_ITEMS);

  itemSelect.replaceChildren(...listed.map((trace) => new Option(formatItem(trace))));
  itemSelect.hidden = !listed.length;
  itemSelect.onchange = () => showItemTrace(listed[itemSelect.selectedIndex], terms);
  const summary = [
    formatCount(matches.length, "item"),
    ...(others.length ? [`${formatNumber(best.length)} with all terms in one record`] : []),
    ...(matches.length > listed.length ? [`${listed.length} listed`] : []),
  ];
  getElement("matches").textContent = matches.length ? summary.join(", ") : "No item on this page matches. A name must be whole, or have a *.";
  showItemTrace(listed[0], terms);
}

/** @param {Route} route */
export function revealSearch({ search }) {
  if (!data.itemTraces.entries.length) return;
  searchField.value = String(search);
  searchItemTraces();
  getElement("item-trace").focus({ preventScroll: true });
  getElement("item-traces").scrollIntoView();
}

/** @param {Route} route */
export function revealItem(route) {
  const trace = findItemTrace(route);
  if (trace) revealSearch({ search: formatItem(trace).replace(",", "") });
}

export function showItemTraces() {
  if (!prepareSection("item-traces", data.itemTraces, "No trace records. Run with --trace or --item to record some.")) return;
  searchField.oninput = searchItemTraces;
  bindKeys(document.body, {
    "/": () => {
      searchField.select();
      searchField.focus();
    },
  });
  searchItemTraces();
}
