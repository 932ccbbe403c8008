// The search language of the item traces. `docs/page.md` lists its terms.

/** @import {ItemTrace, TraceRecord} from "./data.js" */

/** @typedef {(record: TraceRecord, trace: ItemTrace) => boolean} Term */

const INTEGER = String.raw`(?:0x[\da-f]+|\d+)`;
const INTEGER_RANGE = new RegExp(`^(${INTEGER})(?:-(${INTEGER}))?$`, "i");

/** @type {Record<string, (record: TraceRecord, trace: ItemTrace) => string | number | null>} */
const ID_GETTERS = { item: (_, trace) => trace.item, rank: (_, trace) => trace.rank, launch: (record) => record[5] };

/** @type {Record<string, (left: number | bigint, right: number | bigint) => boolean>} */
const COMPARISONS = {
  // A bigint and a number are never identical, but they can be ordered.
  "=": (left, right) => left <= right && left >= right,
  "<": (left, right) => left < right,
  ">": (left, right) => left > right,
  "<=": (left, right) => left <= right,
  ">=": (left, right) => left >= right,
};

/**
 * Many records share a name or a value, so each is tested once.
 * @param {(text: string) => boolean} test
 */
function cacheResults(test) {
  /** @type {Map<string, boolean>} */
  const results = new Map();
  return (/** @type {string} */ text) => results.get(text) ?? /** @type {boolean} */ (results.set(text, test(text)).get(text));
}

/**
 * Returns a test of whole strings, which ignores case and spaces.
 * @param {string} glob
 */
function compileGlob(glob) {
  const literals = glob.replace(/\s/g, "").split(/\*+/).map((literal) => literal.replace(/[^\w]/g, "\\$&"));
  const pattern = new RegExp(`^${literals.join(".*")}$`, "i");
  return cacheResults((text) => pattern.test(text.replace(/\s/g, "")));
}

/**
 * Integers stay exact above 2^53.
 * @param {string} text
 */
const parseNumber = (text) => (/^(-?\d+|0x[\da-f]+)$/i.test(text) ? BigInt(text) : Number(text.replace(/^(-?)inf$/i, "$1Infinity")));

/**
 * @param {string} name
 * @param {string} operator
 * @param {string} operand
 * @returns {Term}
 */
function compileComparison(name, operator, operand) {
  const matchesName = compileGlob(name);
  const matchesText = compileGlob(operand || "*");
  const number = operand ? parseNumber(operand) : NaN;
  const [, low, high = low] = (operator === "=" && INTEGER_RANGE.exec(operand)) || [];
  const [minimum, maximum] = low ? [BigInt(low), BigInt(high)] : [];
  const matchesValue = cacheResults((text) => {
    const value = parseNumber(text);
    if (minimum !== undefined && maximum !== undefined) return minimum <= value && value <= maximum;
    return COMPARISONS[operator](value, number) || ((operator === "=" || !operand) && matchesText(text));
  });

  const key = name.toLowerCase();
  if (Object.hasOwn(ID_GETTERS, key)) return (record, trace) => matchesValue(String(ID_GETTERS[key](record, trace)));
  return (record) => record[2].some(([field, value]) => matchesName(field) && matchesValue(value));
}

/**
 * @param {string} word
 * @returns {Term}
 */
function compileTerm(word) {
  if (INTEGER_RANGE.test(word)) return compileComparison("item", "=", word);

  const matchesName = compileGlob(word);
  const matchesMessage = compileGlob(`*${word}*`);
  const [, name, operator, operand] = /^(.*[^<>=])(<=|>=|==|[<>=])([^<>=]*)$/.exec(word) ?? [];
  if (name) {
    const matchesComparison = compileComparison(name, operator.replace("==", "="), operand);
    // A message such as "x=8" has no field of that name.
    return (record, trace) => matchesComparison(record, trace) || (record[3]?.split(/[\s,;]+/).some(matchesName) ?? false);
  }
  return ([, stage, values, message, , , kernel, , location]) =>
    matchesName(stage) || matchesName(kernel) || matchesName(location) ||
    values.some(([field]) => matchesName(field)) || (message !== null && matchesMessage(message));
}

/**
 * Spaces separate terms, except around an operator, in parentheses, and after `item`, `launch` or `rank`.
 * @param {string} query
 */
export function compileQuery(query) {
  const normalized = query.replace(/\s*([<>=]+)\s*/g, "$1").replace(/(?<=^|\s)(item|launch|rank)\s+(?=\d)/gi, "$1=");
  return (normalized.match(/(?:\([^)]*\)|\S)+/g) ?? []).map(compileTerm);
}
