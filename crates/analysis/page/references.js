// Finds the targets of routes, and what refers to each, so that every link has one in the other direction.

import { getCommandRoute, layout } from "./bars.js";
import { data } from "./data.js";
import { createElement } from "./dom.js";
import { createLink, formatRoute } from "./routes.js";

/** @import {Bar} from "./bars.js" */
/** @import {Card, ItemTrace, KernelError, Relation, Route} from "./data.js" */

/** @type {Relation[]} From the strongest evidence to the weakest. */
const RELATIONS = ["traced-and-named", "traced", "first-value", "work-item-id"];

export const findingLists = [...data.cards.beforeErrors, data.errors, ...data.cards.afterErrors];

/** A route's `finding` is an index into this. */
export const findings = findingLists.flatMap((list) => /** @type {(Card | KernelError)[]} */ (list.entries));

const firstErrorId = data.cards.beforeErrors.flatMap((list) => list.entries).length;

/** @param {number} errorIndex */
export const getErrorId = (errorIndex) => firstErrorId + errorIndex;

/** @param {ItemTrace} trace */
export const getItemRoute = ({ item, rank }) => ({ item, rank });

/** @param {ItemTrace} trace */
export const formatItem = ({ item, rank }) => `item ${item}${rank === null ? "" : `, rank ${rank}`}`;

/** @param {Relation} relation */
export const isGuess = (relation) => !relation.startsWith("traced");

const commandBars = new Map(layout.tracks.flatMap((track) => track.bars).flatMap((bar) => {
  const route = getCommandRoute(bar);
  return route ? [/** @type {const} */ ([formatRoute(route), bar])] : [];
}));
const mergedBars = Map.groupBy(layout.tracks.flatMap((track) => track.bars).filter((bar) => bar.merged), (bar) => bar.track.process);
const itemTraces = new Map(data.itemTraces.entries.map((trace) => [formatRoute(getItemRoute(trace)), trace]));
const sourceLines = new Map(data.sources.entries.map(({ id, lines }) => [id, new Set(lines.entries.map(([number]) => number))]));

/** @type {Map<string, Bar | undefined>} */
const mergedBarCache = new Map();

/**
 * Returns the command's own bar or, if it has none, a merged bar whose range has its launch.
 * @param {Route} route
 */
export function findBar(route) {
  const key = formatRoute(route);
  if (commandBars.has(key)) return commandBars.get(key);

  const launch = Number(route.launch);
  /** @param {Bar} bar */
  const hasLaunch = ({ launches }) => launches && launches[0] <= launch && launch <= launches[1];
  if (!mergedBarCache.has(key)) mergedBarCache.set(key, mergedBars.get(String(route.process))?.find(hasLaunch));
  return mergedBarCache.get(key);
}

/** @param {Route} route */
export const findItemTrace = (route) => itemTraces.get(formatRoute(route));

/** @param {Route} route */
function hasTarget(route) {
  if (route.process) return findBar(route) !== undefined;
  if (route.item) return findItemTrace(route) !== undefined;
  return sourceLines.get(Number(route.file))?.has(Number(route.line)) ?? false;
}

/** @param {Route} route */
function describeRoute({ process, launch, event, item, file, line }) {
  if (process) return launch ? `launch ${launch}` : `event ${event}`;
  if (item) return `item ${item}`;
  const name = data.sources.entries.find((source) => source.id === file)?.name.split("/").at(-1);
  return name ? `${name}:${line}` : `line ${line}`;
}

/**
 * Returns a link to a command, an item or a line, or only `text` if the page omits the target.
 * @param {Route} route
 */
export function createTargetLink(route, text = describeRoute(route)) {
  return hasTarget(route) ? createLink(route, text) : createElement("span", { title: "The page omits this." }, text);
}

/** @param {number} id */
export const createFindingLink = (id) => createLink({ finding: id }, findings[id].lines[0].split(": ")[0]);

const referrers = Map.groupBy(
  findings.flatMap((finding, id) => ("site" in finding ? [finding.site] : finding.routes).map((route) => ({ id, route }))),
  ({ route }) => formatRoute(route),
);

/**
 * Returns the ids of the errors at a line, and of the other findings that link to `route`.
 * @param {Route} route
 */
export const listReferrers = (route) => referrers.get(formatRoute(route))?.map(({ id }) => id) ?? [];

const sampleItems = Map.groupBy(
  data.itemTraces.entries
    .flatMap((trace) => trace.samples.map(([errorIndex, sampleIndex, relation]) => ({ trace, relation, errorIndex, sampleIndex })))
    .sort((left, right) => RELATIONS.indexOf(left.relation) - RELATIONS.indexOf(right.relation)),
  ({ errorIndex, sampleIndex }) => `${errorIndex} ${sampleIndex}`,
);

/**
 * Returns the item trace that has the strongest relation to a sample.
 * @param {number} errorIndex
 * @param {number} sampleIndex
 */
export const findSampleItem = (errorIndex, sampleIndex) => sampleItems.get(`${errorIndex} ${sampleIndex}`)?.[0];

export const tracedLaunches = new Set(data.itemTraces.entries.flatMap((trace) => trace.entries.map((record) => `${record[4]} ${record[5]}`)));
