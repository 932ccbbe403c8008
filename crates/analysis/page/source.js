// The kernel sources, with each line's errors, checks and trace records in the margin.

import { data } from "./data.js";
import { centerInScrollBox, createElement, createOmissionNotes, createRow, getElement, joinWithDots, prepareSection } from "./dom.js";
import { formatCount } from "./format.js";
import { createFindingLink, createTargetLink, findings, listReferrers } from "./references.js";
import { createLink, setReturnRoute } from "./routes.js";

/** @import {Route, Source, SourceLine} from "./data.js" */

const MAX_LINKS_PER_LINE = 8;

const fileSelect = /** @type {HTMLSelectElement} */ (getElement("files"));

/**
 * @param {Source} source
 * @param {number} line
 */
const getTraceSearchRoute = ({ name }, line) => ({ search: `${name.split("/").at(-1)?.replace(/[\s<>=()]/g, "*")}:${line}` });

/**
 * @param {Source} source
 * @param {SourceLine} sourceLine
 */
function createLineRow(source, [line, text, marks]) {
  const [errors, warnings, traces, silentCheckCount, hasFault] = marks ?? ["", "", "", 0, false];
  const route = { file: source.id, line };
  const findingIds = marks ? listReferrers(route) : [];
  /** @type {(tone: string, label: string) => HTMLElement[]} */
  const createMark = (tone, label) => {
    const id = findingIds.find((candidate) => findings[candidate].tone === tone);
    return label ? [createElement("b", { className: tone }, id === undefined ? label : createLink({ finding: id }, label))] : [];
  };
  const title = `${formatCount(silentCheckCount, "check")} on this line never fired`;
  const margin = createElement(
    "span",
    { className: "marks" },
    ...createMark("error", errors || (hasFault ? "fault" : "")),
    ...createMark("warning", warnings),
    ...(silentCheckCount ? [createElement("b", { className: "pass", title }, "✓")] : []),
    ...(traces ? [createElement("span", { className: "traces" }, createLink(getTraceSearchRoute(source, line), traces))] : []),
  );

  const row = Object.assign(createRow([margin, `${line}`, text]), { id: `line-${line}`, onclick: () => selectLine(source, line) });
  row.classList.toggle("failing", errors !== "" || hasFault);
  row.classList.toggle("warned", warnings !== "");
  return setReturnRoute(row, route);
}

/**
 * Highlights `line`, and lists what refers to it below the source.
 * @param {Source} source
 * @param {number} line
 */
function selectLine(source, line) {
  const route = { file: source.id, line };
  const [, , traces, silentCheckCount] = source.lines.entries.find(([number]) => number === line)?.[2] ?? [];
  const findingIds = listReferrers(route);
  const parts = findingIds.slice(0, MAX_LINKS_PER_LINE).map((id) => {
    const finding = findings[id];
    const firstLaunch = "site" in finding ? finding.history.bounds?.[0] : undefined;
    return createElement("span", {}, createFindingLink(id), ...(firstLaunch ? [", first in ", createTargetLink(firstLaunch)] : []));
  });
  const notes = [
    ...(findingIds.length > parts.length ? [formatCount(findingIds.length - parts.length, "more finding")] : []),
    ...(traces ? [createLink(getTraceSearchRoute(source, line), "items traced here")] : []),
    ...(silentCheckCount ? [`${formatCount(silentCheckCount, "check")} never fired`] : []),
  ];

  getElement("lines").querySelector(".selected")?.classList.remove("selected");
  document.getElementById(`line-${line}`)?.classList.add("selected");
  setReturnRoute(getElement("selected-line"), route).replaceChildren(...joinWithDots([`Line ${line}`, ...parts, ...notes]));
}

/** @param {Source} source */
function showFile(source) {
  const lines = source.lines.entries;
  const rows = lines.map((line) => createLineRow(source, line));
  rows.forEach((row, index) => row.classList.toggle("after-gap", lines[index][0] > (lines[index - 1]?.[0] ?? 0) + 1));
  fileSelect.selectedIndex = data.sources.entries.indexOf(source);
  getElement("lines").replaceChildren(createElement("table", {}, ...rows));
  getElement("lines-omitted").replaceChildren(...createOmissionNotes(source.lines));
  getElement("selected-line").replaceChildren();

  const firstRow = rows.find((row) => row.matches(".failing, .warned")) ?? rows.find((row) => row.querySelector(".marks > *"));
  if (!firstRow) return;
  selectLine(source, lines[rows.indexOf(firstRow)][0]);
  centerInScrollBox(firstRow);
}

/** @param {Route} route */
export function revealLine(route) {
  const source = data.sources.entries.find(({ id }) => id === Number(route.file));
  if (!source) return;
  if (source !== data.sources.entries[fileSelect.selectedIndex]) showFile(source);
  const row = document.getElementById(`line-${route.line}`);
  if (!row) return;

  selectLine(source, Number(route.line));
  centerInScrollBox(row);
  getElement("lines").focus({ preventScroll: true });
  getElement("source").scrollIntoView();
}

export function showSources() {
  if (!prepareSection("source", data.sources, "The capture contains no source.")) return;
  fileSelect.append(...data.sources.entries.map(({ name }) => new Option(name)));
  fileSelect.onchange = () => showFile(data.sources.entries[fileSelect.selectedIndex]);
  showFile(data.sources.entries[0]);
}
