// A card for each finding.

import { data } from "./data.js";
import { centerInScrollBox, createElement, createOmissionNotes, createRow, createTable, getElement, joinWithDots } from "./dom.js";
import { drawLaunchChart } from "./launch_chart.js";
import { createTargetLink, findSampleItem, findingLists, findings, getItemRoute, isGuess } from "./references.js";
import { createLink, setReturnRoute } from "./routes.js";
import { createZoomableMap } from "./work_item_map.js";

/** @import {Card, KernelError, Route} from "./data.js" */

const MAX_EXPANDED_FINDINGS = 8;

/** @type {WeakMap<Element, () => void>} */
const disclosureOpeners = new WeakMap();

/**
 * @param {HTMLElement} summary
 * @param {() => Node[]} createBody Called when the element is first opened, so that many findings do not slow the page.
 */
function createDisclosure(summary, createBody) {
  const details = createElement("details", {}, summary);
  const openDetails = () => {
    details.open = true;
    if (details.children.length === 1) details.append(...createBody());
  };
  details.ontoggle = () => details.open && openDetails();
  disclosureOpeners.set(details, openDetails);
  return details;
}

/**
 * @param {KernelError} error
 * @param {number} sampleIndex
 */
function createItemLink(error, sampleIndex) {
  const match = findSampleItem(data.errors.entries.indexOf(error), sampleIndex);
  return match && createLink(getItemRoute(match.trace), `item ${match.trace.item}${isGuess(match.relation) ? " (a guess)" : ""}`);
}

/**
 * @param {KernelError} error
 * @param {number} id
 */
function createSampleTable(error, id) {
  const { samples } = error;
  const hasProcesses = data.header.processes.entries.length > 1;
  const hasTraces = data.itemTraces.entries.length > 0;
  const rows = samples.entries.map(([process, launch, cells], index) => {
    const row = createRow([
      ...(hasProcesses ? [process.replace(/^(\d+)\..*/, "rank $1")] : []),
      launch === null ? "host" : createTargetLink({ process, launch }, `${launch}`),
      ...cells,
      ...(hasTraces ? [createItemLink(error, index) ?? "none on this page"] : []),
    ]);
    return setReturnRoute(row, { finding: id, sample: index });
  });
  const heading = [...(hasProcesses ? ["process"] : []), "launch", ...samples.heading, ...(hasTraces ? ["trace"] : [])];
  return [createTable(heading, rows), ...createOmissionNotes(samples)];
}

/** @param {(HTMLElement | undefined)[]} links */
const createLinkBar = (links) => createElement("p", { className: "links" }, ...joinWithDots(links.filter((link) => link !== undefined)));

/** @param {Card | KernelError} finding */
const createFindingText = ({ lines }) => createElement("pre", { hidden: lines.length === 1 }, lines.slice(1).join("\n"));

/**
 * @param {KernelError} error
 * @param {number} id
 */
function createEvidence(error, id) {
  const { maps, history } = error;
  const links = [createTargetLink(error.site), history.bounds ? createTargetLink(history.bounds[0]) : undefined, createItemLink(error, 0)];
  const mapPlots = maps.entries.map((map) => createZoomableMap(map, maps.leftOut.length > 0));
  const charts = [
    createElement("div", {}, createElement("h3", {}, "Work items that failed"), ...mapPlots, ...createOmissionNotes(maps)),
    createElement("div", { className: "history" }, createElement("h3", {}, "Count per launch"), ...drawLaunchChart(history), ...createOmissionNotes(history)),
  ];
  const text = createElement("div", {}, createFindingText(error), createLinkBar(links));
  return [
    createElement("div", { className: "evidence" }, text, createElement("div", { className: "charts" }, ...charts)),
    Object.assign(createDisclosure(createElement("summary", {}, "Samples"), () => createSampleTable(error, id)), { className: "samples" }),
  ];
}

/** @param {Card | KernelError} finding */
function createFindingCard(finding) {
  const id = findings.indexOf(finding);
  const [headline] = finding.lines;
  const labelEnd = headline.indexOf(": ") + 1;
  const heading = createElement("summary", {}, createElement("b", {}, headline.slice(0, labelEnd)), headline.slice(labelEnd));
  const card = createDisclosure(heading, () =>
    "site" in finding ? createEvidence(finding, id) : [createFindingText(finding), createLinkBar(finding.routes.map((route) => createTargetLink(route)))]);
  return setReturnRoute(Object.assign(card, { id: `finding-${id}`, className: `card finding ${finding.tone}` }), { finding: id });
}

/** @param {Route} route */
export function revealFinding(route) {
  const card = document.getElementById(`finding-${route.finding}`);
  if (!card) return;
  disclosureOpeners.get(card)?.();
  card.querySelector("summary")?.focus({ preventScroll: true });
  card.scrollIntoView();

  const samples = card.querySelector(".samples");
  card.querySelector("tr.selected")?.classList.remove("selected");
  if (!samples || route.sample === undefined) return;
  disclosureOpeners.get(samples)?.();
  const row = samples.querySelectorAll("tr")[Number(route.sample) + 1];
  if (!row) return;
  row.classList.add("selected");
  centerInScrollBox(row);
  row.querySelector("a")?.focus();
}

export function showFindings() {
  for (const list of findingLists) {
    const cards = list.entries.map(createFindingCard);
    getElement("findings").append(...cards, ...createOmissionNotes(list));
    cards.slice(0, MAX_EXPANDED_FINDINGS).forEach((card) => disclosureOpeners.get(card)?.());
  }
  if (findings.length) return;

  const isClean = data.header.tone === "pass";
  const message = isClean ? "No check fired, and nothing else was found." : "No finding was recorded, but this is not a clean run: see the verdict above.";
  getElement("findings").append(createElement("div", { className: "card" }, message));
}
