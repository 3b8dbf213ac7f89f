// A chart of stacked columns over time, made of plain elements so that it follows the page's width.

import { fill, h } from "./dom.js";
import { minute, second } from "./words.js";

/**
 * @typedef {{name: string, tone: string}} Series
 * @typedef {{start: number, values: number[]}} Column
 * @typedef {{series: Series[], format: (n: number) => string, base: number}} Measure Its units are powers of base.
 */

/** The least round and even number, in its unit, that is no less than peak. @param {number} peak @param {number} base */
function ceiling(peak, base) {
  const unit = base ** Math.floor(Math.log(Math.max(peak, 1)) / Math.log(base));
  return unit * ([2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600].find((step) => step * unit >= peak) ?? base);
}

/** @param {number[]} values */
export const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {HTMLElement} target @param {Column[]} columns @param {Measure} measure @param {number} labelEvery In milliseconds. */
export function drawChart(target, columns, { series, format, base }, labelEvery) {
  const top = ceiling(Math.max(...columns.map((column) => sum(column.values))), base);
  /** @param {number[]} values */
  const inWords = (values) => series.map(({ name }, i) => `${name} ${format(values[i])}`).join(", ");
  const bars = columns.map(({ start, values }) =>
    h(
      "div",
      { title: `${second(start)}: ${inWords(values)}` },
      ...values.map((value, i) => {
        const piece = h("i", { class: series[i].tone });
        piece.style.height = `${(100 * value) / top}%`;
        return value > 0 && piece;
      }),
      start % labelEvery === 0 && h("time", {}, minute(start)),
    ),
  );
  const scale = [top, top / 2, 0].map((value) => h("span", {}, format(value)));
  fill(target, h("div", { class: "scale" }, ...scale), h("div", { class: "columns" }, ...bars));
  const totals = series.map((_, i) => sum(columns.map((column) => column.values[i])));
  target.ariaLabel = `Traffic since ${minute(columns[0].start)}: ${inWords(totals)}`;
}
