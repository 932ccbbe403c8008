// Creates elements. Text from the program is only ever inserted as text nodes.

/** @import {Section} from "./data.js" */

/** @typedef {Node | string} Content */

/** @param {string} id */
export const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {Content[]} children
 * @returns {NoInfer<HTMLElementTagNameMap[Tag]>}
 */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Content[]} children
 */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {number[][]} boxes Each is left, top, width and height.
 */
export function createBoxPath(className, boxes) {
  const outlines = boxes.map(([left, top, width, height]) => `M${left} ${top}h${width}v${height}h${-width}z`);
  return createSvgElement("path", { class: className, d: outlines.join("") });
}

/** @param {Content[]} children */
export const createNote = (...children) => createElement("p", { className: "muted" }, ...children);

/** @param {Section<unknown>} section */
export const createOmissionNotes = (section) => section.leftOut.map((text) => createElement("p", { className: "omitted" }, text));

/** @param {string[]} labels */
export const createAxis = (...labels) => createElement("div", { className: "axis" }, ...labels.map((label) => createElement("span", {}, label)));

/** @param {Content[]} cells */
export const createRow = (cells) => createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));

/**
 * @param {string[]} heading
 * @param {HTMLElement[]} rows
 */
export function createTable(heading, rows) {
  const headingRow = createElement("tr", {}, ...heading.map((name) => createElement("th", {}, name)));
  return createElement("div", { className: "scroll", tabIndex: 0 }, createElement("table", {}, headingRow, ...rows));
}

/** @param {Content[]} parts */
export const joinWithDots = (parts) => parts.flatMap((part, index) => (index ? [" · ", part] : [part]));

/**
 * Scrolls the box around `element`, and not the page, so that `element` is in its middle.
 * @param {HTMLElement} element
 */
export function centerInScrollBox(element) {
  const box = element.closest(".scroll");
  if (box) box.scrollTop += element.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
}

/**
 * Appends the omission notes of `section`, after `emptyMessage` if it is empty. Returns whether it has entries.
 * @param {string} id
 * @param {Section<unknown>} section
 * @param {string} emptyMessage
 */
export function prepareSection(id, section, emptyMessage) {
  const card = /** @type {HTMLElement} */ (getElement(id).querySelector(".card"));
  if (!section.entries.length) card.replaceChildren(createNote(emptyMessage));
  card.append(...createOmissionNotes(section));
  return section.entries.length > 0;
}

/**
 * Calls the handler of each key that is pressed in `target`, unless it is typed into a field or has a modifier.
 * @param {HTMLElement} target
 * @param {Record<string, () => void>} handlers
 */
export function bindKeys(target, handlers) {
  target.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input[type=search], select");
    if (isTyping || !Object.hasOwn(handlers, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    handlers[event.key]();
  });
}
