// The verdict, the coverage, and how each process ended.

import { data } from "./data.js";
import { createElement, createOmissionNotes, createRow, createTable, getElement, joinWithDots } from "./dom.js";
import { createFindingLink, getErrorId } from "./references.js";

/** @import {Process} from "./data.js" */

/** @param {Process} process */
function createProcessRow({ label, program, end, tone, errors, errorCount }) {
  const links = errors.map((index) => createFindingLink(getErrorId(index)));
  const remainder = errorCount > errors.length ? [`${errorCount - errors.length} more`] : [];
  const endCell = createElement("b", { className: tone }, end);
  return createRow([label, program, endCell, createElement("span", {}, ...joinWithDots([...links, ...remainder]))]);
}

export function showHeader() {
  const { command, verdict, tone, coverage, processes } = data.header;
  document.title = `${command} · Kernscope`;
  getElement("command").textContent = command;
  getElement("summary").classList.add(tone);
  getElement("verdict").textContent = verdict[0].toUpperCase() + verdict.slice(1);
  getElement("coverage").textContent = coverage;

  const rows = processes.entries.map(createProcessRow);
  const table = rows.length ? createTable([], rows) : "No process was seen to use a supported API.";
  getElement("processes").append(table, ...createOmissionNotes(processes));
}
