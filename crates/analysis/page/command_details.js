// Describes the selected bar of the timeline, with links to what refers to it.

import { countCommands, getCommandRoute } from "./bars.js";
import { data } from "./data.js";
import { createElement, joinWithDots } from "./dom.js";
import { formatCount, formatDuration, formatNumber } from "./format.js";
import { createFindingLink, createTargetLink, findings, getErrorId, listReferrers, tracedLaunches } from "./references.js";
import { createLink } from "./routes.js";

/** @import {Bar} from "./bars.js" */
/** @import {Command, CommandError, MergedCommands} from "./data.js" */

const MAX_LISTED_DEPENDENCIES = 8;

/** @param {Bar} bar */
export function formatBarLabel(bar) {
  if (!bar.command) return bar.hang?.wait?.label ?? formatCount(countCommands(bar), "command");
  const name = data.queues.strings[bar.command[1]];
  return bar.launches ? `launch ${bar.launches[0]}: ${name}` : name;
}

/**
 * @param {Bar} bar
 * @param {MergedCommands} merged
 */
function describeMergedCommands(bar, [[, warningCount, unfinishedCount, errorCount], busyNs]) {
  const counts = Object.entries({ failed: errorCount, "had warnings": warningCount, "did not finish": unfinishedCount });
  return [
    formatBarLabel(bar),
    ...(bar.launches ? [`between launches ${bar.launches.join(" and ")}`] : []),
    bar.isTimed ? `ran ${formatDuration(busyNs)} in total` : "no timestamps",
    ...counts.filter(([, count]) => count).map(([outcome, count]) => `${formatNumber(count)} ${outcome}`),
  ].join(", ");
}

/**
 * @param {Bar} bar
 * @param {Command} command
 */
function describeCommand(bar, [event, , description, waitNs, waitsFor]) {
  const dependencies = waitsFor.map((id, index) => (index < MAX_LISTED_DEPENDENCIES ? id : "others"));
  const hasDuration = bar.isTimed && (bar.end > bar.start || waitNs > 0);
  return [
    formatBarLabel(bar),
    data.queues.strings[description],
    hasDuration ? `waited ${formatDuration(waitNs)}, ran ${formatDuration(bar.end - bar.start)}` : "no timestamps",
    `event ${event}${dependencies.length ? `, after event ${dependencies.join(" and ")}` : ""}`,
  ].join(", ");
}

/**
 * @param {Bar} bar
 * @param {CommandError} commandError
 */
function describeCommandError({ track, launches }, [labelIndex, errorIndex, count]) {
  const label = data.queues.strings[labelIndex];
  if (errorIndex === null) return createElement("p", {}, `${label} ${count}`);

  const { samples, site } = data.errors.entries[errorIndex];
  const finding = getErrorId(errorIndex);
  const sample = samples.entries.findIndex(([process, launch]) => process === track.process && launch === launches?.[0]);
  const links = [createTargetLink(site), ...(sample < 0 ? [] : [createLink({ finding, sample }, "samples")])];
  return createElement("p", {}, createLink({ finding }, label), ` ${count} · `, ...joinWithDots(links));
}

/** @param {Bar} bar */
export function describeBar(bar) {
  const { command, merged, hang, track, launches } = bar;
  if (merged) return [createElement("p", {}, describeMergedCommands(bar, merged))];
  if (hang) return [createElement("p", {}, `${formatBarLabel(bar)} and did not return · `, createFindingLink(findings.indexOf(hang)))];
  if (!command) return [];

  const links = listReferrers(getCommandRoute(bar) ?? {}).map(createFindingLink);
  if (tracedLaunches.has(`${track.process} ${launches?.[0]}`)) {
    const rank = track.process.includes(".") ? ` rank ${track.process.split(".")[0]}` : "";
    links.push(createLink({ search: `launch ${launches?.[0]}${rank}` }, "items traced in this launch"));
  }
  return [
    createElement("p", {}, describeCommand(bar, command)),
    ...command[5].map((commandError) => describeCommandError(bar, commandError)),
    createElement("p", {}, ...joinWithDots(links)),
  ];
}
