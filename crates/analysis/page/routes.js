// Links within the page. Each is a URL fragment such as `#process=71&launch=3`, so Back, reloads and bookmarks work.

import { createElement } from "./dom.js";

/** @import {Route, RouteKey} from "./data.js" */

/** @type {RouteKey[]} */
const ROUTE_KEYS = ["finding", "sample", "process", "launch", "event", "file", "line", "item", "rank", "search"];

/** @param {Route} route */
export function formatRoute(route) {
  const keys = ROUTE_KEYS.filter((key) => (route[key] ?? null) !== null);
  return `#${new URLSearchParams(keys.map((key) => [key, String(route[key])]))}`;
}

/**
 * @param {Route} route
 * @param {string} text
 */
export const createLink = (route, text) => createElement("a", { href: formatRoute(route) }, text);

/**
 * Makes Back return to `route` after a link in `element` is followed.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Route} route
 */
export function setReturnRoute(element, route) {
  element.dataset.route = formatRoute(route);
  return element;
}

/**
 * Calls the view whose key the current route has, now and whenever the route changes.
 * @param {Partial<Record<RouteKey, (route: Route) => void>>} views
 */
export function startRouter(views) {
  const showCurrentRoute = () => {
    const route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    Object.entries(views).find(([key]) => key in route)?.[1](route);
  };
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("main a") : null;
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();

    const returnRoute = link.closest("[data-route]")?.getAttribute("data-route");
    if (returnRoute && returnRoute !== location.hash) history.pushState(null, "", returnRoute);
    if (link.hash !== location.hash) history.pushState(null, "", link.hash);
    showCurrentRoute();
  });
  addEventListener("popstate", showCurrentRoute);
  showCurrentRoute();
}
