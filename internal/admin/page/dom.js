// Building blocks. Strings only ever become text nodes: nothing here parses markup.

/** @typedef {Node | string} Child */

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, className: string, ...children: Child[]) => HTMLElement} */
export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/**
 * Replaces a node's children, unless the reader is selecting some of their text.
 * @type {(parent: Element, children: Child[]) => void}
 */
export function fill(parent, children) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && parent.contains(selection.anchorNode)) return;
  parent.replaceChildren(...children);
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {(n: number) => string} */
export const count = (n) => (n < 100_000 ? Math.round(n).toLocaleString("en") : compact.format(n));

/** @type {(n: number) => string} */
export const rate = (n) => `${compact.format(n)}/s`;

/** @type {(ratio: number) => string} */
export const percent = (ratio) => `${Math.floor(ratio * 1000) / 10}%`;

/** @type {(n: number, units: [number, string][]) => string} */
function scaled(n, units) {
  const unit = units.findLast(([size]) => n >= size) ?? units[0];
  return n ? `${rounded.format(n / unit[0])} ${unit[1]}` : "0";
}

/** @type {(ns: number) => string} */
export const duration = (ns) => scaled(ns, [[1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"], [86400e9, "d"]]);

/** @type {(n: number) => string} */
export const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"], [2 ** 40, "TB"]]);
