// Shows each section, and starts following links.

import { getElement } from "./dom.js";
import { revealFinding, showFindings } from "./findings.js";
import { showHeader } from "./header.js";
import { revealItem, revealSearch, showItemTraces } from "./item_traces.js";
import { startRouter } from "./routes.js";
import { revealLine, showSources } from "./source.js";
import { revealCommand, showTimeline } from "./timeline.js";

getElement("theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
showHeader();
showFindings();
showTimeline();
showSources();
showItemTraces();
startRouter({ finding: revealFinding, process: revealCommand, file: revealLine, item: revealItem, search: revealSearch });
